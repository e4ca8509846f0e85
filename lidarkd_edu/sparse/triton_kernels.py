"""The triton engine: `products.by_table` and its gradients as GPU kernels.

In plain torch the gathered neighbours, K times the input, are written to memory and read back.
Here each tile of them goes straight into the matrix product.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from lidarkd_edu.sparse.voxels import Table

VOXELS = 128
"""Voxels in a tile of the output."""
SUMMED_BYTES = 128
"""A tile's length along the axis that is summed. Longer ones overfill a small card's cache."""
PROGRAMS = 1024
"""The weight gradient is split into about this many programs, to keep a large card busy."""


class Convolution(torch.autograd.Function):
    """x (n_in, C_in) and weight (K, C_in, C_out) -> (n_out, C_out), in `dtype`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, table: Table, dtype: torch.dtype) -> Tensor:
        weight = getattr(weight, "rounded", weight)  # `HalfWeights` casts all of a model's at once.
        x, weight, ctx.table = x.to(dtype).contiguous(), weight.to(dtype), table
        ctx.save_for_backward(x, weight)
        with torch.cuda.device_of(x):  # Triton launches on the current card, not on x's.
            return product(x, weight, table.rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        (x, weight), grad, grad_x = ctx.saved_tensors, grad.contiguous(), None
        if ctx.needs_input_grad[0]:  # Each input collects from the outputs that read it.
            grad_x = product(grad, weight.mT, ctx.table.transposed.rows)
        return grad_x, weight_gradient(x, grad, ctx.table.rows), None, None


def product(x: Tensor, weight: Tensor, rows: Tensor) -> Tensor:
    """Σ_k x[rows[:, k]] · weight[k], for x (n_in, C_in), weight (K, C_in, C_out), rows (n, K)."""
    K, C_in, C_out = weight.shape
    out = x.new_empty(len(rows), C_out)
    IN, OUT = _tile(C_in, SUMMED_BYTES // x.itemsize), _tile(C_out, 128)
    grid = -(-len(rows) // VOXELS), -(-C_out // OUT)
    sizes = len(x), len(rows), K, C_in, C_out, *weight.stride()
    _product[grid](x, weight, rows, out, *sizes, VOXELS, IN, OUT, **_options(VOXELS * OUT))
    return out


def weight_gradient(x: Tensor, grad: Tensor, rows: Tensor) -> Tensor:
    """x[rows[:, k]]ᵀ · grad for each tap k, with grad (n, C_out). Returns (K, C_in, C_out)."""
    (n, K), C_in, C_out = rows.shape, x.shape[1], grad.shape[1]
    out = x.new_zeros(K, C_in, C_out, dtype=torch.float32)
    IN, OUT = _tile(C_in, 128), _tile(C_out, 128)
    tiles = -(-C_in // IN) * -(-C_out // OUT)
    grid = K, tiles, max(min(PROGRAMS // (K * tiles), n // VOXELS), 1)
    sizes = len(x), n, K, C_in, C_out, SUMMED_BYTES // x.itemsize, IN, OUT
    _weight_gradient[grid](x, grad, rows, out, *sizes, **_options(IN * OUT))
    return out


def _tile(width: int, most: int) -> int:
    """Tiles are powers of two. Each size is compiled once, so there are few."""
    return min(max(1 << (width - 1).bit_length(), 32), most)


def _options(sums: int) -> dict[str, Any]:
    """A tile of many sums is shared among more threads, or it would not fit in their registers."""
    # Triton warns unless it is told whether to fuse a multiplication with an addition.
    return {"num_warps": 8 if sums >= 64 * 128 else 4, "enable_fp_fusion": True}


@triton.jit(do_not_specialize=["n_in", "n_out", "K"])
def _product(
    x: tl.tensor, weight: tl.tensor, rows: tl.tensor, out: tl.tensor,
    n_in: tl.tensor, n_out: tl.tensor, K: tl.tensor, C_in: tl.tensor, C_out: tl.tensor,
    step_k: tl.tensor, step_in: tl.tensor, step_out: tl.tensor,
    VOXELS: tl.constexpr, IN: tl.constexpr, OUT: tl.constexpr,
) -> None:  # fmt: skip
    """Each program fills one tile of `out`. Tensors arrive as pointers to their first numbers."""
    o = tl.program_id(0).to(tl.int64) * VOXELS + tl.arange(0, VOXELS)[:, None]
    c_out = tl.program_id(1) * OUT + tl.arange(0, OUT)[None, :]
    total = tl.zeros((VOXELS, OUT), tl.float32)
    parts = tl.cdiv(C_in, IN)
    for step in range(K * parts):
        k, c_in = step // parts, step % parts * IN + tl.arange(0, IN)
        i = tl.load(rows + o * K + k, o < n_out, n_in).to(tl.int64)
        features = tl.load(x + i * C_in + c_in[None, :], (i < n_in) & (c_in[None, :] < C_in), 0.0)
        tap = weight + k * step_k + c_in[:, None] * step_in + c_out * step_out
        weights = tl.load(tap, (c_in[:, None] < C_in) & (c_out < C_out), 0.0)
        total = tl.dot(features, weights, total, input_precision="ieee")
    tl.store(out + o * C_out + c_out, total, (o < n_out) & (c_out < C_out))


@triton.jit(do_not_specialize=["n_in", "n_out", "K"])
def _weight_gradient(
    x: tl.tensor, grad: tl.tensor, rows: tl.tensor, out: tl.tensor,
    n_in: tl.tensor, n_out: tl.tensor, K: tl.tensor, C_in: tl.tensor, C_out: tl.tensor,
    VOXELS: tl.constexpr, IN: tl.constexpr, OUT: tl.constexpr,
) -> None:  # fmt: skip
    """Each program adds the share of some voxels to one tile of one tap's gradient."""
    k, parts = tl.program_id(0), tl.cdiv(C_in, IN)
    c_in = tl.program_id(1) % parts * IN + tl.arange(0, IN)
    c_out = tl.program_id(1) // parts * OUT + tl.arange(0, OUT)[None, :]
    total = tl.zeros((IN, OUT), tl.float32)
    for start in range(tl.program_id(2) * VOXELS, n_out, tl.num_programs(2) * VOXELS):
        o = start + tl.arange(0, VOXELS)[:, None].to(tl.int64)
        i = tl.load(rows + o * K + k, o < n_out, n_in).to(tl.int64)
        features = tl.load(x + i * C_in + c_in[None, :], (i < n_in) & (c_in[None, :] < C_in), 0.0)
        grads = tl.load(grad + o * C_out + c_out, (o < n_out) & (c_out < C_out), 0.0)
        total = tl.dot(tl.trans(features), grads, total, input_precision="ieee")
    inside = (c_in[:, None] < C_in) & (c_out < C_out)
    tl.atomic_add(out + (k * C_in + c_in[:, None]) * C_out + c_out, total, inside, sem="relaxed")
