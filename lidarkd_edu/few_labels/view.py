"""The points of a scan that its photograph shows, and all that a camera teacher knows of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.batch import Batch
from lidarkd_edu.branches.cylinders import partition
from lidarkd_edu.branches.image import read_pixels
from lidarkd_edu.branches.statistics import CellStatistics
from lidarkd_edu.config import Config, GridConfig
from lidarkd_edu.data.occlusion import unhidden
from lidarkd_edu.data.sample import Sample

CELLS = GridConfig(lo=(0, -np.pi, -5), hi=(80, np.pi, 5), size=(401, 361, 51))
"""Of 20 cm, 1° and 20 cm. The teacher reads the same cells, whatever its student's grid is."""


@dataclass(frozen=True)
class View:
    """The M points of a sample that nothing hides from the camera."""

    seen: np.ndarray
    """(M,): their rows in the sample."""
    places: Tensor
    """(M, 2): their rows and columns, as shares of the photograph's height and width."""
    F_v: Tensor
    """(M, 70), float16: what the voxel stream starts from. It has no weights, so it cannot have
    learnt the few labels by heart, as a student's own features would."""

    @classmethod
    def of(cls, sample: Sample, config: Config) -> Self:
        assert sample.photo
        in_view, size = np.flatnonzero(sample.pixels[:, 0] >= 0), sample.photo.rgb.shape[1:]
        points, pixels = sample.points[in_view], sample.pixels[in_view]
        shown = unhidden(pixels, np.linalg.norm(points[:, :3], axis=1), size[1])
        places = (torch.from_numpy(pixels[shown]) + 0.5) / torch.tensor(size)
        F_v = _describe(torch.from_numpy(points), config.preparation.sensor_height)[shown]
        return cls(in_view[shown], places, F_v.half())

    def read(self, feature_map: Tensor, rows: np.ndarray | slice = slice(None)) -> Tensor:
        """Interpolate a map (h, w, C) of the photograph at these points, or at `rows` of them."""
        cells = self.places[rows] * torch.tensor(feature_map.shape[:2]) - 0.5
        return read_pixels(feature_map, cells)

    def features(self, feature_map: Tensor, rows: np.ndarray) -> Tensor:
        """F_r beside F_v (len(rows), C + 70)."""
        return torch.cat([self.read(feature_map, rows), self.F_v[rows].float()], dim=1)


def _describe(points: Tensor, sensor_height: float) -> Tensor:
    """Points (M, 4) -> (M, 70): each one's height at three scales, its intensity, and its cell."""
    heights = ((points[:, 2:3] + sensor_height) / torch.tensor([0.15, 0.5, 2.0])).tanh()
    cells = points.new_zeros(0, CellStatistics.width)
    if len(points):
        part = partition(Batch.of_points(points), CELLS)
        with torch.no_grad():  # A new norm in evaluation mode changes nothing.
            cells = CellStatistics(sensor_height).eval()(points, part)[part.index]
    return torch.cat([heights, points[:, 3:], cells], dim=1)
