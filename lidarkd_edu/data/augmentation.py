"""Random changes to a sample: sectors, LaserMix, PolarMix, and moves of the points and image."""

from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator

from lidarkd_edu.batch import Photo
from lidarkd_edu.config import AugmentationConfig
from lidarkd_edu.data.angles import FULL_TURN, wrap
from lidarkd_edu.data.sample import Sample

PITCH_RANGE = np.radians([-25.0, 3.0])


def sector(sample: Sample, span: float, rng: Generator) -> Sample:
    """Cut out `span` radians around a labelled point, and turn that part to face forward."""
    if span >= FULL_TURN:
        return sample
    # In a partly labelled scan, most other sectors would have nothing to learn from.
    known = sample.labelled_azimuth
    centre = float(rng.choice(known if len(known) else sample.azimuth))
    return sample.where(np.abs(wrap(sample.azimuth - centre)) <= span / 2).turned(-centre)


def laser_mix(a: Sample, b: Sample, rng: Generator) -> Sample:
    """Take bands of laser beams from a and b in turn, which varies each object's context."""
    n_bands = int(rng.integers(3, 7))
    bottom, top = PITCH_RANGE.tolist()

    def in_even_band(sample: Sample) -> np.ndarray:
        from_top = (top - np.arctan2(sample.points[:, 2], sample.rho)) / (top - bottom)
        return (from_top * n_bands).astype(np.int32).clip(0, n_bands - 1) & 1 == 0

    return a.where(in_even_band(a)).joined(b.where(~in_even_band(b)))


def polar_mix(a: Sample, b: Sample, things: list[int], span: float, rng: Generator) -> Sample:
    """Perhaps swap half of a's `span` for b's, then add three copies of b's objects."""
    if rng.random() < 0.5:
        start = rng.uniform(-span / 2, 0)
        in_a, in_b = ((s.azimuth >= start) & (s.azimuth < start + span / 2) for s in (a, b))
        a = a.where(~in_a).joined(b.where(in_b))
    objects = b.where(np.isin(b.labels, things))
    yaws = [0.0, rng.uniform(0, span / 3), rng.uniform(span / 3, 2 * span / 3)]
    return a.joined(
        *(objects.turned(wrap(objects.azimuth + yaw, span) - objects.azimuth) for yaw in yaws)
    )


def move_points(sample: Sample, config: AugmentationConfig, rng: Generator) -> Sample:
    """Drop some points; then turn, mirror, scale and shift the rest, and scale their intensity."""
    keep = rng.random(len(sample.points), dtype=np.float32) >= rng.uniform(0, config.drop)
    sample = sample.where(keep).turned(rng.uniform(-np.pi, np.pi))
    size = 1 + rng.uniform(-config.scale, config.scale)
    brightness = 1 + rng.uniform(-config.intensity, config.intensity)
    scale = np.array([size, size * rng.choice([-1, 1]), 1, brightness], dtype=np.float32)
    # Little in z: preparation has found the ground, and a kerb is only 10 cm high.
    shift = rng.normal(0, [0.1, 0.1, 0.02, 0]).astype(np.float32)
    return replace(sample, points=sample.points * scale + shift)


def distort(sample: Sample, ground_z: float, rng: Generator, materials: float = 0.15) -> Sample:
    """Make another place of a known one: other slopes, heights and materials, and more noise.

    Each class's intensity changes by a factor whose logarithm has the spread `materials`.
    """
    x, y, z, intensity = sample.points.T
    z = z + np.maximum(z - ground_z, 0) * rng.uniform(-0.15, 0.15)
    for _ in range(2):  # Waves of about 40 m and 10 cm.
        k_x, k_y, height = rng.normal(0, [0.12, 0.12, 0.1]).tolist()
        z += height * np.sin(k_x * x + k_y * y + rng.uniform(0, FULL_TURN))
    gain_of_class = rng.lognormal(0, materials, sample.labels.max(initial=0) + 2).astype("f4")
    points = np.stack([x, y, z, intensity * gain_of_class[sample.labels]], axis=1)
    spread = np.array([rng.uniform(0, 0.015)] * 3 + [rng.uniform(0, 0.3)], dtype=np.float32)
    points += spread * rng.standard_normal(points.shape, dtype=np.float32)
    points[:, 3].clip(min=0, out=points[:, 3])
    return replace(sample, points=points)


def vary_photo(sample: Sample, crop: tuple[int, int], rng: Generator) -> Sample:
    """Crop, mirror and recolour the photo. Points whose pixel is cut off become unpaired."""
    if sample.photo is None:
        return sample
    _, H, W = sample.photo.rgb.shape
    height, width = min(crop[0], H), min(crop[1], W)
    top, left = H - height, int(rng.integers(W - width + 1))  # The sky has no points.
    rgb = sample.photo.rgb[:, top:, left : left + width].float()
    row, column = sample.pixels[:, 0] - top, sample.pixels[:, 1] - left
    inside = (row >= 0) & (column >= 0) & (column < width)
    if rng.random() < 0.5:
        rgb, column = rgb.flip(2), width - 1 - column

    brightness, contrast, saturation = rng.uniform(0.6, 1.4, 3).tolist()
    rgb = torch.lerp(rgb.mean(0), rgb, saturation)
    rgb = torch.lerp(rgb.mean(), rgb, contrast).mul_(brightness).clamp_(0, 255)
    pixels = np.where(inside[:, None], np.stack([row, column], axis=1), -1)
    return replace(sample, pixels=pixels, photo=Photo(rgb.to(torch.uint8)))
