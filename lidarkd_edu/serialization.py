"""From points to an ordered sequence, and from the sequence to patches (section II-B and II-C)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lidarkd_edu import curves
from lidarkd_edu.curves import Curve
from lidarkd_edu.sparse.segments import segment_max, segment_min, segment_sum
from lidarkd_edu.sparse.waits import run_numbers, upload

DEPTH = 16
"""Bits for each axis. It is fixed, because a Hilbert order changes with the depth."""

FOUR_CURVES = tuple(curves.curve(order) for order in curves.ORDERS)


def quantise(p: Tensor, scan: Tensor, n_scans: int, grid_size: float) -> Tensor:
    """Return q = ⌊p / g⌋ (N, 3) of the positions p (N, 3), counted from each scan's corner."""
    q = torch.floor(p / grid_size)
    q = q - segment_min(q, scan, n_scans).index_select(0, scan)
    return q.long().clamp_(max=2**DEPTH - 1)  # Only what is kilometres off shares the last cell.


def serialize(q: Tensor, scan: Tensor, curve: Curve) -> Tensor:
    """Return the codes (N,) of cells q (N, 3), with the scan's number in front of each."""
    return scan << 3 * DEPTH | curve(q, DEPTH)


def count_by_scan(scan: Tensor, n_scans: int, marked: Tensor | None = None) -> list[Any]:
    """How many of `scan` (N,), which is sorted, belong to each. `bincount` stalls a GPU twice.

    With `marked` (..., N), only those count, and the lists are nested to the shape (..., n_scans).
    """
    before = torch.searchsorted(scan, torch.arange(n_scans + 1, device=scan.device))
    if marked is not None:
        before = F.pad(marked, (1, 0)).cumsum(-1)[..., before]
    return before.diff().tolist()


def count_cubes(z: Tensor, n_scans: int | None = None) -> list[list[int]]:
    """For each level and scan, how many cubes of that level hold any of the sorted codes z (N,).

    The sizes of a stage's tensors are all among these, so Python waits for a GPU once a stage.
    """
    scan, level, bins = z >> 3 * DEPTH, torch.arange(DEPTH + 1, device=z.device), DEPTH + 2
    # The higher the bits in which a code differs from the one before, the more cubes it starts.
    changed = z ^ F.pad(z[:-1], (1, 0), value=2**62)
    started = torch.bucketize(changed, 8**level, right=True).add_(scan, alpha=bins)
    tally = segment_sum(torch.ones_like(z), started, (n_scans or int(scan[-1]) + 1) * bins)
    by_scan = tally.view(-1, bins).tolist()
    return [[sum(row[above:]) for row in by_scan] for above in range(1, bins)]


@dataclass(frozen=True)
class Patches:
    """A sequence cut into P patches of K tokens."""

    index: Tensor
    """(P, K): the token in each slot."""
    slot: Tensor
    """(N,): the slot, of all P·K, whose output each token keeps. This is the paper's map M: by it,
    outputs return to their points, where the labels G_s are."""
    mask: Tensor | None
    """(P, K): False in the empty slots of scans shorter than K. None if no slot is empty."""

    def split(self, x: Tensor) -> Tensor:
        """(N, C) -> (P, K, C)."""
        return x.index_select(0, self.index.flatten()).unflatten(0, self.index.shape)

    def merge(self, x: Tensor) -> Tensor:
        """(P, K, C) -> (N, C). The outputs of borrowed tokens are dropped."""
        return x.flatten(0, 1).index_select(0, self.slot)

    def along(self, order: Tensor) -> "Patches":
        """Make the same cuts in another `order` (N,) of the tokens, if these were in their own."""
        slot = torch.empty_like(order).scatter_(0, order, self.slot)
        return Patches(order[self.index], slot, self.mask)


