"""One labelled scan on its way into training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from lidarkd_edu.batch import Batch, Photo
from lidarkd_edu.config import Config
from lidarkd_edu.data.calibration import project, read_projection
from lidarkd_edu.data.preparation import prepare_scan
from lidarkd_edu.data.scan_files import read_image, read_indices, read_scan
from lidarkd_edu.data.tree import Frame
from lidarkd_edu.support.errors import LidarKDError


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

    @classmethod
    def without_camera(cls, points: np.ndarray, labels: np.ndarray) -> "Sample":
        return cls(points, labels, np.full((len(points), 2), -1))

    @cached_property
    def azimuth(self) -> np.ndarray:
        """(N,): φ, from -π to π."""
        return np.arctan2(self.points[:, 1], self.points[:, 0])

    @cached_property
    def rho(self) -> np.ndarray:
        """(N,): the distance from the sensor along the ground."""
        return np.sqrt(self.points[:, 0] ** 2 + self.points[:, 1] ** 2)

    def where(self, keep: np.ndarray) -> "Sample":
        """Keep the points for which `keep` (N,) is true."""
        index = np.flatnonzero(keep)
        points, labels, pixels = (a.take(index, 0) for a in (self.points, self.labels, self.pixels))
        return Sample(points, labels, pixels, self.photo)

    def joined(self, *others: "Sample") -> "Sample":
        """Add the points of other scans. This scan's camera did not see them."""
        points = np.concatenate([s.points for s in (self, *others)])
        pixels = np.full((len(points), 2), -1)
        pixels[: len(self.pixels)] = self.pixels
        return Sample(
            points, np.concatenate([s.labels for s in (self, *others)]), pixels, self.photo
        )

    def turned(self, yaw: float | np.ndarray) -> "Sample":
        """Rotate around the sensor, by one angle or by one for each point (N,)."""
        x, y = self.points[:, 0], self.points[:, 1]
        cos, sin = np.cos(yaw, dtype=np.float32), np.sin(yaw, dtype=np.float32)
        points = self.points.copy()
        points[:, 0], points[:, 1] = cos * x - sin * y, sin * x + cos * y
        return replace(self, points=points)


def read_sample(frame: Frame, config: Config, camera: bool, every_point: bool = False) -> Sample:
    """Read and prepare a labelled frame. With `camera`, pair it with its image if it has one."""
    raw = read_scan(frame.scan)
    prepared = prepare_scan(
        torch.from_numpy(raw), config.preparation, config.student.grid, every_point=every_point
    )
    points, source = prepared.points.contiguous().numpy(), prepared.source.numpy()
    if not len(points):
        raise LidarKDError(
            f"{frame.scan} has only zeros, NaN and points out of reach. Unpack or copy it again."
        )
    labels = prepared.labels(read_indices(frame.labels, frame.scan, config.classes, len(raw))[0])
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
    )
