"""Ray casting: the first shape that each ray of a sensor meets."""

import numpy as np
from numpy.random import Generator

from lidarkd_edu.data.angles import wrap
from lidarkd_edu.data.simulator.shapes import Shape, corners

SKY = -1
"""The owner of a ray that meets nothing."""


def azimuth_window(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle and half-width (...) of the azimuths that convex bodies (..., K, 3) cover."""
    azimuth = np.arctan2(points[..., 1], points[..., 0])
    offset = wrap(azimuth - azimuth[..., :1])
    low, high = offset.min(axis=-1), offset.max(axis=-1)
    # Corners that span more than half a turn surround the sensor, as the road does.
    return azimuth[..., 0] + (low + high) / 2, np.where(high - low < np.pi, (high - low) / 2, np.pi)


def slope_window(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bounds (S,) on height over horizontal distance within convex bodies (S, K, 3)."""
    low, high = points.min(axis=1), points.max(axis=1)
    nearest = np.linalg.norm(np.clip(0, low, high)[:, :2], axis=1) + 1e-9
    farthest = np.linalg.norm(points[..., :2], axis=2).max(axis=1)
    slopes = np.array([z / r for z in (low[:, 2], high[:, 2]) for r in (nearest, farthest)])
    return slopes.min(axis=0), slopes.max(axis=0)


def cast(
    shapes: list[Shape], origin: np.ndarray, directions: np.ndarray, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each ray's distance (H, W) and the index of the shape that it meets (H, W).

    `origin` is (3,) and `directions` (3, H, W), of unit length. The rays of a column share an
    azimuth and rows run from top to bottom, so each shape is tested on a small window of rays.
    """
    azimuth = np.arctan2(directions[1, 0], directions[0, 0])
    slope = directions[2] / np.hypot(directions[0], directions[1])
    bounds = corners(shapes) - origin
    (middle, half), (low, high) = azimuth_window(bounds), slope_window(bounds)
    first_row = (slope.min(axis=1) > high[:, None]).sum(axis=1)
    last_row = (slope.max(axis=1) >= low[:, None]).sum(axis=1)
    in_window = np.cos(azimuth - middle[:, None]) >= np.cos(half)[:, None]
    to_unit = np.linalg.inv([s.axes for s in shapes])

    distance, owner = np.full(slope.shape, np.inf), np.full(slope.shape, SKY)
    # Leaves stop a ray after a random depth, or not at all if it has left them by then.
    reach = rng.exponential(size=slope.shape)
    for i in np.flatnonzero(in_window.any(axis=1) & (first_row < last_row)):
        shape, rows, columns = shapes[i], slice(first_row[i], last_row[i]), in_window[i]
        d = to_unit[i] @ directions[:, rows, columns].reshape(3, -1)
        enter, leave = shape.solid(to_unit[i] @ (origin - shape.centre), d)
        best = distance[rows, columns]
        t = enter.reshape(best.shape) + shape.surface.depth * reach[rows, columns]
        hit = (t > 0) & (t < leave.reshape(best.shape)) & (t < best)
        distance[rows, columns] = np.where(hit, t, best)
        owner[rows, columns] = np.where(hit, i, owner[rows, columns])
    return distance, owner
