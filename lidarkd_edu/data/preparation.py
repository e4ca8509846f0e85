"""The one preparation that every scan gets, for training and for inference alike."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.config import GridConfig, PreparationConfig
from lidarkd_edu.data.classes import UNLABELED
from lidarkd_edu.data.ground import fit_ground, ghosts, own_vehicle
from lidarkd_edu.data.planes import levelling, normal_of
from lidarkd_edu.data.survey import Survey, survey
from lidarkd_edu.data.thinning import representatives

REACH = 80.0
"""Metres. KITTI's sensor sees no further, so a student knows nothing of what lies beyond."""
NOWHERE = 1e7
"""Points with no return wait at this coordinate, out of reach, until all unwanted ones go."""
ROOFS, INDOOR_ROOFS = (2.1, 4.0), (1.5, 4.0)
"""Metres. A vehicle is taken to be as high as its sensor, within limits that spare a ceiling."""
MAX_INTENSITY = 3.5
"""Times the mean, and about KITTI's brightest. Retroreflectors can be thousands of times that."""
OFF_SCALE = 8.0
"""Times the geometric mean. Brighter returns do not count towards the mean."""


@dataclass(frozen=True)
class Prepared:
    """The M points that a network sees of a scan's N, in the scan's order."""

    points: Tensor
    """(M, 4): x, y, z and intensity."""
    source: Tensor
    """(M,): which of the scan's points each is."""
    row: Tensor
    """(N,): the prepared point whose label each of the scan's takes, or -1 if none can know it."""

    def labels(self, labels: np.ndarray) -> np.ndarray:
        """Turn the class indices (N,) of the scan's points into those of the prepared ones (M,).

        A point with no label takes one from those that it stands for, so thinning loses no click.
        """
        own, row = labels[self.source.numpy()], self.row.numpy()
        lent = np.full_like(own, UNLABELED)
        lends = (labels != UNLABELED) & (row >= 0)
        lent[row[lends]] = labels[lends]
        return np.where(own == UNLABELED, lent, own)


def prepare(points: Tensor, config: PreparationConfig) -> tuple[Tensor, Tensor]:
    """Make a raw scan (N, 4) independent of its sensor's pose, density and intensity scale.

    Returns the M points that a network sees (M, 4), and which of the input they are (N,).
    """
    prepared = prepare_scan(points, config)
    kept = points.new_zeros(len(points), dtype=torch.bool).index_fill_(0, prepared.source, True)
    return prepared.points, kept


def prepare_scan(
    points: Tensor,
    config: PreparationConfig,
    grid: GridConfig | None = None,
    lie: Survey | None = None,
    every_point: bool = False,
) -> Prepared:
    """Like `prepare`, with the way back to every point. A `grid` may reach beyond REACH.

    `lie` is the survey of these points, if the caller has made it already. With `every_point`,
    all that have a return are kept, for a reader who compares them with the file's.
    """
    lie = lie or survey(points.detach().float().cpu().numpy())
    columns = torch.stack(points.float().unbind(1))  # A CPU is slower at `.T.contiguous()`.
    size = columns[:3].abs().sum(0)
    xyz = _moved(columns[:3], lie.up, lie.sensor) if lie.moves else columns[:3]
    xyz = xyz.where((size > 0) & (size < NOWHERE), NOWHERE)  # NaN fails both.

    # Indoors, the lowest point of a column may be the ceiling's, so the survey knows better.
    x, y, z = xyz
    plane = fit_ground(x, y, z, config.ground_radius) if lie.floor is None else lie.floor
    up = normal_of(plane)
    # Turned about where KITTI's sensor would be, so that the origin's own height cannot matter.
    xyz = _moved(xyz, up, np.array([0, 0, plane[2] + config.sensor_height / up[2]]))

    xy, rho, height = xyz[:2], torch.hypot(xyz[0], xyz[1]), xyz[2] + config.sensor_height
    itself = torch.arange(len(rho), device=rho.device)
    if every_point:
        unknown, representative = rho > NOWHERE / 2, itself
    else:
        unknown = torch.maximum(rho, height.abs()) > max(REACH, grid.hi[0] if grid else 0)
        roof = np.clip(-plane[2], *(ROOFS if lie.floor is None else INDOOR_ROOFS))
        unknown |= own_vehicle(xy, rho, height, float(roof))
        unknown |= ghosts(xy, height)
        representative = representatives(xyz, rho, unknown).masked_fill_(unknown, 0)

    kept = (representative == itself) & ~unknown
    source = kept.nonzero()[:, 0]
    row = kept.cumsum(0).index_select(0, representative).masked_fill_(unknown, 0).sub_(1)
    intensity = relative_intensity(columns[3].index_select(0, source))
    return Prepared(
        torch.cat([xyz.gather(1, source.expand(3, -1)), intensity[None]]).T, source, row
    )


def relative_intensity(intensity: Tensor) -> Tensor:
    """Express intensities (N,) as multiples of their mean, so that their unit does not matter."""
    intensity = intensity.nan_to_num(0, 0, 0)
    if len(intensity):  # Decibels and signed scales are moved to start at 0.
        intensity -= intensity.min() * ((intensity < 0).count_nonzero() > len(intensity) / 10)
    intensity.clamp_(min=0)
    # The geometric mean hardly feels a few absurd values, so it can say which those are.
    typical = (intensity.log().nan_to_num_(neginf=0).sum() / intensity.count_nonzero()).exp()
    on_scale = intensity <= OFF_SCALE * typical
    relative = intensity.div_((intensity * on_scale).sum() / on_scale.count_nonzero())
    # With no intensity that is 0 / 0, and every point counts as average. Rounding removes the
    # last-bit differences between copies of one scan at different scales.
    return relative.nan_to_num_(1).clamp_(max=MAX_INTENSITY).mul_(64).round_().div_(64)


def _moved(xyz: Tensor, up: np.ndarray, origin: np.ndarray) -> Tensor:
    """Return points (3, N) in the frame whose origin is `origin` (3,) and whose z is `up` (3,)."""
    numbers = torch.tensor(np.vstack([levelling(up).T, origin]), dtype=xyz.dtype)
    to_x, to_y, to_z, centre = numbers.to(xyz.device, non_blocking=True)[..., None]
    x, y, z = xyz - centre
    # No matrix product: a GPU may be set to round those to three digits.
    return (to_x * x).addcmul_(to_y, y).addcmul_(to_z, z)
