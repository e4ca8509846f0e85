"""Doing without the operators that make Python wait until a GPU has finished all its work.

`unique` and `nonzero` wait to learn the size of their result. A caller who has counted several
sizes together, at the cost of one wait, passes them in here. A CPU has nothing to wait for.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def upload(x: Tensor, device: torch.device) -> Tensor:
    """Copy x from the host to `device`, behind the work that is queued there."""
    return x.to(device, non_blocking=device.type != "mps")  # Apple's might read x when it is gone.


def run_numbers(keys: Tensor) -> Tensor:
    """Number the runs of equal neighbours in keys (N,): [7, 7, 2, 9, 9] -> [0, 0, 1, 2, 2]."""
    return F.pad(keys[1:] != keys[:-1], (1, 0)).cumsum(0)[: len(keys)]


def distinct(keys: Tensor, n: int | None = None) -> tuple[Tensor, Tensor]:
    """Return the n different keys (n,), sorted, and the place of each of `keys` (N,) in them.

    If n is too large, a GPU leaves the last of them unset.
    """
    if keys.is_cpu:
        return _distinct_by_numpy(keys)
    if n is None:
        return keys.unique(return_inverse=True)
    keys, order = keys.sort()
    run = run_numbers(keys)
    return keys.new_empty(n).scatter_(0, run, keys), torch.empty_like(run).scatter_(0, order, run)


def _distinct_by_numpy(keys: Tensor) -> tuple[Tensor, Tensor]:
    """NumPy sorts plain numbers in half the time, so each key carries its place in its low bits."""
    bits = len(keys).bit_length()
    if not bits or np.abs(keys.numpy()).max() >> 63 - bits:
        return keys.unique(return_inverse=True)
    packed = keys.numpy() << bits
    packed |= np.arange(len(keys))
    packed.sort()
    in_order, index = packed >> bits, np.empty_like(packed)
    groups, group = torch.from_numpy(in_order).unique_consecutive(return_inverse=True)
    index[packed & (1 << bits) - 1] = group.numpy()
    return groups, torch.from_numpy(index)


def true_rows(marked: Tensor, n: int) -> Tensor:
    """Return the rows (n,) at which `marked` (N,) is True."""
    if marked.is_cpu:
        return marked.nonzero()[:, 0]
    return torch.searchsorted(marked.cumsum(0), torch.arange(1, n + 1, device=marked.device))
