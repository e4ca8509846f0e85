"""Thinning a scan to the density of the sensor that the student learned from."""

import torch
from torch import Tensor

CELL = (0.006, 0.003, 0.1)
"""The size of a cell: radians of elevation and of azimuth, as between KITTI's points, and a share
of the range, so that a post and the wall behind it stay apart."""
STEEP, WIDER = -0.15, 0.3
"""Below this elevation KITTI's beams are further apart, so a radian counts for that much less."""
BITS, INDEX_BITS = 12, 27


def representatives(xyz: Tensor, rho: Tensor, ignored: Tensor) -> Tensor:
    """For points (3, N) at `rho` (N,), return the one point (N,) that stands for each one's cell.

    That is the cell's highest, so a denser sensor loses whole beams and the rest stay rings. The
    order of the points decides only between exact copies. `ignored` points (N,) share one cell.
    """
    x, y, z = xyz
    elevation = torch.atan2(z, rho)
    elevation.sub_((elevation - STEEP).clamp_(max=0), alpha=WIDER)
    angles = [elevation / -CELL[0], torch.atan2(y, x) / CELL[1]]
    scaled = torch.stack([*angles, torch.hypot(rho, z).clamp_(min=1e-3).log_() / CELL[2]])
    fixed = scaled.mul_(2**BITS).floor_().int()  # The cell, then BITS bits of the place in it.
    cell, place = _packed(fixed >> BITS), _packed(fixed & 2**BITS - 1)
    cells, cell = cell.masked_fill_(ignored, 2**62).unique(return_inverse=True)
    rank = torch.arange(len(x), device=x.device).add_(place, alpha=2**INDEX_BITS)
    best = torch.empty_like(cells).scatter_reduce_(0, cell, rank, "amin", include_self=False)
    return best.bitwise_and_(2**INDEX_BITS - 1).index_select(0, cell)


def _packed(digits: Tensor) -> Tensor:
    """(3, N) -> (N,): the number that has these digits, of BITS bits each."""
    first, second, third = digits.long()
    return third.add(second, alpha=2**BITS).add_(first, alpha=4**BITS)
