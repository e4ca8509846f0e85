"""Points in, labels out."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from math import cos, sin
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lidarkd_edu.batch import Batch
from lidarkd_edu.classes import Classes
from lidarkd_edu.data.classes import UNLABELED, to_raw_ids
from lidarkd_edu.data.formats.points import check_count, from_columns, from_records
from lidarkd_edu.data.preparation import prepare_scan
from lidarkd_edu.data.sweep import check_sweep
from lidarkd_edu.runtime import Runtime, choose_device
from lidarkd_edu.sparse.dense import transposed
from lidarkd_edu.sparse.waits import upload
from lidarkd_edu.student import MakeTrunk, Student
from lidarkd_edu.support.choices import Engine, Precision, Segments
from lidarkd_edu.support.errors import LidarKDError

GOLDEN_ANGLE = 2.39996
"""Radians. Its multiples spread evenly around a circle, and never line up with a grid."""
NOT_FINITE = -2
"""In place of a class index. It travels with the labels, so finding it costs no wait for a GPU."""


@dataclass(frozen=True)
class Segmentation:
    """One answer for each input point, in input order."""

    labels: np.ndarray
    """(N,) uint32: raw ids, as in a label file. 0 where the student cannot know."""
    indices: np.ndarray
    """(N,): places in `Segmenter.classes`. -1 where the student cannot know."""
    confidence: np.ndarray
    """(N,) float32: the probability that the student gives its label. 0 where it cannot know."""


class Segmenter:
    """Labels LiDAR scans with a trained student: `Segmenter.load()(points).labels`."""

    def __init__(
        self,
        student: Student,
        device: str | torch.device | None = None,
        engine: Engine = "auto",
        segments: Segments = "torch",
        precision: Precision = "auto",
        votes: int = 1,
    ) -> None:
        """With several `votes`, so many turned and mirrored copies of a scan decide together."""
        if votes < 1:
            raise LidarKDError(f"There cannot be {votes} votes. Give 1, for no voting, or more.")
        self.votes = votes
        self.device = choose_device(device)
        wide = max(student.blueprint.student.widths) >= 256
        self.backend = Runtime(self.device, engine, segments, precision).backend(
            training=False, wide=wide
        )
        here = torch.empty(0, device=self.device).device  # "cuda" gains its number.
        if student.training and next(student.parameters()).device != here:
            student = deepcopy(student)  # Moving it would take it from its optimiser's device.
        self.student = student.to(self.device)

    @classmethod
    def load(
        cls,
        model: Path | str | None = None,
        device: str | torch.device | None = None,
        engine: Engine = "auto",
        segments: Segments = "torch",
        precision: Precision = "auto",
        votes: int = 1,
        trunk: MakeTrunk | None = None,
    ) -> Self:
        """Open a run folder or its student.safetensors. The default is the shipped student.

        A student that was trained with a `trunk` of your own needs that class again.
        """
        return cls(Student.load(model, trunk), device, engine, segments, precision, votes)

    @property
    def classes(self) -> Classes:
        return self.student.blueprint.classes

    @torch.inference_mode()
    def __call__(self, points: np.ndarray | Tensor, source: object = "The cloud") -> Segmentation:
        """Label points (N, 4): x, y and z (up) in metres, then intensity in any unit, if any.

        A structured array, as ROS and PCD readers return it, is read by the names of its fields.
        An organised one (H, W) gets its H * W answers row by row. An error names the `source`.
        """
        points = _as_scan(points)
        lie, blueprint = check_sweep(points.numpy(), source), self.student.blueprint
        with self._running():
            points = upload(points, self.device)
            scan = prepare_scan(points, blueprint.preparation, blueprint.student.grid, lie)
            if len(scan.points):
                with self.backend.active():
                    best, sure = (self._decide if self.votes == 1 else self._vote)(scan.points)
                # The padding answers for row -1. As one tensor, both cost one wait for a GPU.
                both = [F.pad(best.float(), (1, 0), value=UNLABELED), F.pad(sure, (1, 0))]
                rows = (scan.row + 1).expand(2, -1)
                indices, confidence = torch.stack(both).gather(1, rows).cpu().numpy()
                indices = indices.astype(np.int64)
            else:
                indices, confidence = np.full(len(points), UNLABELED), np.zeros(len(points), "f4")
        if (indices == NOT_FINITE).any():
            raise LidarKDError(
                "The student's scores are NaN or infinite, so it gives no labels. In half "
                "precision they may have overflowed: try --precision float32. Otherwise its "
                "weights are damaged or its training diverged: copy or train it again."
            )
        return Segmentation(to_raw_ids(indices, self.classes), indices, confidence)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Put the student in eval mode, and give it back as it was: it may be in training."""
        learning = [module for module in self.student.modules() if module.training]
        for module in learning:
            module.training = False
        try:
            yield
        finally:
            for module in learning:
                module.training = True

    def _decide(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Prepared points (N, 4) -> class indices (N,), and their probabilities (N,)."""
        logits, voxel = self.student(Batch.of_points(points))
        scores = transposed(logits)  # A CPU is slow along many short rows.
        confidence = scores.float().softmax(0).amax(0)
        return _best(scores).index_select(0, voxel), confidence.index_select(0, voxel)

    def _vote(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Like `_decide`. Each copy falls differently into the voxels, and errs differently."""
        x, y, z, intensity = points.T
        P = points.new_zeros(len(points), len(self.classes))
        for vote in range(self.votes):
            yaw, mirror = GOLDEN_ANGLE * vote, (-1) ** vote
            turned = [cos(yaw) * x - sin(yaw) * y, mirror * (sin(yaw) * x + cos(yaw) * y)]
            logits, voxel = self.student(Batch.of_points(torch.stack([*turned, z, intensity]).T))
            # Softmax alone would hide a logit of -inf. Times 0, that is NaN.
            P += logits.float().softmax(1).add_(logits * 0).index_select(0, voxel)
        return _best(P.T), P.amax(1) / self.votes


def _best(scores: Tensor) -> Tensor:
    """Scores (K, N) -> the best class (N,), or NOT_FINITE if any of its scores is not finite."""
    finite = scores.sum(0, dtype=torch.float32).abs() < torch.inf
    return scores.max(0).indices.where(finite, NOT_FINITE)


def _as_scan(points: np.ndarray | Tensor) -> Tensor:
    """Return a float32 tensor (N, 4)."""
    if not isinstance(points, Tensor):
        points = np.asarray(points)
        if points.dtype.names:
            check_count(points.size, "The cloud")
            points = from_records(points, "The cloud")
    if points.ndim != 2 or points.shape[1] not in (3, 4):
        raise LidarKDError(
            f"The points have shape {tuple(points.shape)}. "
            "Give (N, 4): x, y, z and intensity for each point, or (N, 3) with no intensity."
        )
    check_count(len(points), "The cloud")
    array = points.detach().float().cpu().numpy() if isinstance(points, Tensor) else points
    # Torch takes only arrays that it may write to, although nothing here does.
    scan = np.require(array, "f4", ["C", "W"]) if array.shape[1] == 4 else from_columns(array.T)
    return torch.from_numpy(scan)
