"""The search through a cloud that is not plain: for its floor and ceiling, then for its sensor."""

import numpy as np

from lidarkd_edu.data.planes import (
    ON_PLANE,
    find_floor,
    find_up,
    fit_plane,
    height_over,
    levelling,
)
from lidarkd_edu.data.viewpoint import (
    CLEARLY,
    ORIGIN,
    RINGED,
    SECTOR,
    climb,
    evenness,
    peaks_at_origin,
    ring_contrast,
)

HEIGHTS = (0.3, 0.6, 1.0, 1.7, 2.5, 4.0, 6.0, 10.0)
"""Metres over the ground, at which a sensor is looked for."""
USUAL_HEIGHT = 1.73
"""Metres. Where nothing tells a sensor's height, it is taken to be KITTI's."""
VEHICLE_HEIGHTS = (0.7, 3.2)
"""Metres. A sensor on a vehicle is between these."""
HEADROOM = 1.8
"""Metres. A ceiling is at least this far over its floor."""
SURFACE = 0.04
"""A floor or a ceiling has at least this share of a scan's area."""


def is_on_a_vehicle(height: float) -> bool:
    return VEHICLE_HEIGHTS[0] < height < VEHICLE_HEIGHTS[1]


class Scene:
    """A sample (N, 3) of a cloud, levelled, and its main plane. Places are (3,), in that frame."""

    def __init__(self, stored: np.ndarray) -> None:
        self.stored, self.turn = stored, levelling(find_up(stored))
        self.xyz, self.tilted = stored @ self.turn.T, self.turn[2, 2] < 1
        self.centre = np.median(self.xyz, axis=0)
        centred = self.xyz - self.centre
        (floor, as_floor), (ceiling, as_ceiling) = (
            find_floor(centred * [1, 1, s]) for s in (1, -1)
        )
        self.plane, self.indoors = floor if as_floor >= as_ceiling else -ceiling, False
        if max(as_floor, as_ceiling) <= SURFACE:  # The ground is rough, or hardly in view.
            self.plane = fit_plane(centred[centred[:, 2] <= 0])
        elif (lower := self._floor_under_ceiling(centred)) is not None:
            self.plane, self.indoors = lower, True
        self.may_hang = not self.indoors and as_ceiling > SURFACE
        """Whether the main plane could be over the sensor. Bare ground looks alike both ways."""
        self.seems_to_hang = self.may_hang and as_ceiling > CLEARLY * as_floor
        """Whether more hangs from the main plane than stands on it."""

    def height(self, place: np.ndarray) -> float:
        """How far a place is over the main plane."""
        return float(height_over(self.plane, place - self.centre))

    def at_height(self, place: np.ndarray, height: float) -> np.ndarray:
        """Slide a place along the stored z axis, as a change of altitude would."""
        axis = self.turn[:, 2]
        return place + axis * (height - self.height(place)) / (axis @ [*-self.plane[:2], 1])

    def usual_place(self) -> np.ndarray:
        """The origin or, if a sensor cannot be there, the usual height over or under it."""
        believable = ON_PLANE < abs(self.height(ORIGIN)) < 2 * HEIGHTS[-1]
        side = -1 if self.seems_to_hang else 1
        return ORIGIN if believable else self.at_height(ORIGIN, side * USUAL_HEIGHT)

    def place_by_rings(self) -> np.ndarray | None:
        """The place that the rings point to, if there are any. The usual one wins a close call."""
        upright = is_on_a_vehicle(self.height(ORIGIN)) and not self.seems_to_hang
        if upright and peaks_at_origin(self._rings):
            return ORIGIN

        def promise(place: np.ndarray) -> float:
            return self._rings(place) * evenness(self.xyz - place) ** 2

        # A sensor that looks only ahead is far from the centre, but near the densest part.
        _, first, count = np.unique(_squares(self.xyz), return_index=True, return_counts=True)
        places = (ORIGIN, self.centre, self.xyz[first[count.argmax()]])
        heights = np.r_[HEIGHTS, np.negative(HEIGHTS)] if self.may_hang else HEIGHTS
        usual = self.usual_place()
        found = max([usual, *(self.at_height(p, h) for p in places for h in heights)], key=promise)
        if self._rings(found) < CLEARLY:
            return None
        found = climb(promise, found, np.diag([2.0, 2.0, 0.8]))  # Height is the narrower peak.
        # Part of a scan shows short arcs from other places too, but long ones only from its own.
        sharper = all(
            self._rings(found, sector) > CLEARLY * self._rings(usual, sector)
            for sector in (SECTOR, 5 * SECTOR)
        )
        as_even = evenness(self.xyz - found) > evenness(self.xyz - usual) - 0.02
        place = found if sharper and as_even else usual
        return place if self._rings(place) > RINGED else None

    def place_by_density(self) -> np.ndarray:
        """The usual place, unless the points lie evenly round their centre and not round that."""
        usual = self.usual_place()
        if evenness(self.xyz - self.centre) > 0.9 and evenness(self.xyz - usual) < 0.8:
            return self.at_height(self.centre, self.height(usual))
        return usual

    def _rings(self, place: np.ndarray, sector: float = SECTOR) -> float:
        # A tilted sensor spins about the stored z axis, and one in a tilted frame about the true.
        contrast = ring_contrast(self.stored - place @ self.turn, sector)
        return max(contrast, ring_contrast(self.xyz - place, sector)) if self.tilted else contrast

    def _floor_under_ceiling(self, centred: np.ndarray) -> np.ndarray | None:
        """The floor (3,), if the main plane is one of a floor and a ceiling.

        A field below an embankment is a second plane too, but is beside the road, not under it.
        """
        for side in (-1, 1):
            beyond = centred[side * height_over(self.plane, centred) > HEADROOM]
            if len(beyond) < SURFACE / 2 * len(centred):
                continue
            other, share = find_floor(beyond * [1, 1, -side])
            planes = (other, self.plane) if side < 0 else (self.plane, -other)
            over_floor, over_ceiling = (height_over(plane, -self.centre) for plane in planes)
            low, high = (
                np.unique(_squares(centred[np.abs(height_over(plane, centred)) < ON_PLANE]))
                for plane in planes
            )
            covered = len(np.intersect1d(low, high)) > min(len(low), len(high)) / 2
            if share > 2 * SURFACE and (covered or over_floor > -ON_PLANE > over_ceiling):
                return planes[0]
        return None


def _squares(xyz: np.ndarray) -> np.ndarray:
    """Number the square of 3 m (N,) that each of the points (N, 3) is over."""
    return xyz[:, :2] // 3 @ np.array([1, 2**12])
