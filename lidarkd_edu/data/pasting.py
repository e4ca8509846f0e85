"""Pasting rare objects. A few scans may hold one bicycle, which most crops would never show."""

from collections.abc import Iterable

import numpy as np
from numpy.random import Generator

from lidarkd_edu.data.sample import Sample

REACH, COMPANY = 3.0, 0.6
"""An object is its class's points within REACH metres, and other rare ones within COMPANY."""
MIN_POINTS = 20


class ObjectBank:
    """The objects of some classes, cut out of scans. No instance labels are needed."""

    def __init__(self, samples: Iterable[Sample], classes: list[int], ground_z: float) -> None:
        self.ground_z = ground_z
        self.objects: dict[int, list[Sample]] = {}
        for sample in samples:
            rare = sample.where(np.isin(sample.labels, classes))
            sparse = np.ascontiguousarray(sample.points[::8])
            for label in np.unique(rare.labels).tolist():
                left = rare.labels == label
                while left.sum() >= MIN_POINTS:
                    seed = rare.points[np.where(left, rare.rho, np.inf).argmin()]
                    distance = _distance(rare.points, seed)
                    own = left & (distance < REACH)
                    left &= ~own
                    if own.sum() >= MIN_POINTS:
                        found = rare.where(own | (distance < COMPANY))
                        # Stand it on z = 0, by the lowest points around it.
                        around = sparse[_distance(sparse, seed) < REACH, 2]
                        found.points[:, 2] -= np.quantile(np.append(around, seed[2]), 0.1)
                        self.objects.setdefault(label, []).append(
                            Sample.without_camera(found.points, found.labels)
                        )

    def add(self, other: "ObjectBank") -> None:
        """Add another bank's objects. In a class that both have, each is drawn about as often."""
        for label, theirs in other.objects.items():
            own = self.objects.get(label, [])
            self.objects[label] = own * max(round(len(theirs) / max(len(own), 1)), 1) + theirs

    def place(self, sample: Sample, count: int, rng: Generator) -> list[Sample]:
        """Return `count` objects that stand on the sample's ground, each class equally likely."""
        ground = sample.where(np.abs(sample.points[:, 2] - self.ground_z) < 0.3)
        pasted = []
        for label in rng.choice(list(self.objects), count if self.objects else 0).tolist():
            found = self.objects[label][rng.integers(len(self.objects[label]))]
            rho, phi = float(found.rho.mean()), float(found.azimuth[0])
            # An object can be thinned to look further off, but gains no detail if brought near.
            places = np.flatnonzero((ground.rho > 0.7 * rho) & (ground.rho < 2 * rho))
            if not len(places):
                continue
            place = rng.choice(places)
            found = found.where(rng.random(len(found.points)) < (rho / ground.rho[place]) ** 2)
            if not len(found.points):
                continue
            found = found.turned(ground.azimuth[place] - phi + rng.normal(0, 0.3))
            found.points[:, :2] -= found.points[:, :2].mean(0)
            found.points[:] *= rng.uniform([0.85, 0.85, 0.85, 0.7], [1.15, 1.15, 1.15, 1.3])
            found.points[:, :3] += ground.points[place, :3]
            pasted.append(found)
        return pasted


def _distance(points: np.ndarray, seed: np.ndarray) -> np.ndarray:
    return np.sqrt((points[:, 0] - seed[0]) ** 2 + (points[:, 1] - seed[1]) ** 2)