def cut_patches(order: Tensor, counts: Sequence[int], size: int) -> Patches:
    """Cut the sorted tokens `order` (N,) into patches, for scans of `counts` tokens each."""
    size, first, spans = min(size, max(counts)), 0, []
    for n in counts:
        # The last patch is the scan's last K tokens: it borrows from the patch before it.
        starts = [min(start, max(n - size, 0)) for start in range(0, n, size)]
        spans += [(first + start, first + n - 1) for start in starts]
        first += n
    start, last = upload(torch.tensor(spans), order.device).T[..., None]
    place = start + torch.arange(size, device=order.device)  # (P, K)
    index = order[place.minimum(last)]  # A scan shorter than K repeats its last token.
    # A token that is in several slots keeps the output of the first.
    slots = torch.arange(index.numel(), device=order.device)
    slot = segment_min(slots, index.flatten(), len(order))
    return Patches(index, slot, place <= last if any(0 < n < size for n in counts) else None)


def patch_attention(Q: Tensor, K: Tensor, V: Tensor, heads: int, mask: Tensor | None) -> Tensor:
    """Softmax(Q Kᵀ / √d_k) V inside each patch. Q, K, V and the result are (P, K, C)."""
    Q, K, V = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (Q, K, V))
    visible = None if mask is None else mask[:, None, None, :]
    return F.scaled_dot_product_attention(Q, K, V, visible).transpose(1, 2).flatten(2)


@dataclass(frozen=True)
class Tokens:
    """Where the N tokens of a batch are. They are always sorted by `z`."""

    p: Tensor
    """(N, 3): position in metres, in the sensor's frame."""
    q: Tensor
    """(N, 3): cell of the base grid."""
    level: Tensor
    """(N,): the token stands for a cube of 2^level base cells a side."""
    z: Tensor
    """(N,): Z-order code of q, after the scan's number."""
    codes: Tensor
    """(curves, N): the same along each curve that attention follows."""
    n_cubes: list[list[int]] | None = None
    """`count_cubes(z)`. If it is not given, Python must wait for a GPU to tell."""

    @cached_property
    def scan(self) -> Tensor:
        """(N,): the scan that each token belongs to."""
        return self.z >> 3 * DEPTH

    @property
    def counts(self) -> list[int]:
        """The number of tokens in each scan."""
        return self._n_cubes[0]

    def occupied(self, level: int) -> int:
        """The number of cubes of 2^level base cells a side that hold a token."""
        return sum(self._n_cubes[level])

    def cubes(self, level: int) -> tuple[Tensor, Tensor]:
        """Return which of those cubes each token is in (N,), and how many tokens each holds."""
        cube = run_numbers(self.z >> 3 * level)  # Three bits of a Z-order code make one level.
        return cube, segment_sum(torch.ones_like(cube), cube, self.occupied(level))

    def patches(self, curve: int, size: int) -> Patches:
        """Sort the tokens along one of their curves, and cut them into patches."""
        if size not in self._cuts:  # They are the same along every curve.
            unsorted = torch.arange(len(self.z), device=self.z.device)
            self._cuts[size] = cut_patches(unsorted, self.counts, size)
        return self._cuts[size].along(self.codes[curve].argsort(stable=True))

    @cached_property
    def _n_cubes(self) -> list[list[int]]:
        return self.n_cubes or count_cubes(self.z)

    @cached_property
    def _cuts(self) -> dict[int, Patches]:
        return {}


def tokenize(
    p: Tensor,
    q: Tensor,
    scan: Tensor,
    curves: Sequence[Curve],
    at_random: bool,
    n_scans: int | None = None,
) -> tuple[Tokens, Tensor, Tensor]:
    """Keep one of the points p (N, 3) in each cell q (N, 3).

    Returns the T tokens, the point that each token is (T,), and the token of each point (N,).
    """
    z = serialize(q, scan, FOUR_CURVES[0])
    in_order, order = z.sort()
    token = torch.empty_like(order).scatter_(0, order, run_numbers(in_order))
    n_cubes = count_cubes(in_order, n_scans)
    # A cell keeps the last of its points in this order. A random order augments the training.
    shuffle = (torch.randperm if at_random else torch.arange)(len(p), device=p.device)
    last = segment_max(torch.arange(len(p), device=p.device), token[shuffle], sum(n_cubes[0]))
    kept = shuffle[last]
    p, q, z, scan = p[kept], q[kept], z[kept], scan[kept]
    codes = torch.stack([serialize(q, scan, curve) for curve in curves])
    return Tokens(p, q, torch.zeros_like(z), z, codes, n_cubes), kept, token
