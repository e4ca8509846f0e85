"""One labelled scan on its way into training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.batch import Batch, Photo
from lidarkd_edu.config import Config
from lidarkd_edu.data.calibration import project, read_projection
from lidarkd_edu.data.classes import UNLABELED
from lidarkd_edu.data.preparation import prepare_scan
from lidarkd_edu.data.scan_files import read_image, read_indices, read_points
from lidarkd_edu.data.sweep import check_sweep
from lidarkd_edu.data.tree import Frame
from lidarkd_edu.support.errors import LidarKDError


@dataclass(frozen=True)
class Answers:
    """What a fitted teacher believes of M of a sample's N points."""

    row: np.ndarray
    """(N,): each point's row of `log_P`, or -1."""
    log_P: np.ndarray
    """(M, K)."""


@dataclass(frozen=True)
class Sample:
    """Prepared points. Each keeps its label and its pixel wherever augmentation moves it."""

    points: np.ndarray
    """(N, 4): x, y, z and intensity."""
    labels: np.ndarray
    """(N,): class indices."""
    pixels: np.ndarray
    """(N, 2): row and column in the photo, or -1."""
    photo: Photo | None = None
    answers: Answers | None = None

    @classmethod
    def without_camera(cls, points: np.ndarray, labels: np.ndarray) -> Self:
        return cls(points, labels, np.full((len(points), 2), -1))

    @cached_property
    def azimuth(self) -> np.ndarray:
        """(N,): φ, from -π to π."""
        return np.arctan2(self.points[:, 1], self.points[:, 0])

    @cached_property
    def labelled_azimuth(self) -> np.ndarray:
        """(M,): φ of the points that have a label."""
        return self.azimuth[self.labels >= 0]

    @cached_property
    def rho(self) -> np.ndarray:
        """(N,): the distance from the sensor along the ground."""
        return np.sqrt(self.points[:, 0] ** 2 + self.points[:, 1] ** 2)

    def where(self, keep: np.ndarray) -> "Sample":
        """Keep the points for which `keep` (N,) is true."""
        index = np.flatnonzero(keep)
        points, labels, pixels = (a.take(index, 0) for a in (self.points, self.labels, self.pixels))
        answers = self.answers and Answers(self.answers.row.take(index), self.answers.log_P)
        return Sample(points, labels, pixels, self.photo, answers)

    def around(self, centres: np.ndarray, span: float) -> np.ndarray:
        """Which points (N,) a sector of `span` radians around one of `centres` could hold."""
        degree = np.degrees(self.azimuth).astype(int) % 360
        reach = int(np.degrees(span) / 2) + 2
        reached = np.zeros(360, dtype=bool)
        reached[(np.unique(degree[centres])[:, None] + np.arange(-reach, reach + 1)) % 360] = True
        return reached[degree]

    def joined(self, *others: "Sample") -> "Sample":
        """Add the points of other scans. This scan's camera did not see them."""
        points = np.concatenate([s.points for s in (self, *others)])
        pixels = np.full((len(points), 2), -1)
        pixels[: len(self.pixels)] = self.pixels
        labels = np.concatenate([s.labels for s in (self, *others)])
        answers = self.answers and Answers(
            np.pad(self.answers.row, (0, len(points) - len(self.points)), constant_values=-1),
            self.answers.log_P,
        )
        return Sample(points, labels, pixels, self.photo, answers)

    def turned(self, yaw: float | np.ndarray) -> Self:
        """Rotate around the sensor, by one angle or by one for each point (N,)."""
        x, y = self.points[:, 0], self.points[:, 1]
        cos, sin = np.cos(yaw, dtype=np.float32), np.sin(yaw, dtype=np.float32)
        points = self.points.copy()
        points[:, 0], points[:, 1] = cos * x - sin * y, sin * x + cos * y
        return replace(self, points=points)


def read_sample(
    frame: Frame, config: Config, camera: bool, every_point: bool = False, labelled: bool = True
) -> Sample:
    """Read and prepare a frame. With `camera`, pair it with its image if it has one."""
    lie = check_sweep(raw := read_points(frame.scan), frame.scan)
    prepared = prepare_scan(
        torch.from_numpy(raw), config.preparation, config.student.grid, lie, every_point
    )
    points, source = prepared.points.contiguous().numpy(), prepared.source.numpy()
    if not len(points):
        raise LidarKDError(
            f"{frame.scan} has only zeros, NaN and points out of reach. Unpack or copy it again."
        )
    labels = np.full(len(points), UNLABELED)
    if labelled:
        indices, _ = read_indices(frame.labels, frame.scan, config.classes, len(raw))
        labels = prepared.labels(indices)
    if not (camera and frame.image.exists()):
        return Sample.without_camera(points, labels)
    image = read_image(frame.image)
    # The calibration holds for the raw points, so pairs are made before any of them moves.
    xyz = raw.take(source, 0)[:, :3]
    pixels = project(xyz, read_projection(frame.calibration), *image.shape[:2])
    return Sample(
        points, labels, pixels, Photo(torch.from_numpy(image).permute(2, 0, 1), str(frame.image))
    )


def collate(samples: Sequence[Sample]) -> Batch:
    """Put samples one after another."""
    sizes = [len(sample.points) for sample in samples]
    return Batch(
        points=torch.from_numpy(np.concatenate([sample.points for sample in samples])),
        scan=torch.from_numpy(np.repeat(np.arange(len(samples), dtype=np.int64), sizes)),
        labels=torch.from_numpy(np.concatenate([sample.labels for sample in samples])),
        pixels=torch.from_numpy(np.concatenate([sample.pixels for sample in samples])).long(),
        photos=tuple(sample.photo for sample in samples),
        answers=_gather_answers(samples, np.cumsum([0, *sizes])),
    )


def _gather_answers(samples: Sequence[Sample], starts: np.ndarray) -> tuple[Tensor, Tensor] | None:
    points, log_P = [], []
    for sample, start in zip(samples, starts, strict=False):
        if sample.answers:
            answered = np.flatnonzero(sample.answers.row >= 0)
            points.append(torch.from_numpy(start + answered))
            log_P.append(torch.from_numpy(sample.answers.log_P[sample.answers.row[answered]]))
    return (torch.cat(points), torch.cat(log_P)) if points else None
