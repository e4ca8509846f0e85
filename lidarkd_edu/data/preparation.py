"""The one preparation that every scan gets, for training and for inference alike."""

import torch
from torch import Tensor

from lidarkd_edu.config import PreparationConfig

MAX_COORDINATE = 1000.0
"""Metres. No LiDAR sees further, and squares and curve codes of wild values would overflow."""
MAX_INTENSITY = 8.0
"""Times the mean. Retroreflectors would otherwise be far outside all that training has seen."""
GROUND_CELLS = 32
"""The ground is fitted to the lowest points of a grid with this many cells a side."""


def prepare(points: Tensor, config: PreparationConfig) -> tuple[Tensor, Tensor]:
    """Make a raw scan (N, 4) independent of its sensor's height, tilt and intensity scale.

    Returns the M points that have a return (M, 4), and which of the input they are (N,).
    """
    columns = points.T.float().contiguous()
    reach = columns[:3].abs().sum(0)
    has_return = (reach > 0) & (reach < torch.inf)  # NaN fails both.
    if not has_return.all():
        columns = columns[:, has_return]
    x, y, z = columns[:3].clamp(-MAX_COORDINATE, MAX_COORDINATE)
    a, b, c = fit_ground(x, y, z, config.ground_radius)
    z = z - (a * x + b * y + (c + config.sensor_height))
    return torch.stack([x, y, z, relative_intensity(columns[3])]).T, has_return


def relative_intensity(intensity: Tensor) -> Tensor:
    """Express intensities (N,) as multiples of their mean, so that their unit does not matter."""
    intensity = intensity.nan_to_num(0, 0, 0)
    if len(intensity):  # Decibels and signed scales are moved to start at 0.
        intensity -= intensity.min() * ((intensity < 0).count_nonzero() > len(intensity) / 10)
    intensity.clamp_(min=0)
    # The geometric mean hardly feels a few absurd values, so it can say which those are.
    typical = (intensity.log().nan_to_num_(neginf=0).sum() / intensity.count_nonzero()).exp()
    relative = intensity.div_(intensity.clamp_(max=32 * typical.nan_to_num()).mean())
    # With no intensity that is 0 / 0, and every point counts as average. Rounding removes the
    # last-bit differences between copies of one scan at different scales.
    return relative.nan_to_num_(1).clamp_(max=MAX_INTENSITY).mul_(64).round_().div_(64)


def fit_ground(x: Tensor, y: Tensor, z: Tensor, radius: float) -> Tensor:
    """Fit the plane z = a x + b y + c to the ground under points x, y, z (N,). Returns (3,)."""
    n, cell_size = GROUND_CELLS, 2 * radius / GROUND_CELLS
    # A border of cells catches the points beyond the radius, and is then dropped.
    i, j = (((v + radius) / cell_size + 1).clamp_(0, n + 1).int() for v in (x, y))
    lowest = z.new_full(((n + 2) ** 2,), torch.inf)
    lowest.scatter_reduce_(0, j.add_(i, alpha=n + 2).long(), z, "amin")
    lowest = lowest.view(n + 2, n + 2)[1:-1, 1:-1].flatten()
    occupied = lowest.isfinite()
    level = lowest.where(occupied, torch.nan).nanmedian().nan_to_num()
    height = (lowest - level).where(occupied, 0)

    centres = (torch.arange(n, device=z.device) + 0.5) * cell_size - radius
    X = torch.cartesian_prod(centres, centres, centres.new_ones(1))
    trust = occupied / (1 + X[:, :2].square().sum(1) / 25)  # Near the sensor, ground is road.
    plane, ridge = z.new_zeros(3), 1e-3 * torch.eye(3, device=z.device)
    # Least squares that ever more firmly ignores cells off the plane: roofs, ditches, reflections.
    for tolerance in (1.0, 0.5, 0.25, 0.15, 0.1, 0.1):
        weight = trust / (1 + ((height - X @ plane) / tolerance).square()).square()
        plane = torch.linalg.solve_ex(X.T * weight @ X + ridge, X.T @ (weight * height)).result
    return torch.cat([plane[:2], plane[2:] + level])
