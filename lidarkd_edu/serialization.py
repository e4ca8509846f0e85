"""From points to an ordered sequence, and from the sequence to patches (section II-B and II-C)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from lidarkd_edu import curves
from lidarkd_edu.curves import Curve
from lidarkd_edu.sparse.segments import segment_max, segment_min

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


def count_by_scan(scan: Tensor, n_scans: int) -> list[int]:
    """How many of `scan` (N,), which is sorted, belong to each. `bincount` stalls a GPU twice."""
    return torch.searchsorted(scan, torch.arange(n_scans + 1, device=scan.device)).diff().tolist()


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
    size = min(size, max(counts))
    places, slots, masks = [], [], []
    first_token = first_slot = 0
    for n in counts:
        n_slots = -(-n // size) * size
        place = torch.arange(n_slots, device=order.device)
        slot = torch.arange(n, device=order.device)
        if n > size:
            # The last patch is the scan's last K tokens: it borrows from the patch before it.
            borrowed = n_slots - n
            place[-size:] -= borrowed
            slot[n_slots - size :] += borrowed
        masks.append(place < n)
        places.append(first_token + place.clamp(max=n - 1))
        slots.append(first_slot + slot)
        first_token, first_slot = first_token + n, first_slot + n_slots
    return Patches(
        index=order[torch.cat(places)].view(-1, size),
        slot=torch.empty_like(order).scatter_(0, order, torch.cat(slots)),
        mask=torch.cat(masks).view(-1, size) if any(0 < n < size for n in counts) else None,
    )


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
    n_scans: int | None = None
    """If it is not given, Python must wait for a GPU to tell."""

    @cached_property
    def scan(self) -> Tensor:
        """(N,): the scan that each token belongs to."""
        return self.z >> 3 * DEPTH

    @cached_property
    def counts(self) -> list[int]:
        """The number of tokens in each scan."""
        return count_by_scan(self.scan, self.n_scans or int(self.scan[-1]) + 1)

    def patches(self, curve: int, size: int) -> Patches:
        """Sort the tokens along one of their curves, and cut them into patches."""
        if size not in self._cuts:  # They are the same along every curve.
            unsorted = torch.arange(len(self.z), device=self.z.device)
            self._cuts[size] = cut_patches(unsorted, self.counts, size)
        return self._cuts[size].along(self.codes[curve].argsort(stable=True))

    @cached_property
    def _cuts(self) -> dict[int, Patches]:
        return {}


def tokenize(
    p: Tensor, q: Tensor, scan: Tensor, curves: Sequence[Curve], at_random: bool
) -> tuple[Tokens, Tensor, Tensor]:
    """Keep one of the points p (N, 3) in each cell q (N, 3).

    Returns the T tokens, the point that each token is (T,), and the token of each point (N,).
    """
    z, token = serialize(q, scan, FOUR_CURVES[0]).unique(return_inverse=True)
    # A cell keeps the last of its points in this order. A random order augments the training.
    shuffle = (torch.randperm if at_random else torch.arange)(len(p), device=p.device)
    kept = shuffle[segment_max(torch.arange(len(p), device=p.device), token[shuffle], len(z))]
    p, q, scan = p[kept], q[kept], scan[kept]
    codes = torch.stack([serialize(q, scan, curve) for curve in curves])
    return Tokens(p, q, torch.zeros_like(z), z, codes), kept, token
