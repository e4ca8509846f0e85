"""Reductions over groups of rows.

Each reduction takes x (N, ...), the group of each row `index` (N,), and the number of groups n.
It returns (n, ...), with 0 for an empty group.
"""

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.sparse.backend import active_backend


def distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct int64 keys (n,) in rising order, and the group (N,) of each key (N,)."""
    bits = len(keys).bit_length()
    if not (keys.is_cpu and bits) or np.abs(keys.numpy()).max() >> 63 - bits:
        return keys.unique(return_inverse=True)
    # NumPy sorts plain numbers in half the time, so each key carries its place in its low bits.
    packed = keys.numpy() << bits
    packed |= np.arange(len(keys))
    packed.sort()
    in_order, index = packed >> bits, np.empty_like(packed)
    groups, group = torch.from_numpy(in_order).unique_consecutive(return_inverse=True)
    index[packed & (1 << bits) - 1] = group.numpy()
    return groups, torch.from_numpy(index)


def segment_sum(x: Tensor, index: Tensor, n: int) -> Tensor:
    """Add up the rows of each group."""
    return _reduce(x, index, n, "sum")


def segment_max(x: Tensor, index: Tensor, n: int) -> Tensor:
    """Take each column's largest value in each group."""
    return _reduce(x, index, n, "max")


def segment_min(x: Tensor, index: Tensor, n: int) -> Tensor:
    """Take each column's smallest value in each group."""
    return _reduce(x, index, n, "min")


def segment_mean(x: Tensor, index: Tensor, n: int) -> Tensor:
    """Average the rows of each group."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))  # bfloat16 cannot count past 256.
    size = segment_sum(x.new_ones(len(x)), index, n).clamp_(min=1)
    return segment_sum(x, index, n) / _as_column(size, x)


def segment_softmax(x: Tensor, index: Tensor, n: int) -> Tensor:
    """Return weights (N, ...) that sum to 1 in each group."""
    exp = (x - segment_max(x.detach(), index, n).index_select(0, index)).exp()
    return exp / segment_sum(exp, index, n).index_select(0, index)


def majority(labels: Tensor, voxel: Tensor, n_voxels: int, n_classes: int) -> Tensor:
    """Return G_v (V,): each voxel's commonest label, or -1 if none of its points has one."""
    ballot = voxel * (n_classes + 1) + labels + 1  # A voxel's first box, for -1, wins when empty.
    # Only labels vote, or a single click would lose to the unlabeled points around it.
    votes = segment_sum((labels >= 0).int(), ballot, n_voxels * (n_classes + 1))
    return votes.view(n_voxels, -1).max(1).indices - 1


def _reduce(x: Tensor, index: Tensor, n: int, how: str) -> Tensor:
    if active_backend().segments == "torch-scatter":
        from torch_scatter import scatter

        return scatter(x, index, dim=0, dim_size=n, reduce=how)
    out = x.new_zeros(n, *x.shape[1:])
    index = _as_column(index, x).expand_as(x)
    if how == "sum":
        return out.scatter_add_(0, index, x)
    return out.scatter_reduce_(0, index, x, f"a{how}", include_self=False)


def _as_column(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.dim() - 1))
