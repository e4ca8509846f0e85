"""One simulated scan, from its seed."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lidarkd_edu.data.simulator.sensors import BEAM_PITCH, LIDAR_HEIGHT, photograph, sweep
from lidarkd_edu.data.simulator.shapes import Shape
from lidarkd_edu.data.simulator.street import build_street
from lidarkd_edu.support.errors import LidarKDError


@dataclass(frozen=True, eq=False)
class SimulatedScan:
    """What the LiDAR saw. The camera's picture is rendered only if it is asked for."""

    points: np.ndarray
    """(N, 4) float32: x forward, y left, z up, remission."""
    labels: np.ndarray
    """(N,) uint32: the raw id in the lower 16 bits, a thing's instance in the upper 16."""
    seed: int
    shapes: list[Shape] = field(repr=False)

    @property
    def image(self) -> np.ndarray:
        """(H, W, 3) uint8, from the left colour camera."""
        return self._photograph[0]

    @property
    def pixel_labels(self) -> np.ndarray:
        """(H, W) uint32: the raw id that each pixel shows, or 0 for the sky."""
        return self._photograph[1]

    @cached_property
    def _photograph(self) -> tuple[np.ndarray, np.ndarray]:
        return photograph(self.shapes, np.random.default_rng(self.seed))


def check_settings(seed: int, columns: int) -> None:
    """Refuse what cannot be simulated."""
    if seed < 0:
        raise LidarKDError(f"The seed is {seed}, which is negative. Use 0 or more.")
    if columns < 1:
        raise LidarKDError(f"A scan cannot have {columns} columns. Use 1 or more, such as 1024.")


def simulate_scan(
    seed: int, columns: int = 2048, height: float = LIDAR_HEIGHT, pitch: np.ndarray = BEAM_PITCH
) -> SimulatedScan:
    """Scan the street of this seed with each beam fired `columns` times in one turn.

    `height` is the LiDAR's, in metres above the road. The camera stays where it is.
    `pitch` lists the beams, in degrees from the top down. The default is KITTI's 64.
    """
    check_settings(seed, columns)
    rng = np.random.default_rng(seed)
    shapes = build_street(rng)
    points, labels = sweep(shapes, columns, rng, height, pitch)
    return SimulatedScan(points, labels, seed, shapes)
