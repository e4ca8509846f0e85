"""Points in, labels out."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.batch import Batch
from lidarkd_edu.choices import Engine, Precision, Segments
from lidarkd_edu.data.classes import UNLABELED, Classes, to_raw_ids
from lidarkd_edu.data.preparation import prepare
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.runtime import choose_backend, choose_device
from lidarkd_edu.student import Student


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
    ) -> None:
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
    ) -> "Segmenter":
        """Open a run folder or its student.safetensors. The default is the shipped student."""
        return cls(Student.load(model), device, engine, segments, precision)

    @property
    def classes(self) -> Classes:
        return self.student.blueprint.classes

    @torch.inference_mode()
    def __call__(self, points: np.ndarray | Tensor) -> Segmentation:
        """Label points (N, 4): x forward, y left and z up in metres, then intensity in any unit."""
        if not isinstance(points, Tensor):
            points = torch.from_numpy(np.array(points, dtype=np.float32, order="C"))
        if points.dim() != 2 or points.shape[1] != 4:
            raise LidarKDError(
                f"The points have shape {tuple(points.shape)}. "
                "Give (N, 4): x, y, z and intensity for each point."
            )
        prepared, has_return = prepare(points.to(self.device), self.student.blueprint.preparation)
        indices = np.full(len(points), UNLABELED)
        if len(prepared):
            with self.backend.active():
                logits, voxel = self.student(Batch.of_points(prepared))
            best = logits.max(1).indices.index_select(0, voxel)
            indices[has_return.cpu().numpy()] = best.cpu().numpy()
        return Segmentation(to_raw_ids(indices, self.classes), indices)
