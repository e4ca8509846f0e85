"""What a scan's columns tell: where the ground is, and which returns are no part of the street."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lidarkd_edu.data.planes import fit_plane

GROUND_CELLS = 32
"""The ground is fitted to the lowest points of a grid with this many columns a side."""
FLAT = 0.25
"""Metres. A column whose points span less is bare: nothing stands in it, or is mirrored there."""
SUNKEN = 0.4
"""Metres. What lies deeper under a first fit of the ground has no say in the second."""
GHOST_DEPTH = 0.15
"""Metres. A return this far under all the bare ground around it is a reflection."""
MOUNT_RADIUS, VEHICLE_RADIUS = 0.7, 2.5
"""Metres. Within the first is only what carries the sensor. Its body may reach to the second."""
UPRIGHT = 0.4
"""Metres. A thing that stands beside the vehicle spans this height, or is seen this far down."""


def columns_of(xy: Tensor, size: float, n: int) -> Tensor:
    """Return the column (N,) of points (2, N) in a centred grid of n x n, each `size` wide.

    Points outside it join its outermost columns.
    """
    i, j = (xy / size).add_(n / 2).clamp_(0, n - 1).int()
    return j.add(i, alpha=n).long()


def extents(column: Tensor, z: Tensor, n: int) -> Tensor:
    """Return the largest z and the largest -z (2, n, n) of each column, or -inf if it is empty."""
    extent = z.new_full((2, n * n), -torch.inf)
    extent.scatter_reduce_(1, column.expand(2, -1), torch.stack([z, -z]), "amax")
    return extent.view(2, n, n)


def fit_ground(x: Tensor, y: Tensor, z: Tensor, radius: float) -> np.ndarray:
    """Fit the plane z = a x + b y + c to the ground under points x, y, z (N,). Returns (3,)."""
    n, size = GROUND_CELLS, 2 * radius / GROUND_CELLS
    # A border of columns catches the points beyond the radius, and is then dropped.
    column = columns_of(torch.stack([x, y]), size, n + 2)
    centres = (np.indices((n, n)).reshape(2, -1).T + 0.5) * size - radius

    def fit(column: Tensor, z: Tensor) -> np.ndarray:
        # The rest is tiny, and a GPU would spend longer on starting its operators than on them.
        top, minus_bottom = extents(column, z, n + 2).cpu().numpy()[:, 1:-1, 1:-1].reshape(2, -1)
        occupied = np.isfinite(top)
        span = (top + minus_bottom)[occupied].astype(float)
        bare = 0.01 + 1 / (1 + (span / FLAT) ** 4)  # Under a ceiling, no column is bare.
        return fit_plane(np.column_stack([centres, -minus_bottom])[occupied], bare)

    plane = fit(column, z)
    height = (z - plane[2]).sub_(x, alpha=plane[0]).sub_(y, alpha=plane[1])
    return plane + fit(column * (height > -SUNKEN), height)


def ghosts(xy: Tensor, height: Tensor) -> Tensor:
    """Which points (2, N), at `height` (N,) over the plane, are reflections in a wet road (N,).

    A mirror image lies under the thing that it shows, and under all bare ground within 3 m.
    A ditch or a slope is under the plane too, but has bare ground that is as low.
    """
    n = 160
    column = columns_of(xy, 1.0, n)
    top, minus_bottom = extents(column, height, n)
    depth = minus_bottom.where(top + minus_bottom < FLAT, 0).clamp_(min=0)
    floor = -_largest_around(depth[None], 3)[0]
    limit = (floor - GHOST_DEPTH).where(top > floor, -torch.inf)
    return height < limit.flatten().index_select(0, column)


def own_vehicle(xy: Tensor, rho: Tensor, height: Tensor, roof: float) -> Tensor:
    """Which points (2, N), at `rho` and `height` (N,), are the vehicle's own (N,), up to `roof`.

    A roof or a bonnet hovers: the sensor sees nothing that joins it to the ground. A person or a
    wall that is just as near is upright, or is seen down to its foot.
    """
    n, mount = 24, rho < MOUNT_RADIUS
    column = columns_of(xy, VEHICLE_RADIUS / 10, n).masked_fill_(mount, 0)
    top, minus_bottom = _largest_around(extents(column, height, n), 1)
    hovers = (top + minus_bottom < UPRIGHT) & (minus_bottom < -UPRIGHT)
    body = hovers.flatten().index_select(0, column) & (rho < VEHICLE_RADIUS)
    return (body | mount & (height > UPRIGHT / 4)) & (height < roof)


def _largest_around(grid: Tensor, reach: int) -> Tensor:
    """(C, n, n) -> (C, n, n): the largest value within `reach` cells along both axes."""
    side = 2 * reach + 1
    padded = F.pad(grid, [reach] * 4, value=-torch.inf)
    return padded.unfold(1, side, 1).amax(-1).mT.contiguous().unfold(1, side, 1).amax(-1).mT
