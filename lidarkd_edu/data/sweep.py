"""Refusing a cloud that is not one sweep, in metres, around its sensor, with z up.

A network labels any cloud at all, and its nonsense looks plausible.
"""

import numpy as np

from lidarkd_edu.data.planes import levelling, thinnest_direction
from lidarkd_edu.data.survey import LONG_RANGE, SCRAP, Survey, glance, survey
from lidarkd_edu.support.errors import LidarKDError

FEW_POINTS = 200
"""Fewer points say too little to judge by."""
MAX_OFFSET = 4.0
"""Metres. A car's own frame has its origin this near to the sensor. A further one is a map's."""


def check_sweep(points: np.ndarray, source: object = "The cloud") -> Survey:
    """Return how points (N, ≥3) lie, or raise an error that names `source` and what is wrong."""
    xyz = glance(points)
    fault = _misplaced(xyz) if len(xyz) >= FEW_POINTS else None
    if not fault:
        found = survey(points)
        fault = _misshapen(xyz, found) if len(xyz) >= FEW_POINTS else None
        if not fault:
            return found
    raise LidarKDError(f"{source} cannot be a sweep in metres around its sensor. {fault}")


def _misplaced(xyz: np.ndarray) -> str | None:
    """The faults that are so gross that there is no pose to look for."""
    xy, centre = xyz[:, :2], np.median(xyz[:, :2], axis=0)
    typical, far = np.quantile(np.hypot(*xy.T), [0.5, 0.9])
    offset, radius = np.hypot(*centre), np.median(np.hypot(*(xy - centre).T))
    # A sensor that looks only ahead is off centre too, but sees nothing beside or behind it.
    # And part of one ring may lie anywhere.
    looks_ahead = offset < 60 and (len(xyz) < SCRAP or (xy @ centre < 0).mean() < 0.001)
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
    if not xyz[:, 2].any():
        return "Every z is 0, as from a 2D scanner. Give the points of a 3D sensor."
    return None


def _misshapen(xyz: np.ndarray, found: Survey) -> str | None:
    """The faults that a survey shows, and that no move would put right for certain."""
    if _is_on_its_side(xyz @ levelling(found.up).T if found.moves else xyz):
        return "It is flat along x or y, as in a camera's frame. Turn it so that z points up."
    if found.upside_down:
        return "Its ground is above all else. Turn it so that z points up."
    if found.giant_height:
        return (
            f"Its sensor is {found.giant_height:.1f} over the ground and sees further than "
            f"{LONG_RANGE:.0f}, as in feet. Scale it to metres. If it is in metres, leave out "
            "the points beyond 80 m, which get no label in any case."
        )
    if np.hypot(*found.sensor[:2]) > MAX_OFFSET:
        return (
            f"Its sensor was near x = {found.sensor[0]:.1f}, y = {found.sensor[1]:.1f}, as in a "
            "map's frame. Move the points so that the sensor is at the origin, or state its pose "
            "in a PCD's VIEWPOINT."
        )
    return None


def _is_on_its_side(xyz: np.ndarray) -> bool:
    """Whether points (N, 3) are tall, and far thinner along some direction that is about level."""
    tall = np.ptp(np.quantile(xyz[:, 2], [0.1, 0.9]))
    if tall < 8:
        return False
    across = xyz @ np.column_stack([np.eye(3)[:, :2], thinnest_direction(xyz)])
    return bool(tall > 3 * np.ptp(np.quantile(across, [0.1, 0.9], axis=0), axis=0).min())
