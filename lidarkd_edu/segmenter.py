"""Points in, labels out."""

from dataclasses import dataclass
from math import cos, sin
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.batch import Batch
from lidarkd_edu.choices import Engine, Precision, Segments
from lidarkd_edu.data.classes import UNLABELED, Classes, to_raw_ids
from lidarkd_edu.data.formats.points import check_count, from_columns
from lidarkd_edu.data.preparation import prepare
from lidarkd_edu.data.sweep import check_sweep
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.runtime import choose_backend, choose_device
from lidarkd_edu.student import Student

GOLDEN_ANGLE = 2.39996
"""Radians. Its multiples spread evenly around a circle, and never line up with a grid."""


@dataclass(frozen=True)
class Segmentation:
    """One answer for each input point, in input order."""

    labels: np.ndarray
    """(N,) uint32: raw ids, as in a label file. A point with no return gets 0."""
    indices: np.ndarray
    """(N,): places in `Segmenter.classes`. A point with no return gets -1."""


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
        self.backend = choose_backend(
            engine, segments, self.device, training=False, precision=precision, wide=wide
        )
        self.student = student.to(self.device).eval()

    @classmethod
    def load(
        cls,
        model: Path | str | None = None,
        device: str | torch.device | None = None,
        engine: Engine = "auto",
        segments: Segments = "torch",
        precision: Precision = "auto",
        votes: int = 1,
    ) -> "Segmenter":
        """Open a run folder or its student.safetensors. The default is the shipped student."""
        return cls(Student.load(model), device, engine, segments, precision, votes)

    @property
    def classes(self) -> Classes:
        return self.student.blueprint.classes

    @torch.inference_mode()
    def __call__(self, points: np.ndarray | Tensor) -> Segmentation:
        """Label points (N, 4): x, y and z (up) in metres, then intensity in any unit, if any."""
        points = _as_scan(points)
        prepared, has_return = prepare(points.to(self.device), self.student.blueprint.preparation)
        indices = np.full(len(points), UNLABELED)
        if len(prepared):
            with self.backend.active():
                best = self._decide(prepared) if self.votes == 1 else self._vote(prepared)
            indices[has_return.cpu().numpy()] = best.cpu().numpy()
        return Segmentation(to_raw_ids(indices, self.classes), indices)

    def _decide(self, points: Tensor) -> Tensor:
        """Prepared points (N, 4) -> class indices (N,)."""
        logits, voxel = self.student(Batch.of_points(points))
        return logits.max(1).indices.index_select(0, voxel)

    def _vote(self, points: Tensor) -> Tensor:
        """Like `_decide`. Each copy falls differently into the voxels, and errs differently."""
        x, y, z, intensity = points.T
        P = points.new_zeros(len(points), len(self.classes))
        for vote in range(self.votes):
            yaw, mirror = GOLDEN_ANGLE * vote, (-1) ** vote
            turned = [cos(yaw) * x - sin(yaw) * y, mirror * (sin(yaw) * x + cos(yaw) * y)]
            logits, voxel = self.student(Batch.of_points(torch.stack([*turned, z, intensity]).T))
            P += logits.float().softmax(1).index_select(0, voxel)
        return P.argmax(1)


def _as_scan(points: np.ndarray | Tensor) -> Tensor:
    """Return a checked float32 tensor (N, 4)."""
    if not isinstance(points, Tensor):
        points = np.asarray(points)
    if points.ndim != 2 or points.shape[1] not in (3, 4):
        raise LidarKDError(
            f"The points have shape {tuple(points.shape)}. "
            "Give (N, 4): x, y, z and intensity for each point, or (N, 3) with no intensity."
        )
    check_count(len(points), "The cloud")
    array = points.detach().float().cpu().numpy() if isinstance(points, Tensor) else points
    # Torch takes only arrays that it may write to, although nothing here does.
    scan = np.require(array, "f4", ["C", "W"]) if array.shape[1] == 4 else from_columns(array.T)
    check_sweep(scan)
    return torch.from_numpy(scan)
