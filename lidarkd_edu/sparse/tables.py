"""Which voxel reads which through each tap of a kernel, in the forms that the arithmetic needs."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

Pairs = list[tuple[Tensor, Tensor]]
"""For each tap, the inputs and the outputs that it links. Empty neighbours are left out."""
BLOCK = 128
"""Pairs. Each tap's list is filled up to a multiple of this."""


@dataclass(frozen=True)
class Blocks:
    """All pairs in B blocks, tap after tap. Filling links the rows that mean "empty"."""

    inputs: Tensor
    outputs: Tensor
    """(B, BLOCK) each."""
    taps: Tensor
    """(B,): the tap of each block."""
    places: Tensor
    """(n_out, K): which of all B · BLOCK pairs are each output's. The last is always filling."""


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
        counts = [len(inputs) // BLOCK + 1 for inputs, _ in self.pairs]
        counts[-1] += -sum(counts) % 8  # Fewer distinct shapes, for which oneDNN compiles code.
        P, start = BLOCK * sum(counts), 0
        inputs, outputs = torch.full((P,), self.n_in), torch.full((P,), self.n_out)
        places, place = torch.full((self.n_out, len(counts)), P - 1), torch.arange(P)
        for column, (reads, writes), count in zip(places.T, self.pairs, counts, strict=True):
            own = slice(start, start + len(reads))
            inputs[own], outputs[own] = reads, writes
            column.scatter_(0, writes, place[own])
            start += BLOCK * count
        taps = torch.repeat_interleave(torch.tensor(counts))
        return Blocks(inputs.view(-1, BLOCK), outputs.view(-1, BLOCK), taps, places)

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
