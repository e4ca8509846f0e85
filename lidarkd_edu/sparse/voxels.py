"""Sets of occupied voxels, and the neighbour tables that say which voxel reads which."""

from functools import cache, cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.sparse.segments import distinct
from lidarkd_edu.sparse.tables import SymmetricTable, Table

Triple = tuple[int, int, int]
MAX_RADIUS = 2
"""The largest kernel is 5 x 5 x 5."""
NO_KEY = 2**61
"""Above every key, and small enough to be added up three times."""


class Voxels:
    """The V occupied cells of a batch of grids. Each table is built once, when first needed.

    A voxel's key packs (scan, i, j, k) into one integer. Keys are sorted, so finding a voxel is a
    binary search, and stepping to a neighbour is an addition.
    """

    def __init__(self, keys: Tensor, shape: Triple, stride: Triple = (1, 1, 1)) -> None:
        self.keys = keys
        self.shape = shape
        self.stride = stride  # In cells of the finest grid.
        self.cache: dict[Any, Any] = {}

    @classmethod
    def occupied_by(
        cls, cells: Tensor, scan: Tensor, shape: Triple, stride: Triple = (1, 1, 1)
    ) -> tuple["Voxels", Tensor]:
        """Return the distinct voxels among `cells` (N, 3), and the voxel of each cell (N,)."""
        keys, index = distinct(_pack(cells, scan, shape))
        return cls(keys, shape, stride), index

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def scan(self) -> Tensor:
        """(V,): the scan that each voxel belongs to."""
        return self.keys >> _shifts(self.shape)[0]

    @cached_property
    def n_scans(self) -> int:
        return int(self.scan[-1]) + 1

    @cached_property
    def cells(self) -> Tensor:
        """(V, 3): the place of each voxel in its grid."""
        shifts = _constant(_shifts(self.shape), self.keys.device)[:, None]
        return ((self.keys & (1 << shifts[:3]) - 1) >> shifts[1:]).T

    def find(self, cells: Tensor, scan: Tensor) -> Tensor:
        """Return the rows (N,) of the occupied `cells` (N, 3)."""
        return torch.searchsorted(self.keys, _pack(cells, scan, self.shape))

    def containing(self, finest: "Voxels") -> Tensor:
        """Return, for each voxel of the finest grid, the row of the voxel that contains it."""
        if finest is self:
            return torch.arange(len(self), device=self.keys.device)
        return self.find(_divide(finest.cells, self.stride), finest.scan)

    def pooled(self, stride: Triple) -> tuple["Voxels", Tensor]:
        """Merge blocks of `stride` cells. Returns the coarse voxels, and each voxel's own (V,)."""
        if ("pooled", stride) not in self.cache:
            cells = _divide(self.cells, stride)
            self.cache["pooled", stride] = self.occupied_by(cells, self.scan, *self._grid(stride))
        return self.cache["pooled", stride]

    def neighbours(self, kernel: Triple) -> Table:
        """The table of a submanifold convolution, whose outputs are these same voxels."""
        if kernel not in self.cache:
            # A GPU pays for each operator that it starts, and a CPU for each search.
            find = self.neighbours_by_walking if self.keys.is_cpu else self.neighbours_by_search
            self.cache[kernel] = find(kernel)
        return self.cache[kernel]

    def strided(self, stride: Triple) -> tuple["Voxels", Table]:
        """The outputs of a strided 3 x 3 x 3 convolution, and the table of its inverse."""
        if ("strided", stride) not in self.cache:
            self.cache["strided", stride] = self._find_outputs(stride)
        return self.cache["strided", stride]

    def neighbours_by_search(self, kernel: Triple) -> Table:
        """Step from each voxel to each tap's cell, and look its key up."""
        wanted = self.keys[:, None] + _constant(_steps(kernel, self.shape), self.keys.device)
        place = torch.searchsorted(self.keys[:-1], wanted)  # Never past the last key.
        return Table(place.masked_fill_(self.keys.take(place) != wanted, len(self)), len(self))

    def neighbours_by_walking(self, kernel: Triple) -> Table:
        """The same table from a ninth of the searches. NumPy's are the faster on sorted keys."""
        keys, pairs = np.append(self.keys.numpy(), NO_KEY), []
        # The cells of one vertical column have consecutive keys: search for the lowest, then walk.
        for tap, step in enumerate(_steps(kernel, self.shape)[: prod(kernel) // 2]):
            wanted = keys[:-1] + step
            if step == -1:  # The voxel just below can only be in the row before.
                place = np.arange(-1, len(self) - 1)
            elif tap % kernel[2] == 0:
                place = keys.searchsorted(wanted)
            found = keys.take(place) == wanted
            outputs = np.flatnonzero(found)
            pairs.append((torch.from_numpy(place.take(outputs)), torch.from_numpy(outputs)))
            place += found
        return SymmetricTable(pairs, len(self))

    def _find_outputs(self, stride: Triple) -> tuple["Voxels", Table]:
        shape, total_stride = self._grid(stride)
        shifts, device = _shifts(shape), self.keys.device
        keys = (self.scan << shifts[0])[:, None]
        for cells, *axis in zip(self.cells.T, self.shape, stride, shifts[1:], strict=True):
            readers = _readers(*axis, device).index_select(0, cells)
            keys = (keys[:, :, None] + readers[:, None]).flatten(1)
        # NO_KEY sorts last, so a tap that no output uses gets the row that means "empty".
        every = torch.cat([keys.flatten().clamp_(max=NO_KEY), _constant((NO_KEY,), device)])
        coarse_keys, rows = every.unique(return_inverse=True)
        coarse = Voxels(coarse_keys[:-1], shape, total_stride)
        return coarse, Table(rows[:-1].view_as(keys), len(coarse))

    def _grid(self, stride: Triple) -> tuple[Triple, Triple]:
        """The shape and the total stride of the grid that is coarser by `stride`."""
        i, j, k = ((side - 1) // step + 1 for side, step in zip(self.shape, stride, strict=True))
        a, b, c = (old * new for old, new in zip(self.stride, stride, strict=True))
        return (i, j, k), (a, b, c)


def _shifts(shape: Triple) -> tuple[int, int, int, int]:
    """Where scan, i, j and k start in a key. The spare room keeps a step from wrapping around."""
    i, j, k = ((side + MAX_RADIUS).bit_length() for side in shape)
    return i + j + k, j + k, k, 0


def _pack(cells: Tensor, scan: Tensor, shape: Triple) -> Tensor:
    shifts = _shifts(shape)
    keys = scan << shifts[0]
    for axis in range(3):
        keys.add_(cells[:, axis], alpha=1 << shifts[axis + 1])
    return keys


def _divide(cells: Tensor, stride: Triple) -> Tensor:
    """⌊cells / stride⌋ for cells (N, 3) and strides that are powers of two."""
    bits = _constant(tuple(step.bit_length() - 1 for step in stride), cells.device)
    return (cells.T >> bits[:, None]).T


@cache
def _steps(kernel: Triple, shape: Triple) -> tuple[int, ...]:
    """What each of a kernel's taps adds to a key."""
    _, shift_i, shift_j, _ = _shifts(shape)
    offsets = product(*(range(-(side // 2), side // 2 + 1) for side in kernel))
    return tuple((i << shift_i) + (j << shift_j) + k for i, j, k in offsets)


@cache
def _readers(side: int, stride: int, shift: int, device: torch.device) -> Tensor:
    """(side, 3): along one axis, the output that reads each cell through each tap, as key bits."""
    # Output o reads input i = stride·o - 1 + tap. Solve that for o.
    reach = torch.arange(side)[:, None] + 1 - torch.arange(3)
    o = reach // stride
    fits = (o * stride == reach) & (reach >= 0) & (reach < side)
    return (o << shift).where(fits, NO_KEY).to(device)


@cache
def _constant(values: tuple[int, ...], device: torch.device) -> Tensor:
    """Made once, since each copy to a GPU waits for the work before it."""
    return torch.tensor(values, device=device)
