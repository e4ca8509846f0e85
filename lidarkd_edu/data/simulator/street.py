"""The layout of one random street: the ground, what lines it, and who is on it.

The street runs along x, with the sensor above the origin. From the middle outwards, each side
has road, perhaps parking bays, a raised sidewalk, and then plots with gardens and houses.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from lidarkd_edu.classes import SEMANTIC_KITTI
from lidarkd_edu.data.angles import wrap
from lidarkd_edu.data.simulator import scenery, things
from lidarkd_edu.data.simulator.rays import azimuth_window
from lidarkd_edu.data.simulator.sensors import LIDAR_HEIGHT
from lidarkd_edu.data.simulator.shapes import Shape, box, corners, turn
from lidarkd_edu.data.simulator.surfaces import Surface, surface

END = 90.0
"""How far the street runs each way, in metres: beyond the LiDAR's range."""
THING_IDS = {c.raw_ids[0] for c in SEMANTIC_KITTI if c.thing}
Maker = Callable[[Generator], list[Shape]]


@dataclass(frozen=True)
class Side:
    """One side of the street. Its edges are distances from the sensor, across the street."""

    sign: int  # +1 on the left, -1 on the right.
    road: float
    kerb: float  # Beyond `road` where there are parking bays.
    plots: float
    height: float  # Of the sidewalk and the plots, above the road.


@dataclass
class Street:
    """The shapes so far, and the room that they have taken."""

    rng: Generator
    shapes: list[Shape] = field(default_factory=list)
    # Rows of (x, y) minimum and maximum. The first is the car that carries the sensors.
    footprints: list[list[float]] = field(default_factory=lambda: [[-2.5, -1.1, 3.5, 1.1]])
    # Rows of azimuth, half-width, distance, and 1 for an object that must stay in sight.
    sights: list[list[float]] = field(default_factory=lambda: [[0, 0, np.inf, 0]])

    def pave(
        self, ground: Surface, x: tuple[float, float], y: tuple[float, float], z: float
    ) -> None:
        """Lay a slab whose top is at height z."""
        size = (abs(x[1] - x[0]), abs(y[1] - y[0]), 0.5)
        self.shapes.append(box(ground, (sum(x) / 2, sum(y) / 2, z - 0.25), size))

    def put(
        self, parts: list[Shape], at: tuple[float, ...], yaw: float, show: bool = False
    ) -> bool:
        """Add an object, unless it would touch another or hide one that is on show."""
        instance = len(self.footprints) if parts[0].surface.raw_id in THING_IDS else 0
        rotation = turn(yaw)
        outline = corners(parts).reshape(-1, 3)
        # Crowns and lamp arms overhang: only what is below head height takes room.
        outline = outline[outline[:, 2] < 1.3] @ rotation.T + at
        low, high = outline[:, :2].min(axis=0), outline[:, :2].max(axis=0)
        taken = np.array(self.footprints)
        if ((low < taken[:, 2:]) & (high > taken[:, :2])).all(axis=1).any():
            return False

        (azimuth, half), distance = azimuth_window(outline), np.hypot(at[0], at[1])
        azimuths, halves, distances, on_show = np.array(self.sights).T
        in_line = np.abs(wrap(azimuths - azimuth)) < halves + half
        if (in_line & np.where(distances > distance, on_show > 0, show)).any():
            return False
        self.footprints.append([*low, *high])
        self.sights.append([float(azimuth), float(half), distance, show])
        self.shapes += [part.moved(rotation, at, instance) for part in parts]
        return True


def build_street(rng: Generator) -> list[Shape]:
    """Draw a street that holds all 19 classes, in the LiDAR's frame."""
    street, bays = Street(rng), rng.permutation([True, rng.random() < 0.3])
    sides = []
    for sign, road, has_bays in zip((1, -1), rng.uniform((3.5, 2), (7, 4)), bays, strict=True):
        kerb = road + has_bays * rng.uniform(2.1, 2.6)
        sides.append(Side(sign, road, kerb, kerb + rng.uniform(1.6, 3.2), rng.uniform(0.08, 0.16)))
    _ground(street, *sides)
    _traffic(street, sides)
    for side in sides:
        _plots(street, side)
    # The car is never quite in line with the street, nor quite level.
    pose = turn(rng.uniform(-0.2, 0.2), rng.uniform(-0.008, 0.008))
    return [shape.moved(pose, (0, 0, -LIDAR_HEIGHT)) for shape in street.shapes]


