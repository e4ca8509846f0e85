"""How a cloud lies: which way is up, where its floor is, and where its sensor was."""

from dataclasses import dataclass, field

import numpy as np

from lidarkd_edu.data.planes import (
    LEVEL,
    ON_PLANE,
    Z,
    fit_plane,
    flat_parts,
    height_over,
    normal_of,
)
from lidarkd_edu.data.scene import HEADROOM, VEHICLE_HEIGHTS, Scene, is_on_a_vehicle
from lidarkd_edu.data.viewpoint import (
    ORIGIN,
    fair_sample,
    peaks_at_origin,
    returns_of,
    ring_contrast,
)

GLANCE, SCRAP = 2000, 1000
"""So many points show that a scan is plain. Fewer than the second tell nothing of its pose."""
NEAR = 1.2
"""Metres. A moving sensor covers this in one sweep, so an origin that near is taken for its own."""
LONG_RANGE = 130.0
"""Few sensors that are higher than a vehicle see much beyond this, in metres. Most do in feet."""


@dataclass(frozen=True)
class Survey:
    """How a cloud lies. The default is a plain sweep: about level, and round its origin."""

    up: np.ndarray = field(default_factory=Z.copy)
    """(3,): the ground's normal, to within a few degrees."""
    sensor: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """(3,): the sensor's place. In a level cloud its z may be any."""
    floor: float | None = None
    """Indoors, the floor's z, once the cloud is moved to `sensor` and levelled."""
    upside_down: bool = False
    giant_height: float | None = None
    """The sensor's height, if that and the scene are too large to be in metres."""

    @property
    def moves(self) -> bool:
        """Whether the cloud must be moved before its ground can be fitted."""
        return bool(self.up[2] < 1 or self.sensor.any())


def glance(points: np.ndarray) -> np.ndarray:
    """Return about GLANCE returns (M, 3) of points (N, ≥3), at next to no cost."""
    # An odd step cannot keep hitting the same few beams of a sensor.
    return returns_of(points[:: len(points) // GLANCE | 1])


def survey(points: np.ndarray) -> Survey:
    """Find how points (N, ≥3) lie. Only a cloud that is not plain at a glance is searched."""
    if _is_plain(points) or len(sample := fair_sample(points)) < SCRAP:
        return Survey()
    scene = Scene(sample)
    if (sensor := scene.place_by_rings()) is not None:
        hangs = scene.may_hang and scene.height(sensor) < 0
    else:
        sensor = scene.place_by_density()
        hangs = scene.seems_to_hang and scene.height(sensor) < 0
    around, height = scene.xyz - sensor, scene.height(sensor)

    floor = sensor[2] - height if scene.indoors else None
    if hangs and _is_room(around, -height):
        floor, hangs = np.quantile(scene.xyz[:, 2], 0.01), False
    giant = _is_giant(around, height, scene.height(ORIGIN))

    # Rings place a sensor only to some decimetres, so the stored frame stays if it is that near.
    if np.hypot(*(sensor - scene.usual_place())[:2]) < NEAR:
        sensor = scene.usual_place() if scene.tilted else ORIGIN
    return Survey(
        up=scene.turn[2],
        sensor=sensor @ scene.turn,
        floor=None if floor is None else float(floor - sensor[2]),
        upside_down=bool(hangs),
        giant_height=height if giant else None,
    )


def _is_plain(points: np.ndarray) -> bool:
    """Whether points (N, ≥3) show at once a level ground under an open sky, round their origin."""
    xyz = glance(points)
    if len(xyz) < SCRAP / 2 or len(flat := flat_parts(xyz)) < len(xyz) / 8:
        return False
    plane = fit_plane(flat[::2])
    height, flat_height = height_over(plane, xyz), height_over(plane, flat)
    overhead = (flat_height > HEADROOM) & (np.hypot(flat[:, 0], flat[:, 1]) < 10)
    return bool(
        normal_of(plane)[2] > np.cos(LEVEL)
        and (np.abs(flat_height) < ON_PLANE).mean() > 0.3
        and (height < -0.6).sum() < (height > 0.6).sum() / 2
        and overhead.mean() < 0.03
        and (is_on_a_vehicle(-plane[2]) or np.hypot(xyz[:, 0], xyz[:, 1]).max() < LONG_RANGE)
        and (np.hypot(*np.median(xyz[:, :2], axis=0)) < NEAR or _has_rings_round_origin(points))
    )


def _has_rings_round_origin(points: np.ndarray) -> bool:
    # Drawn at random, because a regular step never takes two neighbours on a ring.
    drawn = np.random.default_rng(0).choice(len(points), min(len(points), 2 * GLANCE), False)
    xyz = returns_of(points[drawn])
    return peaks_at_origin(lambda place: ring_contrast(xyz - place))


def _is_giant(xyz: np.ndarray, height: float, origin_height: float) -> bool:
    """Whether a sensor at `height`, with points (N, 3) round it, is too high and far-sighted."""
    # Rings overrate the height of some sensors, so by themselves they must show more of it.
    highest = VEHICLE_HEIGHTS[1] if abs(origin_height - height) < NEAR else 5
    far = np.quantile(np.hypot(xyz[:, 0], xyz[:, 1]), 0.999)
    return bool(height > highest and far > LONG_RANGE and not is_on_a_vehicle(origin_height))


def _is_room(xyz: np.ndarray, ceiling: float) -> bool:
    """Whether points (N, 3) under a plane at z = `ceiling` are a room whose floor is out of view.

    That takes a small room, or a sensor that looks steeply up and sees walls all round or none.
    A street that is upside down is large and open, and hangs deeper than a floor could be.
    """
    rho, z = np.hypot(xyz[:, 0], xyz[:, 1]), xyz[:, 2]
    walls = xyz[z < ceiling / 2]
    sectors = len(np.unique(np.floor(np.arctan2(walls[:, 1], walls[:, 0]) / np.radians(10))))
    looks_up = ((z > 0.85 * rho) & (z > ceiling - 0.5)).mean() > 0.05
    enclosed = (sectors >= 27 or len(walls) < 0.01 * len(xyz)) and np.quantile(z, 0.002) > -3
    return bool(np.quantile(rho, 0.9) < 8 or (looks_up and enclosed))
