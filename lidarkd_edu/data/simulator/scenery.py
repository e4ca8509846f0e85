"""What does not move. Each piece stands on the ground at the origin, with its length along x."""

import numpy as np
from numpy.random import Generator

from lidarkd_edu.data.simulator.shapes import Shape, ball, box, rod
from lidarkd_edu.data.simulator.surfaces import surface


def building(rng: Generator, length: float, depth: float) -> list[Shape]:
    """A house with a gabled roof and rows of windows."""
    wall, floors = surface(rng, "building"), int(rng.integers(2, 4))
    height = 2.9 * floors + 0.5
    gable = (depth * 0.707, length - 0.1, depth * 0.707)
    roof = box(wall.painted((136, 76, 60)), (0, 0, height), gable, pitch=np.pi / 4)
    flattened_lengthways = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0.55]])
    parts = [
        box(wall, (0, 0, height / 2), (length, depth, height)),
        roof.moved(flattened_lengthways, (0, 0, 0.45 * height)),
    ]
    # One dark box pokes through two opposite walls, and so makes two windows.
    for z in 1.8 + 2.9 * np.arange(floors):
        for x in np.linspace(-length / 2, length / 2, int(length / 3) + 2)[1:-1]:
            parts.append(box(wall.dark(), (x, 0, z), (1.1, depth + 0.06, 1.3)))
        for y in (-depth / 4, depth / 4):
            parts.append(box(wall.dark(), (0, y, z), (length + 0.06, 1.1, 1.3)))
    return parts


def fence(rng: Generator, length: float) -> list[Shape]:
    """Posts with either a closed panel or a few rails between them."""
    wood, height = surface(rng, "fence"), rng.uniform(0.9, 1.7)
    posts = np.linspace(-length / 2, length / 2, int(length / 2.2) + 2)
    parts = [box(wood, (x, 0, height / 2), (0.1, 0.1, height + 0.1)) for x in posts]
    if rng.random() < 0.5:
        return [*parts, box(wood, (0, 0, height / 2), (length, 0.05, height))]
    return parts + [box(wood, (0, 0, z), (length, 0.04, 0.14)) for z in np.linspace(0.2, height, 4)]


def hedge(rng: Generator, length: float) -> list[Shape]:
    leaves, (width, height) = surface(rng, "vegetation", 0.12), rng.uniform((0.7, 1), (1.2, 2.2))
    parts = [box(leaves, (0, 0, 0.4 * height), (length, width, 0.8 * height))]
    for x in np.arange(1 - length / 2, length / 2 - 0.5, 1.6):
        size = rng.uniform(0.9, 1.3, 3) * (2.0, width * 1.2, height * 0.8)
        parts.append(ball(leaves, (x, 0, 0.6 * height), size))
    return parts


def bush(rng: Generator) -> list[Shape]:
    leaves, size = surface(rng, "vegetation", 0.2), rng.uniform(1.0, 3.0)
    centres = size * rng.uniform((-0.25, -0.25, 0.2), (0.25, 0.25, 0.6), (3, 3))
    return [ball(leaves, centre, size * rng.uniform(0.7, 1.1, 3)) for centre in centres]


def tree(rng: Generator) -> list[Shape]:
    leaves = surface(rng, "vegetation", 0.45)
    clear, crown, radius = rng.uniform((1.7, 2.6, 0.11), (2.6, 5.0, 0.3))
    top = np.array([*rng.normal(0, 0.12, 2), clear + crown / 2])
    centres = top + crown * rng.uniform((-0.3, -0.3, -0.2), (0.3, 0.3, 0.4), (5, 3))
    return [
        rod(surface(rng, "trunk"), (0, 0, 0), top, radius),
        *(ball(leaves, centre, crown * rng.uniform(0.6, 0.9, 3)) for centre in centres),
    ]


def street_lamp(rng: Generator) -> list[Shape]:
    metal, (height, radius) = surface(rng, "pole"), rng.uniform((4.5, 0.06), (7.5, 0.11))
    return [
        rod(metal, (0, 0, 0), (0, 0, height), radius),
        rod(metal, (0, 0, height), (0, 1.2, height + 0.2), 0.06),
    ]


def traffic_sign(rng: Generator) -> list[Shape]:
    """A round or square plate on a pole, low enough for the LiDAR's top beams to reach it."""
    plate, (size, z) = surface(rng, "traffic-sign"), rng.uniform((0.6, 1.8), (0.85, 2.15))
    pole = rod(surface(rng, "pole"), (0, 0, 0), (0, 0, z), 0.035)
    if rng.random() < 0.5:
        return [pole, rod(plate, (-0.04, 0, z), (0.04, 0, z), size / 2)]
    return [pole, box(plate, (0, 0, z), (0.08, size, size))]
