"""The arithmetic of a sparse convolution: out[o] = Σ_k x[table[o, k]] · weight[k]."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lidarkd_edu.sparse.voxels import Table

CPU_CHUNK, GPU_CHUNK = 2**20, 2**28
"""How many gathered numbers to hold at once. On a CPU they should stay in its cache."""
WIDE = 64
"""From this many input channels, skipping empty neighbours saves a CPU more than it costs."""


def convolve(x: Tensor, weight: Tensor, table: Table) -> Tensor:
    """Convolve x (n_in, C_in) with weight (K, C_in, C_out). Returns (n_out, C_out)."""
    if torch.is_autocast_enabled(x.device.type):
        dtype = torch.get_autocast_dtype(x.device.type)
        x, weight = x.to(dtype), weight.to(dtype)
    return _Convolution.apply(x, weight, table)


def by_table(x: Tensor, weight: Tensor, table: Table) -> Tensor:
    """Lay each voxel's K neighbours side by side, so that one matrix product does the rest."""
    out = x.new_empty(len(table.rows), weight.shape[2])
    for rows, neighbours in _gather(x, table):
        torch.mm(neighbours, weight.flatten(0, 1), out=out[rows])
    return out


def by_pairs(x: Tensor, weight: Tensor, table: Table) -> Tensor:
    """One matrix product for each tap, over only the neighbours that exist."""
    out = x.new_zeros(len(table.rows), weight.shape[2])
    for tap, (inputs, outputs) in zip(weight, table.pairs, strict=True):
        out.index_add_(0, outputs, x.index_select(0, inputs) @ tap)
    return out


def _gather(x: Tensor, table: Table) -> Iterator[tuple[slice, Tensor]]:
    """Yield chunks of output rows, each with its neighbours' features (rows, K·C)."""
    x = F.pad(x, (0, 0, 0, 1))  # An empty neighbour reads this row of zeros.
    width = table.rows.shape[1] * x.shape[1]
    step = max((CPU_CHUNK if x.is_cpu else GPU_CHUNK) // width, 1)
    for start in range(0, len(table.rows), step):
        rows = slice(start, start + step)
        yield rows, x.index_select(0, table.rows[rows].flatten()).view(-1, width)


class _Convolution(torch.autograd.Function):
    """Autograd would keep every gathered neighbour, K times the input. This keeps the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, table: Table) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.table = table
        return (by_pairs if x.is_cpu and x.shape[1] >= WIDE else by_table)(x, weight, table)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        K, C_in, C_out = weight.shape
        flat = weight.transpose(1, 2).reshape(K * C_out, C_in)
        grad_x, grad_flat = torch.empty_like(x), torch.zeros_like(flat)
        # Each input collects the gradients of the outputs that read it. One gather serves both.
        for rows, grads in _gather(grad, ctx.table.transposed):
            torch.mm(grads, flat, out=grad_x[rows])
            grad_flat.addmm_(grads.T, x[rows])
        return grad_x, grad_flat.view(K, C_out, C_in).transpose(1, 2), None
