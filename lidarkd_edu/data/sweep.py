"""Refusing a cloud that is not one sweep, in metres, around its sensor, with z up.

A network labels any cloud at all, and its nonsense looks plausible.
"""

import numpy as np

from lidarkd_edu.errors import LidarKDError

FEW_POINTS, ENOUGH_POINTS = 200, 4000
"""Fewer points than the first say too little to judge by. More than the second are not needed."""


def check_sweep(points: np.ndarray, source: object = "The cloud") -> None:
    """Raise an error that names `source` and the cause, if points (N, ≥3) cannot be a sweep."""
    # An odd step cannot keep hitting the same few beams of a sensor.
    xyz = points[:: len(points) // ENOUGH_POINTS | 1, :3].astype(float)
    xyz = xyz[np.isfinite(xyz).all(1) & xyz.any(1)]
    if len(xyz) >= FEW_POINTS and (fault := _fault(xyz)):
        raise LidarKDError(f"{source} cannot be a sweep in metres around its sensor. {fault}")


def _fault(xyz: np.ndarray) -> str | None:
    xy, z = xyz[:, :2], xyz[:, 2]
    low, centre, high = np.quantile(xyz, [0.1, 0.5, 0.9], axis=0)
    spread = high - low
    typical, far = np.quantile(np.hypot(*xy.T), [0.5, 0.9])
    offset, radius = np.hypot(*centre[:2]), np.median(np.hypot(*(xy - centre[:2]).T))
    scrap = len(xyz) < 1000  # Part of one ring may lie anywhere.
    # A sensor that looks only ahead is off centre too, but sees nothing beside or behind it.
    looks_ahead = offset < 60 and (scrap or (xy @ centre[:2] < 0).mean() < 0.001)
    if offset > max(15, 1.5 * radius) and not looks_ahead:
        return (
            f"Its points lie around x = {centre[0]:.0f}, y = {centre[1]:.0f}, as in a map's frame. "
            "Move them so that the sensor is at the origin, and give them in metres."
        )
    if typical > 80:
        return (
            f"Half of its points are over {typical:,.0f} away. If that is in centimetres or "
            "millimetres, scale them to metres. If it is a map, give single sweeps."
        )
    if far < 1.5:
        return f"Nearly all of its points are within {far:.2g} of the origin. Scale them to metres."
    if not z.any():
        return "Every z is 0, as from a 2D scanner. Give the points of a 3D sensor."
    if spread[2] > max(8, 3 * spread[:2].min()):
        return "It is flat along x or y, as in a camera's frame. Turn it so that z points up."
    if not scrap and far > 8 and centre[2] > 0 and _hangs_from_its_ground(xyz):
        return "Its ground is above all else. Turn it so that z points up."
    return None


def _hangs_from_its_ground(xyz: np.ndarray) -> bool:
    """Whether the flat parts lie above the sensor, and the rest reaches down from them."""
    z, (i, j) = xyz[:, 2], (xyz[:, :2].T // 2).clip(-50, 49).astype(int) + 50
    cell, top, bottom = 100 * i + j, np.full(100**2, -np.inf), np.full(100**2, np.inf)
    np.maximum.at(top, cell, z)
    np.minimum.at(bottom, cell, z)
    flat = (top - bottom)[cell] < 0.3
    if flat.mean() < 0.05:
        return False
    level = np.median(z[flat])
    above, below = (z > level + 0.7).mean(), (z < level - 0.7).mean()
    return level > 0.3 and below > max(0.1, 2 * above)
