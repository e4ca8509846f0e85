"""Turning a teacher's beliefs into training samples: its answers go wherever no label is."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from lidarkd_edu.config import Config
from lidarkd_edu.data.classes import UNLABELED
from lidarkd_edu.data.clicks import spread_clicks
from lidarkd_edu.data.sample import Answers, Sample
from lidarkd_edu.data.tree import Frame, spread
from lidarkd_edu.few_labels.camera import CameraTeacher, Sight
from lidarkd_edu.few_labels.carrying import find_loans
from lidarkd_edu.few_labels.head import log_prior

Adviser = Callable[[np.ndarray], Tensor]
"""The student as it was at an earlier step: prepared points (N, 4) -> log P_v (N, K)."""

CUBE = 0.3
"""Metres. The points in a cube of this side share their beliefs."""
SURE, SELF_SURE = 0.9, 0.5
"""An answer counts only above this probability: the camera's, and the student's own."""


class CameraTeaching:
    """The camera answers for the points that it sees. Later, the student has a say too."""

    def __init__(self, teacher: CameraTeacher, sights: dict[Frame, Sight], config: Config) -> None:
        self.teacher, self.sights, self.config = teacher, sights, config
        self.ground_z = -config.preparation.sensor_height
        self.P_r = {frame: self.beliefs(sight).half() for frame, sight in sights.items()}
        self.loans = find_loans(sights, self.ground_z)

    def beliefs(self, sight: Sight) -> Tensor:
        """P_r (M, K) of the points in view."""
        return in_cubes(self.teacher(sight).exp(), sight.sample.points[sight.view.seen])

    def samples(self, adviser: Adviser | None) -> dict[Frame, Sample]:
        """Each scan with its answers."""
        in_view = {frame: self._fused(frame, adviser) for frame in self.sights}
        taught, span = {}, np.radians(self.config.augmentation.crop_degrees)
        for frame, sight in self.sights.items():
            sample, rows, P = sight.sample, sight.view.seen, in_view[frame]
            if loan := self.loans.get(frame):
                lent = torch.cat([in_view[lender] for lender in loan.lenders])[loan.sources]
                rows, P = np.concatenate([rows, loan.rows]), torch.cat([P, lent])
            elif not self.config.uses_simulator:  # Simulated scans do show ground so near.
                below, source = ground_below(sample, rows, self.ground_z)
                rows, P = np.concatenate([rows, below]), torch.cat([P, P[source]])
            sample = answered(sample, rows, P.float(), self.config.few_labels.click_radius, SURE)
            taught[frame] = sample.where(sample.around(sample.labels >= 0, span))  # Spares time.
        return taught

    def _fused(self, frame: Frame, adviser: Adviser | None) -> Tensor:
        sample, seen = self.sights[frame].sample, self.sights[frame].view.seen
        if not (adviser and len(seen)):
            return self.P_r[frame]
        near = sample.around(seen, span=0.3)  # The rest of the scan would hardly change its mind.
        P_v = adviser(sample.points[near])[np.cumsum(near)[seen] - 1].exp()
        return fuse(self.P_r[frame].float(), P_v, self.teacher.knows).half()


class SelfTeaching:
    """Self-training: with no camera, the student answers for whole scans, and learns from that."""

    def __init__(self, scans: dict[Frame, Sample], radius: float, clicked: bool) -> None:
        self.scans, self.radius, self.clicked = scans, radius, clicked

    def samples(self, adviser: Adviser | None) -> dict[Frame, Sample]:
        """Each scan with its answers. There are none until the student has learnt something."""
        if not (adviser and self.scans):
            return {}
        prior: Tensor | float = 0.0
        if self.clicked:  # Other labels have already told the student how common each class is.
            survey = spread(list(self.scans.values()), 8)
            prior = log_prior(torch.cat([adviser(scan.points)[::16] for scan in survey]))
        taught = {}
        for frame, scan in self.scans.items():
            P = in_cubes((adviser(scan.points) + prior).softmax(1), scan.points)
            # Its probabilities are its own, so they would cost memory and teach it nothing.
            sample = answered(scan, np.arange(len(P)), P, self.radius, SELF_SURE)
            taught[frame] = replace(sample, answers=None)
        return taught


Teaching = CameraTeaching | SelfTeaching


def fuse(P_r: Tensor, P_v: Tensor, known: Tensor) -> Tensor:
    """The two streams' beliefs (M, K) as one. They make different mistakes, so that beats either.

    Of a class that is not `known` (K,) to the camera, the student's word counts alone.
    """
    product = F.normalize((P_r + 1e-6) * (P_v + 1e-12) * known, p=1)
    return product * (P_v * known).sum(1, keepdim=True) + P_v * ~known


def ground_below(sample: Sample, seen: np.ndarray, ground_z: float) -> tuple[np.ndarray, ...]:
    """Find the ground that is too near for the camera, and for each point the nearest of `seen`.

    A student that has never met ground at that range takes it for some object.
    """
    on_ground = np.abs(sample.points[:, 2] - ground_z) < 0.2
    if not len(sources := np.flatnonzero(on_ground[seen])):
        return sources, sources
    below = on_ground & (sample.rho < sample.rho[seen[sources]].min())
    below = np.flatnonzero(below & sample.around(seen, span=0))
    xy = sample.points[:, :2]
    return below, sources[KDTree(xy[seen[sources]]).query(xy[below])[1]]


def in_cubes(P: Tensor, points: np.ndarray) -> Tensor:
    """Average the probabilities P (M, K) of the points (M, 4) that share a cube."""
    cubes = np.floor(points[:, :3] / CUBE).astype(np.int64) @ np.array([1, 2**20, 2**40])
    cube = torch.from_numpy(np.unique(cubes, return_inverse=True)[1])
    return F.normalize(torch.zeros_like(P).index_add_(0, cube, P)[cube], p=1)


def answered(sample: Sample, rows: np.ndarray, P: Tensor, radius: float, sure: float) -> Sample:
    """Give the points `rows` (M,) a teacher's P (M, K), unless they have a label of their own.

    Only answers above `sure` count. Their best class becomes a label, so that the loss and the
    augmentation treat it as such, and their probabilities go along for the KL term.
    """
    labels = spread_clicks(sample.points[:, :3], sample.labels, radius).copy()
    sureness, best = (column.numpy() for column in P.max(1))
    counts = (labels[rows] == UNLABELED) & (sureness > sure)
    row = np.full(len(labels), -1, dtype=np.int32)
    labels[rows[counts]], row[rows[counts]] = best[counts], np.arange(counts.sum())
    log_P = P[counts].add_(1e-5).log_().half().numpy()
    return replace(sample, labels=labels, answers=Answers(row, log_P))
