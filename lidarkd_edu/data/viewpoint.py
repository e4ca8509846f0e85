"""Where the sensor was, as its rings and the density of its points show."""

from collections.abc import Callable

import numpy as np

from lidarkd_edu.support.errors import LidarKDError

RING = 0.001
"""Radians. Neighbours on one ring differ by less in elevation, seen from their sensor."""
SECTOR = 0.1
"""Radians of azimuth. Over more, the vehicle's own motion bends a ring."""
TELLING = (0.03, 0.7)
"""Radians over or under the horizon. Any floor looks like a ring from its own height, and any wall
from straight above, so only points between these count."""
RINGED, CLEARLY = 1.7, 1.1
"""A contrast over the first means rings. One viewpoint beats another by the second factor."""
LOPSIDED = 0.8
"""Points that are less even than this are not seen from their sensor."""
COARSEST = 0.02
"""Metres. Coordinates that are rounded further than a sensor's own noise have lost the kerbs."""
SAMPLE = 8000
"""So many points say all that there is to say about a scan's pose."""
ORIGIN = np.zeros(3)
SIDEWAYS = np.array([[2, 0, 0], [-2, 0, 0], [0, 2, 0], [0, -2, 0]])

Score = Callable[[np.ndarray], float]
"""Rates a place (3,) as the sensor's."""


def returns_of(points: np.ndarray) -> np.ndarray:
    """Return x, y and z (M, 3) of those points (N, ≥3) that have a return, in float64."""
    xyz = points[:, :3].astype(float)
    size = np.abs(xyz) @ np.ones(3)
    return xyz[(size > 0) & (size < 1e12)]  # NaN fails both.


def fair_sample(points: np.ndarray) -> np.ndarray:
    """Draw up to SAMPLE returns (M, 3) of points (N, ≥3), whatever their order and their copies."""
    xyz = returns_of(points)
    x, y = np.ascontiguousarray(xyz.T[:2]).view(np.uint64)
    draw = (x ^ y.byteswap()) * np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing.
    return xyz[np.unique(draw, return_index=True)[1][:SAMPLE]]


def ring_contrast(xyz: np.ndarray, sector: float = SECTOR) -> float:
    """How sharply points (N, 3) lie on rings about the z axis, as seen from the origin.

    Seen from a spinning sensor, each beam keeps its elevation, which gives 3 to 8. From anywhere
    else the rings slant and blur, and the value falls towards that of no rings at all: 1.
    """
    x, y, z = xyz.T.astype(np.float32)
    part = np.floor(np.arctan2(y, x) / sector).astype(float)
    elevation = np.arctan2(z, np.sqrt(x * x + y * y))
    telling = (np.abs(elevation) > TELLING[0]) & (np.abs(elevation) < TELLING[1])
    key = np.sort((4 * part + elevation)[telling])
    close, around, beyond = (_ahead(key, width) for width in (RING, 8 * RING, 128 * RING))
    # A small patch, seen from the side, is a thin band too. A ring has others beyond it.
    share = np.where(beyond > 1.5 * around, close / np.maximum(around, 1), 1 / 8)
    return 8 * float(share[around > 0].sum() / max(np.count_nonzero(around), len(xyz) / 8, 1))


def _ahead(key: np.ndarray, width: float) -> np.ndarray:
    """How many (N,) of the sorted keys (N,) come after each, within `width`."""
    if not len(key):
        return key
    # Unlike `searchsorted`, `interp` looks for each value where it found the last.
    place = np.arange(len(key), dtype=float)
    return np.ceil(np.interp(key + width, key, place, right=len(key))) - place - 1


def evenness(xyz: np.ndarray) -> float:
    """How evenly points (N, ≥2) fill those azimuths that have any, up to 1.

    A sensor of any kind spreads its rays evenly over its view. From elsewhere they crowd round it.
    """
    counts = np.bincount(((np.arctan2(xyz[:, 1], xyz[:, 0]) + np.pi) / SECTOR).astype(int))
    share = counts[counts > 0] / len(xyz)
    return float(np.exp(-share @ np.log(share)) / len(share))


def peaks_at_origin(rings: Score, xyz: np.ndarray) -> bool:
    """Whether points (N, 3) lie round the origin, on sharper rings than from a few steps aside."""
    return evenness(xyz) > LOPSIDED and rings(ORIGIN) > max(RINGED, *map(rings, SIDEWAYS))


def climb(score: Score, start: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Walk uphill from `start` (3,), by ever smaller `steps` (K, 3)."""
    place, best = start, score(start)
    for scale in (1, 1 / 2, 1 / 4, 1 / 8):
        for _ in range(10):
            around = place + scale * np.vstack([steps, -steps])
            scores = [score(other) for other in around]
            if max(scores) <= best:
                break
            place, best = around[np.argmax(scores)], max(scores)
    return place


def rotation_of(w: float, axis: np.ndarray) -> np.ndarray:
    """Return the matrix (3, 3) of a quaternion of any length: w, and x, y, z as `axis` (3,)."""
    K = np.cross(np.eye(3), axis)
    return np.eye(3) + 2 * (w * K + K @ K) / (w * w + axis @ axis or 1)


def in_sensor_frame(points: np.ndarray, pose: np.ndarray, source: object) -> np.ndarray:
    """Undo a stated pose (7,) of points (N, 4), unless they are in their sensor's frame already.

    The pose is x, y, z and a quaternion w, x, y, z. Some tools state it and do not move the points.
    """
    position = pose[:3]
    if not (np.isfinite(pose).all() and (position.any() or pose[4:].any())):
        return points
    rotation = rotation_of(pose[3], pose[4:])
    stored = fair_sample(points)
    # A driver's zeros for "no return" may have been moved too, and then lie on the sensor.
    stored = stored[np.abs(stored - position).max(1) > 1e-3]
    if not (len(stored) and _is_better_view((stored - position) @ rotation, stored)):
        return points
    far = np.abs(position).max()
    if (step := np.spacing(np.float32(far))) > COARSEST and (stored == stored.astype("f4")).all():
        raise LidarKDError(
            f"{source} has its points {far:,.0f} m from the origin as float32, which has rounded "
            f"them to steps of {step:.2g} m. Export them in the sensor's frame, or as float64."
        )
    with np.errstate(invalid="ignore", over="ignore"):
        xyz = (points[:, :3] - position) @ rotation
    xyz[~points[:, :3].any(1) | (np.abs(xyz).max(1) < 1e-3)] = 0
    return np.column_stack([xyz, points[:, 3]])


def _is_better_view(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether the origin of points a (N, 3) is clearly more like their sensor than that of b."""
    range_a, range_b = (np.median(np.linalg.norm(xyz, axis=1)) for xyz in (a, b))
    if max(range_a, range_b) > 3 * min(range_a, range_b):
        return bool(range_a < range_b)
    rings_a, rings_b = ring_contrast(a), ring_contrast(b)
    if max(rings_a, rings_b) > RINGED:
        return rings_a > CLEARLY * rings_b
    return evenness(a) > evenness(b) + 0.01
