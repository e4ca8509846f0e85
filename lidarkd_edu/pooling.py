"""GridPool, and the paper's D-GridPool (Fig. 3), whose cells grow where points are sparse.

Every cell is a node of one octree. Tokens are sorted by Z-order code, so the tokens of a node are
a run of neighbours in the sequence, and cells of different sizes can never overlap.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lidarkd_edu.serialization import Tokens, count_cubes
from lidarkd_edu.sparse.norm import norm_and_gelu
from lidarkd_edu.sparse.segments import (
    segment_max,
    segment_mean,
    segment_min,
    segment_softmax,
    segment_sum,
)
from lidarkd_edu.sparse.waits import run_numbers

Pool = Callable[[int, int, int], nn.Module]
"""Builds a module like `GridPool` from (input width, output width, stage)."""


def spacing(tokens: Tokens, window: int = 16, k: int = 8) -> Tensor:
    """Return each token's mean distance (N,) to its k nearest, of `window` on each side.

    Searching only along the curve is far cheaper than a true k-NN, and ranks tokens much the same.
    """
    p = F.pad(tokens.p.T, (window, window)).unfold(1, 2 * window + 1, 1)  # (3, N, 2 window + 1)
    scan = F.pad(tokens.scan, (window, window), value=-1).unfold(0, 2 * window + 1, 1)
    squared = (p - tokens.p.T[..., None]).square_().sum(0)
    squared.masked_fill_(scan != tokens.scan[:, None], torch.inf)
    nearest = squared.topk(k + 1, largest=False, sorted=False).values  # One is the token itself.
    exists = nearest < torch.inf
    return nearest.sqrt().where(exists, 0).sum(1) / (exists.sum(1) - 1).clamp(min=1)


def dynamic_levels(tokens: Tokens, d: Tensor, stage: int) -> Tensor:
    """Return levels (N,) for spacings d (N,): stage - 1, stage or stage + 1, a third each."""
    # A region is a cube of the largest level on offer. All its tokens get one level, or a large
    # cell would overlap a small one.
    region, size = tokens.cubes(stage + 1)
    scan = tokens.scan[size.cumsum(0) - size]
    by_score = segment_mean(d, region, len(size), size).argsort(stable=True)
    ranked = by_score[scan[by_score].argsort(stable=True)]  # Scan by scan, densest region first.

    # Of a scan's n tokens, b lie in denser regions. So b / n says which third a region is in.
    n = segment_sum(size, scan, len(tokens.counts))
    b = size[ranked].cumsum(0) - size[ranked] - (n.cumsum(0) - n)[scan]
    level = stage - 1 + 3 * b // n[scan]
    return torch.empty_like(level).scatter_(0, ranked, level)[region]


def merge_cells(tokens: Tokens, level: Tensor) -> tuple[Tokens, Tensor]:
    """Merge tokens that share a cube of their `level` (N,). Also returns each one's cell (N,)."""
    level = torch.maximum(level, tokens.level)  # What was merged before stays merged.
    key = tokens.z >> 3 * level << 3 * level  # Clearing the low bits gives the cube's corner.
    cell, N = run_numbers(key), len(key)
    first = segment_min(torch.arange(N, device=key.device), cell, N)  # There are at most N cells.
    n_cubes = count_cubes(tokens.z[first[cell]], len(tokens.counts))
    first = first[: sum(n_cubes[0])]
    # Any member's codes put the cell in its place along a curve. Only distances need its centre.
    p = segment_mean(tokens.p, cell, len(first))
    q, z, codes = tokens.q[first], tokens.z[first], tokens.codes[:, first]
    return Tokens(p, q, level[first], z, codes, n_cubes), cell


class GridPool(nn.Module):
    """PTv3's pooling: one cell size everywhere, and the maximum over each cell."""

    def __init__(self, in_width: int, out_width: int, stage: int) -> None:
        super().__init__()
        self.stage = stage
        self.linear = nn.Linear(in_width, out_width)
        self.activation = norm_and_gelu(out_width)

    def forward(self, x: Tensor, tokens: Tokens) -> tuple[Tensor, Tokens, Tensor]:
        """Pool x (N, C_in). Returns (M, C_out), the M coarse tokens, and each token's cell (N,)."""
        coarse, cell = merge_cells(tokens, self.levels(tokens))
        pooled = self.aggregate(self.linear(x), cell, len(coarse.z))
        return self.activation(pooled), coarse, cell

    def levels(self, tokens: Tokens) -> Tensor:
        """Choose the size of each token's cell (N,): 2^level base cells a side."""
        return torch.full_like(tokens.level, self.stage)

    def aggregate(self, h: Tensor, cell: Tensor, n_cells: int) -> Tensor:
        """Reduce the features h (N, C) to one row for each cell."""
        return segment_max(h, cell, n_cells)


class DGridPool(GridPool):
    """The paper's pooling: cell sizes follow density, and attention weighs a cell's tokens."""

    def __init__(self, in_width: int, out_width: int, stage: int) -> None:
        super().__init__(in_width, out_width, stage)
        self.u = nn.Parameter(torch.zeros(out_width))  # A learned query. 0 gives a plain mean.

    def sparsity(self, tokens: Tokens) -> Tensor:
        """Score each token (N,). Higher scores get larger cells."""
        return spacing(tokens)

    def levels(self, tokens: Tokens) -> Tensor:
        return dynamic_levels(tokens, self.sparsity(tokens), self.stage)

    def aggregate(self, h: Tensor, cell: Tensor, n_cells: int) -> Tensor:
        a = segment_softmax(h @ self.u, cell, n_cells)
        return segment_sum(a[:, None] * h, cell, n_cells).to(h.dtype)


class RangeDGridPool(DGridPool):
    """D-GridPool that allows for beams spreading out, so that far does not count as sparse."""

    def sparsity(self, tokens: Tokens) -> Tensor:
        return spacing(tokens) / tokens.p.norm(dim=1).clamp(min=1.0)
