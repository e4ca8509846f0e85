"""Which voxel reads which through each tap of a kernel, in the forms that the arithmetic needs."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.sparse.dense import round_length

Pairs = list[tuple[Tensor, Tensor]]
"""For each tap, the inputs and the outputs that it links. Empty neighbours are left out."""
BLOCK = 256
"""Pairs. Each tap's list is filled up to a multiple of this."""


@dataclass(frozen=True)
class Blocks:
    """Pairs in B blocks, tap after tap. Filling reads row 0, and writes to the row `n_out`."""

    inputs: Tensor
    outputs: Tensor
    """(B, BLOCK) each."""
    taps: Tensor
    """(B,): the tap of each block."""
    spans: dict[int, slice]
    """The blocks of each tap."""
    places: Tensor
    """(n_out, taps): which of the B · BLOCK pairs are each output's. The last stands for none."""

    @classmethod
    def of(cls, pairs: dict[int, tuple[Tensor, Tensor]], n_out: int) -> Self:
        """Lay out the pairs of some taps. oneDNN compiles code for each length, so few occur."""
        counts = [ceil(round_length(len(reads)) / BLOCK) for reads, _ in pairs.values()]
        B = sum(counts) // 8 * 8 + 8
        inputs, outputs = np.zeros(B * BLOCK, "i4"), np.full(B * BLOCK, n_out, "i4")
        places = np.full((n_out, len(pairs)), B * BLOCK - 1, "i4")
        taps, spans, start = np.zeros(B, np.int64), {}, 0
        for tap, count, column in zip(pairs, counts, places.T, strict=True):
            reads, writes = (both.numpy() for both in pairs[tap])
            first, end = start * BLOCK, start * BLOCK + len(reads)
            inputs[first:end], outputs[first:end] = reads, writes
            column[writes] = np.arange(first, end, dtype="i4")
            spans[tap] = slice(start, start + count)
            taps[spans[tap]] = tap
            start += count
        sources, targets = (torch.from_numpy(both).view(B, BLOCK) for both in (inputs, outputs))
        return cls(sources, targets, torch.from_numpy(taps), spans, torch.from_numpy(places))


class Table:
    """For each output voxel and each of a kernel's K taps, the input voxel that it reads."""

    centre: int | None = None
    """The tap through which each voxel reads itself, if that is known."""

    def __init__(self, rows: Tensor, n_in: int) -> None:
        """In `rows` (n_out, K), the value `n_in` marks an empty neighbour."""
        self.rows, self.n_in, self.n_out = rows, n_in, len(rows)

    @cached_property
    def transposed(self) -> "Table":
        """The same links, followed backwards: for inverse convolutions, and for gradients."""
        K = self.rows.shape[1]
        outputs = torch.arange(self.n_out, device=self.rows.device)[:, None].expand(-1, K)
        rows = self.rows.new_full((self.n_in + 1, K), self.n_out).scatter_(0, self.rows, outputs)
        return Table(rows[:-1], self.n_out)

    @cached_property
    def pairs(self) -> Pairs:
        taps = self.rows.T.contiguous()
        outputs = [(tap < self.n_in).nonzero()[:, 0] for tap in taps]
        return [(tap.take(found), found) for tap, found in zip(taps, outputs, strict=True)]

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks.of(dict(enumerate(self.pairs)), self.n_out)

    @cached_property
    def side_blocks(self) -> Blocks:
        """Those of all taps but the centre."""
        sides = {tap: pair for tap, pair in enumerate(self.pairs) if tap != self.centre}
        return Blocks.of(sides, self.n_out)

    @property
    def blocks_backwards(self) -> Blocks:
        """The blocks of the transposed table."""
        return self.transposed.blocks


class MirroredTable(Table):
    """A submanifold convolution's `rows`. Followed backwards, each tap becomes the opposite one."""

    @cached_property
    def transposed(self) -> Table:
        return Table(self.rows.flip(1), self.n_in)


class SymmetricTable(Table):
    """If voxel a reads b through one tap, b reads a through the opposite one: half is free."""

    def __init__(self, first_half: Pairs, n: int) -> None:
        """`first_half` has the taps before the centre, through which each voxel reads itself."""
        itself = torch.arange(n)
        self.pairs = [*first_half, (itself, itself), *((b, a) for a, b in reversed(first_half))]
        self.n_in, self.n_out, self.centre = n, n, len(first_half)

    @cached_property
    def rows(self) -> Tensor:  # type: ignore[override]
        rows = torch.full((self.n_out, len(self.pairs)), self.n_in)
        for column, (inputs, outputs) in zip(rows.T, self.pairs, strict=True):
            column.scatter_(0, outputs, inputs)
        return rows

    @property
    def blocks_backwards(self) -> Blocks:
        return replace(self.blocks, taps=len(self.pairs) - 1 - self.blocks.taps)
