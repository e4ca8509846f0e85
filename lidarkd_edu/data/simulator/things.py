"""Vehicles and people. Each stands on the ground at the origin and faces +x. Sizes in metres."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from lidarkd_edu.data.simulator.shapes import Shape, Vector, ball, box, rod, wheel
from lidarkd_edu.data.simulator.surfaces import Surface, surface

SKIN = [(224, 180, 150), (176, 126, 92), (110, 76, 56)]


def car(rng: Generator) -> list[Shape]:
    paint = surface(rng, "car")
    length, width, height = rng.uniform((3.7, 1.65, 1.38), (4.8, 1.88, 1.65))
    waist, cabin = 0.6 * height, height * 0.4
    front, back = 0.08 * length, -rng.uniform(0.2, 0.33) * length  # A saloon or an estate.
    middle, roof = (front + back) / 2, front - back
    parts = [
        box(paint, (0, 0, (waist + 0.22) / 2), (length - 0.3, width, waist - 0.22)),
        box(paint.dark(), (middle, 0, waist + cabin / 2), (roof, width - 0.24, cabin - 0.04)),
        box(paint, (middle, 0, height), (roof + 0.06, width - 0.22, 0.05)),
        box(paint, (middle, 0, waist + cabin / 2), (0.12, width - 0.2, cabin)),
    ]
    for end, x in ((1, front), (-1, back)):
        # A box stood on its edge and half sunk into the body makes a sloping screen.
        screen = (cabin * 1.41, width - 0.26, cabin * 1.41)
        parts.append(box(paint.dark(), (x, 0, waist), screen, pitch=np.pi / 4))
        nose = end * (length / 2 - 0.28)
        parts.append(rod(paint, (nose, -0.48 * width, 0.52), (nose, 0.48 * width, 0.52), 0.28))
    lamp = paint.painted((190, 30, 26))
    parts += [
        ball(lamp, (0.12 - length / 2, y, waist - 0.12), (0.2, 0.4, 0.16)) for y in (-0.6, 0.6)
    ]
    return parts + _wheels(paint, (-0.3 * length, 0.31 * length), width, radius=0.32)


def truck(rng: Generator) -> list[Shape]:
    paint, load = surface(rng, "truck"), surface(rng, "truck")
    length, width, height = rng.uniform((6, 2.2, 2.8), (9, 2.5, 3.7))
    cab = length / 2 - 0.9
    return [
        box(paint, (cab, 0, 1.5), (1.8, width - 0.1, 2.1)),
        box(paint.dark(), (cab + 0.4, 0, 2.0), (1.04, width - 0.06, 0.7)),
        box(paint.dark(), (0, 0, 0.8), (length - 0.2, 1.0, 0.5)),
        box(load, (-1.05, 0, (height + 1.1) / 2), (length - 2.1, width, height - 1.1)),
        *_wheels(paint, (cab, 1.3 - length / 2, 2.4 - length / 2), width, radius=0.48),
    ]


def other_vehicle(rng: Generator) -> list[Shape]:
    """A bus, a camper van or a trailer."""
    paint, kind = surface(rng, "other-vehicle"), rng.integers(3)
    sizes = [(11.0, 2.45, 3.0), (5.8, 2.05, 2.5), (3.6, 2.0, 2.2)]
    length, width, height = sizes[kind] * rng.uniform(0.92, 1.05, 3)
    body = box(paint, (0, 0, (height + 0.4) / 2), (length, width, height - 0.4))
    if kind == 2:
        drawbar = rod(paint, (0, 0, 0.45), (length / 2 + 1.1, 0, 0.45), 0.06)
        return [body, drawbar, *_wheels(paint, (0.0,), width, radius=0.32)]
    glass = [box(paint.dark(), (0, 0, 0.68 * height), (length + 0.04, width - 0.3, 0.8))]
    for x in np.arange(length / 2 - 0.9, 0.7 - length / 2, -1.5):
        glass.append(box(paint.dark(), (x, 0, 0.68 * height), (1.25, width + 0.04, 0.8)))
    return [body, *glass, *_wheels(paint, (-0.28 * length, 0.3 * length), width, 0.15 * height)]


def bicycle(rng: Generator, name: str = "bicycle") -> list[Shape]:
    paint, radius = surface(rng, name), rng.uniform(0.32, 0.37)
    rear, front, crank = (-0.53, 0, radius), (0.53, 0, radius), (-0.1, 0, 0.3)
    seat, stem = (-0.26, 0, rng.uniform(0.85, 1.0)), (0.35, 0, rng.uniform(0.95, 1.1))
    tubes = [(rear, crank), (rear, seat), (crank, seat), (crank, stem), (seat, stem), (stem, front)]
    return [
        *(rod(paint, start, end, 0.025) for start, end in tubes),
        rod(paint, (0.35, -0.28, stem[2]), (0.35, 0.28, stem[2]), 0.02),
        ball(paint.dark(), seat, (0.28, 0.17, 0.09)),
        *(wheel(paint.painted((40, 40, 40)), x, 0, radius, 0.05, True) for x in (-0.53, 0.53)),
    ]


def motorcycle(rng: Generator, name: str = "motorcycle") -> list[Shape]:
    paint, axle, bulk = surface(rng, name), rng.uniform(0.62, 0.78), rng.uniform(0.36, 0.52)
    return [
        box(paint, (-0.05, 0, 0.47), (0.75, bulk, 0.42)),
        ball(paint, (0.18, 0, 0.82), (0.7, bulk, 0.36)),
        box(paint.dark(), (-0.48, 0, 0.79), (0.8, 0.3, 0.16), pitch=0.12),
        ball(paint, (0.53, 0, 0.95), (0.26, 0.32, 0.4)),
        rod(paint, (axle, 0, 0.3), (0.4, 0, 1.05), 0.06),
        rod(paint, (0.38, -0.36, 1.05), (0.38, 0.36, 1.05), 0.025),
        *(wheel(paint.dark(), x, 0, 0.3, 0.15) for x in (-axle, axle)),
    ]


def person(rng: Generator) -> list[Shape]:
    step = rng.uniform(-0.3, 0.3)
    legs = [((s * step * 0.6 + 0.04, s * 0.1, 0.5), (s * step, s * 0.11, 0)) for s in (-1, 1)]
    hands = [(-s * step, s * 0.28, 0.82) for s in (-1, 1)]
    parts = _body(rng, "person", (0, 0, 0.92), (0.02, 0, 1.46), legs, hands)
    scale = np.diag(rng.uniform((0.9, 0.9, 0.88), (1.2, 1.1, 1.1)))
    return [part.moved(scale, (0, 0, 0)) for part in parts]


def bicyclist(rng: Generator) -> list[Shape]:
    """SemanticKITTI gives the rider and what they ride one label."""
    legs = [((0.1, s * 0.15, 0.7 + s * 0.1), (-0.1, s * 0.15, 0.3 + s * 0.15)) for s in (-1, 1)]
    hands = [(0.35, s * 0.26, 1.05) for s in (-1, 1)]
    neck = (rng.uniform(-0.1, 0.12), 0, 1.48)
    return bicycle(rng, "bicyclist") + _body(rng, "bicyclist", (-0.26, 0, 1), neck, legs, hands)


def motorcyclist(rng: Generator) -> list[Shape]:
    legs = [((0.15, s * 0.28, 0.78), (-0.05, s * 0.28, 0.32)) for s in (-1, 1)]
    hands = [(0.38, s * 0.33, 1.07) for s in (-1, 1)]
    neck = (rng.uniform(-0.2, 0.05), 0, 1.38)
    rider = _body(rng, "motorcyclist", (-0.3, 0, 0.88), neck, legs, hands)
    return motorcycle(rng, "motorcyclist") + rider


def _wheels(paint: Surface, axles: tuple[float, ...], width: float, radius: float) -> list[Shape]:
    sides = (0.1 - width / 2, width / 2 - 0.1)
    return [wheel(paint.dark(), x, y, radius, 0.24) for x in axles for y in sides]


def _body(
    rng: Generator,
    name: str,
    hip: Vector,
    neck: Vector,
    legs: Sequence[tuple[Vector, Vector]],
    hands: Sequence[Vector],
) -> list[Shape]:
    """A human figure from its joints. `legs` holds (knee, foot); the right side comes first."""
    shirt, trousers = surface(rng, name), surface(rng, name)
    skin = shirt.painted(SKIN[rng.integers(len(SKIN))])
    parts = [ball(skin, np.add(neck, (0.03, 0, 0.17)), (0.21, 0.18, 0.25))]
    for side, (knee, foot), hand in zip((-1, 1), legs, hands, strict=True):
        flank = np.array([0, side * 0.08, 0])
        parts += [
            rod(shirt, hip + flank, neck + flank, 0.12),
            rod(shirt, neck + 2.6 * flank, hand, 0.048),
            rod(trousers, hip + flank, knee, 0.085),
            rod(trousers, knee, foot, 0.06),
        ]
    return parts
