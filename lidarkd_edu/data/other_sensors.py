"""Making a KITTI scan look like another sensor's: fewer beams, and other intensities or none."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from lidarkd_edu.data.preparation import MAX_INTENSITY
from lidarkd_edu.data.sample import Sample

BEAM_GAP = np.radians(0.42)
"""The mean angle between two of KITTI's 64 beams."""


def beam_numbers(points: np.ndarray) -> np.ndarray:
    """Return the beam (N,) of points (N, ≥2) in KITTI's order: one full turn after another."""
    behind_start = np.arctan2(points[:, 1], points[:, 0]) % (2 * np.pi)
    return np.cumsum(np.diff(behind_start, prepend=0) < -np.pi)


@dataclass(frozen=True)
class Sensor:
    """How a sensor differs from the one that took the scans. The default does not differ."""

    beam_step: int = 1
    first_beam: int = 0
    column_step: int = 1
    """It has only every so-manyth beam, and every so-manyth point along each."""
    gamma: float = 1.0
    """It reports intensity to this power. With 0 all points are alike, as if it reported none."""

    @classmethod
    def random(cls, rng: Generator) -> "Sensor":
        beam_step, column_step = int(rng.choice([1, 1, 2, 2, 4, 4])), int(rng.choice([1, 1, 2]))
        blind = rng.random() < (0.7 if beam_step == 1 else 0.25)
        # Calibrated sensors spread their intensities wider than KITTI's does.
        gamma = 0.0 if blind else float(np.exp(rng.normal(0.4, 0.4)))
        return cls(beam_step, int(rng.integers(beam_step)), column_step, gamma)

    def scanned(self, scan: Sample) -> Sample:
        """Keep the points of a whole scan that this sensor would have."""
        if self.beam_step == self.column_step == 1:
            return scan
        keep = beam_numbers(scan.points) % self.beam_step == self.first_beam
        keep &= np.arange(len(keep)) % self.column_step == 0
        return scan.where(keep) if keep.any() else scan

    def thinned(self, part: Sample) -> Sample:
        """Like `scanned` for loose points, such as a pasted object, whose beams are not known."""
        band = np.floor(np.arctan2(part.points[:, 2], part.rho) / BEAM_GAP)
        keep = band % self.beam_step == self.first_beam
        return part.where(keep & (np.arange(len(keep)) % self.column_step == 0))

    def responding(self, sample: Sample, scan: Sample) -> Sample:
        """Give this sensor's intensities to a sample that was cut out of `scan`."""
        if self.gamma == 1:
            return sample
        # Preparation would have divided by the mean of the whole scan.
        mean = max(float((scan.points[::8, 3] ** self.gamma).mean()), 1e-6)
        points = sample.points.copy()
        points[:, 3] = (points[:, 3] ** self.gamma / mean).clip(max=MAX_INTENSITY)
        return replace(sample, points=points)
