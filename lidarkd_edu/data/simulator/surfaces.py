"""What each class is made of: how it looks to the camera and how it answers the laser."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from lidarkd_edu.classes import SEMANTIC_KITTI

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Surface:
    """The material of one part of an object."""

    raw_id: int
    colour: Colour
    remission: float
    spread: float
    """The standard deviation of remission from one point to the next."""
    depth: float = 0.0
    """How far a ray gets into it on average, in metres: 0 for a solid, more for leaves."""

    def painted(self, colour: Colour) -> Self:
        return replace(self, colour=colour)

    def dark(self) -> Self:
        """Glass or rubber on the same object."""
        return replace(self, colour=(38, 44, 52), remission=0.0, spread=0.1)


PAINT = [(225, 225, 228), (160, 164, 170), (55, 58, 64), (150, 36, 34), (44, 72, 128)]
CLOTH = [(50, 60, 100), (170, 60, 50), (70, 100, 70), (215, 205, 185), (60, 56, 56)]
PLASTER = [(222, 210, 184), (232, 228, 220), (176, 116, 92), (190, 190, 186), (216, 190, 140)]

# Colours to choose from, then the mean and the spread of remission. The means follow real
# SemanticKITTI training scans, so they overlap: remission alone does not give a class away.
MATERIALS: dict[str, tuple[list[Colour], float, float]] = {
    "car": (PAINT, 0.11, 0.22),
    "bicycle": (PAINT, 0.36, 0.22),
    "motorcycle": (PAINT, 0.20, 0.16),
    "truck": (PAINT, 0.29, 0.14),
    "other-vehicle": (PAINT, 0.39, 0.16),
    "person": (CLOTH, 0.40, 0.13),
    "bicyclist": (CLOTH, 0.32, 0.16),
    "motorcyclist": (CLOTH, 0.20, 0.20),
    "road": ([(98, 98, 102), (114, 112, 112)], 0.25, 0.08),
    "parking": ([(124, 120, 118), (136, 122, 114)], 0.29, 0.08),
    "sidewalk": ([(168, 164, 158), (160, 148, 138)], 0.29, 0.08),
    "other-ground": ([(156, 142, 118), (136, 134, 128)], 0.28, 0.10),
    "building": (PLASTER, 0.37, 0.12),
    "fence": ([(124, 92, 62), (150, 150, 146), (74, 88, 76)], 0.30, 0.13),
    "vegetation": ([(66, 104, 48), (88, 122, 54), (52, 86, 50)], 0.30, 0.13),
    "trunk": ([(88, 70, 54), (112, 100, 84)], 0.33, 0.14),
    "terrain": ([(104, 134, 66), (126, 138, 78)], 0.34, 0.08),
    "pole": ([(140, 144, 148), (84, 90, 92)], 0.21, 0.20),
    "traffic-sign": ([(36, 84, 176), (200, 40, 40), (236, 196, 50)], 0.55, 0.27),
}
RAW_IDS = {c.name: c.raw_ids[0] for c in SEMANTIC_KITTI}


def surface(rng: Generator, name: str, depth: float = 0.0) -> Surface:
    """Draw the material of one object of the class `name`."""
    colours, remission, spread = MATERIALS[name]
    colour = colours[rng.integers(len(colours))]
    own_remission = float(np.clip(rng.normal(remission, spread / 2), 0, 1))
    return Surface(RAW_IDS[name], colour, own_remission, spread, depth)
