"""Turning a teacher's beliefs into training samples: its answers go wherever no label is."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from lidarkd_edu.data.classes import UNLABELED
from lidarkd_edu.data.clicks import spread_clicks
from lidarkd_edu.data.sample import Answers, Sample
from lidarkd_edu.data.tree import Frame, spread
from lidarkd_edu.few_labels.camera import CameraTeacher, Sight
from lidarkd_edu.few_labels.head import log_prior

Adviser = Callable[[np.ndarray], Tensor]
"""The student as it was at an earlier step: prepared points (N, 4) -> log P_v (N, K)."""

CUBE = 0.3
"""Metres. The points in a cube of this side share their beliefs."""
SURE = 0.5
"""A teacher's best class becomes a point's label only above this probability."""
ADVICE = 0.5
"""The power of P_v in its product with P_r."""


class CameraTeaching:
    """The camera answers for the points that it sees. Later, the student has a say too."""

    def __init__(
        self,
        teacher: CameraTeacher,
        sights: dict[Frame, Sight],
        radius: float,
        ground_z: float | None,
    ) -> None:
        """With `ground_z`, the answers are carried on to the ground under each photograph."""
        self.teacher, self.sights, self.radius, self.ground_z = teacher, sights, radius, ground_z
        self.P_r = {frame: self.beliefs(sight).half() for frame, sight in sights.items()}

    def beliefs(self, sight: Sight) -> Tensor:
        """P_r (M, K) of the points in view."""
        return in_cubes(self.teacher(sight).exp(), sight.sample.points[sight.view.seen])

    def samples(self, adviser: Adviser | None) -> dict[Frame, Sample]:
        """Each scan with its answers."""
        taught = {}
        for frame, sight in self.sights.items():
            P, seen = self.P_r[frame].float(), sight.view.seen
            if adviser and len(seen):
                P = fuse(P, adviser(sight.sample.points)[seen].exp(), self.teacher.knows)
            if self.ground_z is not None:
                below, source = ground_below(sight.sample, seen, self.ground_z)
                seen, P = np.concatenate([seen, below]), torch.cat([P, P[source]])
            taught[frame] = answered(sight.sample, seen, P, self.radius, soft=True)
        return taught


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
            taught[frame] = answered(scan, np.arange(len(P)), P, self.radius, soft=False)
        return taught


Teaching = CameraTeaching | SelfTeaching


def fuse(P_r: Tensor, P_v: Tensor, known: Tensor) -> Tensor:
    """The two streams' beliefs (M, K) as one. They make different mistakes, so that beats either.

    Of a class that is not `known` (K,) to the camera, the student's word counts alone.
    """
    product = F.normalize((P_r + 1e-6) * (P_v + 1e-12) ** ADVICE * known, p=1)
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


def answered(sample: Sample, rows: np.ndarray, P: Tensor, radius: float, soft: bool) -> Sample:
    """Give the points `rows` (M,) a teacher's P (M, K), unless they have a label of their own.

    Its sure answers become labels, so that the loss and the augmentation treat them as such.
    With `soft`, the probabilities go along too, for the KL term.
    """
    labels = spread_clicks(sample.points[:, :3], sample.labels, radius).copy()
    unlabelled = labels[rows] == UNLABELED
    rows, P = rows[unlabelled], P[unlabelled]
    sureness, best = P.max(1)
    labels[rows] = best.where(sureness > SURE, UNLABELED).numpy()
    row = np.full(len(labels), -1, dtype=np.int32)
    row[rows] = np.arange(len(rows))
    answers = Answers(row, P.add(1e-5).log().half().numpy()) if soft else None
    return replace(sample, labels=labels, answers=answers)
