"""Making a KITTI scan look like another sensor's: other beams, intensities or mounting."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator

from lidarkd_edu.data.preparation import MAX_INTENSITY
from lidarkd_edu.data.sample import Sample
from lidarkd_edu.data.thinning import representatives

BEAM_GAP = np.radians(0.42)
"""The mean angle between two of KITTI's 64 beams."""
COLUMN_GAP = np.radians(0.18)
"""And between two points of one beam."""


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
    lowered: float = 0.0
    """It is mounted so many metres lower."""
    lowest_pitch: float = -np.pi / 2
    share: float = 1.0
    """It looks no further down than this, and has only this share of the points, at random."""
    stretch: float = 1.0
    """Its upper beams reach this many times as high above the horizon."""
    dense: bool = False
    """It has one more beam between each two."""

    @classmethod
    def random(cls, rng: Generator) -> "Sensor":
        beam_step, column_step = int(rng.choice([1, 1, 1, 2, 3, 3, 4])), int(rng.choice([1, 2]))
        blind = rng.random() < (0.4 if beam_step == 1 else 0.2)
        # Calibrated sensors spread their intensities wider than KITTI's does.
        gamma = 0.0 if blind else float(np.exp(rng.normal(0.3, 0.45)))
        sensor = cls(beam_step, int(rng.integers(beam_step)), column_step, gamma)
        if rng.random() < 0.3:  # On a robot.
            sensor = replace(sensor, lowered=rng.uniform(0.2, 1.2))
        if beam_step == 1 and rng.random() < 0.5:  # A scanner with no rings, such as Livox's.
            lowest_pitch = float(np.radians(rng.uniform(-20, -4)))
            sensor = replace(sensor, lowest_pitch=lowest_pitch, share=rng.uniform(0.25, 0.9))
        elif beam_step == column_step == 1:
            sensor = replace(sensor, dense=rng.random() < 0.6)
        return replace(sensor, stretch=rng.uniform(1, 6)) if rng.random() < 0.4 else sensor

    def scanned(self, scan: Sample) -> Sample:
        """Keep the points of a whole scan that this sensor would have."""
        if self.beam_step == self.column_step == 1:
            return _with_beams_between(scan) if self.dense else scan
        keep = beam_numbers(scan.points) % self.beam_step == self.first_beam
        keep &= np.arange(len(keep)) % self.column_step == 0
        return scan.where(keep) if keep.any() else scan

    def thinned(self, part: Sample) -> Sample:
        """Like `scanned` for loose points, such as a pasted object, whose beams are not known."""
        band = np.floor(np.arctan2(part.points[:, 2], part.rho) / BEAM_GAP)
        keep = band % self.beam_step == self.first_beam
        return part.where(keep & (np.arange(len(keep)) % self.column_step == 0))

    def mounted(self, sample: Sample, things: list[int], rng: Generator) -> Sample:
        """Keep what this sensor would see from where it is. The ground stays where it was."""
        if self.lowered or self.share < 1:
            pitch = np.arctan2(sample.points[:, 2] + self.lowered, sample.rho)
            keep = (pitch > self.lowest_pitch) & (rng.random(len(pitch)) < self.share)
            sample = sample.where(keep & self._nearest(sample, pitch) if self.lowered else keep)
        if self.stretch == 1:
            return sample
        # KITTI's top beam is 2° above the horizon, so it never sees a crown or an upper floor.
        # Taller trees and walls stand in for them. Cars and people keep their size.
        points = sample.points.copy()
        above = points[:, 2].clip(min=0) * ~np.isin(sample.labels, things)
        points[:, 2] += (self.stretch - 1) * above
        return replace(sample, points=points)

    def _nearest(self, sample: Sample, pitch: np.ndarray) -> np.ndarray:
        """Whether each point (N,) is the first that a ray of this sensor meets in its direction."""
        beam = ((pitch + np.pi / 2) / (BEAM_GAP * self.beam_step)).astype(int)
        column = ((sample.azimuth + np.pi) / (COLUMN_GAP * self.column_step)).astype(int)
        ray = beam * (column.max(initial=0) + 1) + column
        nearest = np.full(ray.max(initial=0) + 1, np.inf, dtype=sample.rho.dtype)
        np.minimum.at(nearest, ray, sample.rho)
        return sample.rho == nearest[ray]

    def responding(self, sample: Sample, scan: Sample) -> Sample:
        """Give this sensor's intensities to a sample that was cut out of `scan`."""
        if self.gamma == 1:
            return sample
        # Preparation would have divided by the mean of the whole scan.
        mean = max(float((scan.points[::8, 3] ** self.gamma).mean()), 1e-6)
        points = sample.points.copy()
        points[:, 3] = (points[:, 3] ** self.gamma / mean).clip(max=MAX_INTENSITY)
        return replace(sample, points=points)


def _with_beams_between(scan: Sample) -> Sample:
    """Add a point half way to the next beam, where both hit one surface. Then thin as ever."""
    angle = 2 * np.pi * beam_numbers(scan.points) + scan.azimuth % (2 * np.pi)  # Since the start.
    order = angle.argsort(kind="stable")
    below = order[np.searchsorted(angle[order], angle + 2 * np.pi).clip(max=len(angle) - 1)]
    one_surface = abs(angle[below] - angle - 2 * np.pi) < 2 * COLUMN_GAP
    one_surface &= abs(scan.rho[below] - scan.rho) < 0.1 * scan.rho
    between = (scan.points + scan.points[below])[one_surface] / 2
    dense = scan.joined(Sample.without_camera(between, scan.labels[one_surface]))
    xyz, rho = torch.from_numpy(dense.points.T[:3]), torch.from_numpy(dense.rho)
    kept = representatives(xyz, rho, torch.zeros(len(rho), dtype=torch.bool)).numpy()
    return dense.where(kept == np.arange(len(kept)))