def _ground(street: Street, left: Side, right: Side) -> None:
    rng, whole = street.rng, (-4 * END, 4 * END)  # To the camera's horizon.
    asphalt = surface(rng, "road")
    street.pave(asphalt, whole, (-right.road, left.road), 0)
    line, middle = replace(asphalt, colour=(226, 226, 220), remission=0.55), left.road - right.road
    for x in np.arange(rng.uniform(-45, -36), 60, 9):
        street.pave(line, (x, x + 3), (middle / 2 - 0.06, middle / 2 + 0.06), 0.002)
    for side in (left, right):
        road, kerb, plots = side.sign * np.array([side.road, side.kerb, side.plots])
        if side.kerb > side.road:
            street.pave(surface(rng, "parking"), whole, (road, kerb), 0.02)
        street.pave(surface(rng, "sidewalk"), whole, (kerb, plots), side.height)
        # Rays sink a little into grass, which makes it rougher than paving.
        grass = surface(rng, "terrain", depth=0.1)
        street.pave(grass, whole, (plots, side.sign * 4 * END), side.height + 0.03)


def _traffic(street: Street, sides: list[Side]) -> None:
    rng = street.rng

    def attempt(make: Maker, zone: str, reach: tuple[float, float], show: bool = False) -> bool:
        side = sides[rng.integers(2)]
        x = rng.uniform(*reach) * (1 if rng.random() < 0.6 else -1)  # More for the camera.
        y, z, swerve = {
            "lane": (rng.uniform(0, side.road - 1.3), 0.0, 0.04),
            "parked": (side.kerb - 1.2, 0.0, 0.04),
            "kerb": (side.kerb + 0.45, side.height, 0.2),
            "sidewalk": (rng.uniform(side.kerb + 0.5, side.plots - 0.5), side.height, 0.6),
        }[zone]
        yaw = np.pi * (side.sign > 0) + rng.normal(0, swerve)  # Traffic keeps to the right.
        return street.put(make(rng), (x, side.sign * y, z), yaw, show)

    # What, where, how near the first one is, and the most that may be added farther off.
    wanted: list[tuple[Maker, str, tuple[float, float], int]] = [
        (things.truck, "parked", (8, 26), 1),
        (things.other_vehicle, "parked", (8, 26), 1),
        (scenery.traffic_sign, "kerb", (9, 17), 4),
        (things.motorcyclist, "lane", (4, 16), 0),
        (things.bicyclist, "lane", (3, 15), 1),
        (things.bicycle, "sidewalk", (0, 9), 3),
        (things.motorcycle, "sidewalk", (0, 12), 1),
        (things.person, "sidewalk", (2, 14), 6),
        (scenery.street_lamp, "kerb", (0, 12), 8),
        (scenery.tree, "kerb", (3, 14), 10),
        (things.car, "parked", (0, 18), 24),
    ]
    # One of each goes in plain sight first, so that no scan lacks a class.
    for make, zone, reach, _ in wanted:
        for _ in range(200):
            if attempt(make, zone, reach, show=True):
                break
    for make, zone, _, most in [*wanted, (things.car, "lane", (0, 0), 5)]:
        for _ in range(rng.integers(most // 2, most + 1)):
            attempt(make, zone, (0, 50))


def _plots(street: Street, side: Side) -> None:
    """Line one side with plots. Each has a boundary, a garden and usually a house."""
    rng, edges = street.rng, np.cumsum(street.rng.uniform(11, 19, 12))
    edges -= edges[5] + rng.uniform(3, 8)  # The sensor is beside plot 5.
    # The three nearest plots have one front of each kind, so the LiDAR always sees them all.
    fronts = np.r_[rng.integers(3, size=4), rng.permutation(3), rng.integers(3, size=4)]

    def add(parts: list[Shape], x: float, setback: float) -> None:
        at = (x, side.sign * (side.plots + setback), side.height)
        street.shapes += [part.moved(np.eye(3), at) for part in parts]

    for start, stop, front in zip(edges[:-1], edges[1:], fronts, strict=True):
        middle, length, garden = (start + stop) / 2, stop - start, rng.uniform(2.5, 9)
        if front == 0:
            add(scenery.fence(rng, length - 1), middle, 0.15)
        elif front == 1:
            add(scenery.hedge(rng, length - 1), middle, 0.7)
        else:  # An open plot, with a paved forecourt on part of it.
            y = (side.sign * side.plots, side.sign * (side.plots + garden))
            x = start + rng.uniform(0, 0.6) * length
            street.pave(surface(rng, "other-ground"), (x, x + 0.4 * length), y, side.height + 0.04)
        if front == 2 or rng.random() < 0.7:
            depth = rng.uniform(8, 12)
            add(
                scenery.building(rng, length - rng.uniform(0, 5), depth), middle, garden + depth / 2
            )
        else:
            garden += 12
        for _ in range(int(garden / (5 if front == 2 else 2.5))):
            plant = scenery.tree if rng.random() < 0.4 else scenery.bush
            add(plant(rng), rng.uniform(start, stop), rng.uniform(2, garden))
