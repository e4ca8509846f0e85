"""The arithmetic of a sparse convolution: out[o] = Σ_k x[table[o, k]] · weight[k]."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lidarkd_edu.sparse.backend import active_backend
from lidarkd_edu.sparse.dense import linear, linear_into, rounded, rows_at_once, summed_outer
from lidarkd_edu.sparse.tables import BLOCK, Blocks, Table

WIDE, WIDE_ENOUGH = 128, 16
"""From the first number of input channels, skipping empty neighbours saves a CPU more than it
costs. So it does from the second, unless a gradient in float32 needs the whole table anyway."""
NARROW, MOST_PRODUCTS = 96, 2**24
"""Up to so many channels, and so many numbers over all taps, a CPU can hold all products."""

Visit = Callable[[slice, Tensor], None]
"""Is shown some blocks' numbers, and the features (blocks, BLOCK, C) that they have gathered."""


def convolve(x: Tensor, weight: Tensor, table: Table) -> Tensor:
    """Convolve x (n_in, C_in) with weight (K, C_in, C_out). Returns (n_out, C_out)."""
    backend = active_backend()
    if backend.engine == "triton":
        from lidarkd_edu.sparse.triton_kernels import Convolution  # Only CUDA builds bring Triton.

        return Convolution.apply(x, weight, table, backend.dtype)
    dtype = x.dtype if x.dtype == torch.float64 else backend.dtype
    return _Convolution.apply(x, weight, table, dtype)


def by_table(x: Tensor, weight: Tensor, table: Table, out: Tensor) -> None:
    """Lay each voxel's K neighbours side by side, so that one matrix product does the rest."""
    flat = weight.flatten(0, 1).T.contiguous()  # (C_out, K·C_in)
    for rows, neighbours in gather(x, table.rows):  # x[table.rows], a few rows at a time.
        out[rows] = linear(neighbours, flat)


def by_pairs(x: Tensor, weight: Tensor, table: Table, out: Tensor) -> None:
    """One matrix product for each tap, over only the neighbours that exist."""
    if table.centre is None:
        out.zero_()
    else:  # Each voxel reads itself, so there is nothing to gather, or to add to.
        linear_into(out, x[: len(out)], weight[table.centre].T)
    step = rows_at_once(x, sum(weight.shape[1:]))
    for tap, (inputs, outputs) in enumerate(table.pairs):
        if tap != table.centre and len(inputs):
            for reads, writes in zip(inputs.split(step), outputs.split(step), strict=True):
                # Rounding the list up costs less than leaving `linear` to round up the features.
                products = linear(x.index_select(0, rounded(reads)), weight[tap].T)
                out.index_add_(0, writes, products[: len(writes)].to(out.dtype))


def by_taps(x: Tensor, weight: Tensor, table: Table) -> Tensor:
    """Like `by_pairs`, but the products are kept, and summed at once. Returns (n_out, C_out).

    A narrow layer would spend longer on adding each tap's to the output than on making them.
    """
    blocks = table.side_blocks
    products = x.new_empty(len(blocks.taps), BLOCK, weight.shape[2])
    for tap, some in blocks.spans.items():
        neighbours = x.index_select(0, blocks.inputs[some].flatten())
        products[some].flatten(0, 1).copy_(linear(neighbours, weight[tap].T))
    out = _summed(products, blocks)
    if table.centre is not None:
        step = rows_at_once(x, sum(weight.shape[1:]))
        for target, chunk in zip(out.split(step), x.split(step), strict=True):
            target += linear(chunk, weight[table.centre].T)
    return out


def by_blocks(x: Tensor, weight: Tensor, blocks: Blocks, also: Visit | None = None) -> Tensor:
    """Like `by_taps`, with all taps in one stack of products, which is fast only in bfloat16."""
    products = x.new_empty(len(blocks.taps), BLOCK, weight.shape[2])
    for some, neighbours in gather(x, blocks.inputs):
        stack = neighbours.view(len(neighbours), BLOCK, -1)
        torch.bmm(stack, weight.index_select(0, blocks.taps[some]), out=products[some])
        if also:
            also(some, stack)
    return _summed(products, blocks)


def _gradients_by_blocks(
    x: Tensor, grad: Tensor, weight: Tensor, backwards: Blocks
) -> tuple[Tensor, Tensor]:
    """The gradients of x, which ends in a row of zeros, and of the weight, from the outputs'."""
    grad_weight = weight.new_zeros(weight.shape, dtype=torch.float32)

    def add_to_weight(some: slice, grads: Tensor) -> None:  # One gather of `grad` serves both.
        read = x.index_select(0, backwards.outputs[some].flatten()).view(len(grads), BLOCK, -1)
        grad_weight.index_add_(0, backwards.taps[some], (read.mT @ grads).float())

    return by_blocks(grad, weight.mT.contiguous(), backwards, add_to_weight), grad_weight


def _summed(products: Tensor, blocks: Blocks) -> Tensor:
    """Add up each output's products (B, BLOCK, C). Returns (n_out, C)."""
    products[-1, -1] = 0
    return F.embedding_bag(blocks.places, products.flatten(0, 1), mode="sum")


def gather(x: Tensor, index: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield x[index] in chunks: some rows of index (n, K), and their features (rows, K·C)."""
    width = index.shape[1] * x.shape[1]
    step = rows_at_once(x, width)
    for start in range(0, len(index), step):
        chunk = index[start : start + step]
        yield slice(start, start + len(chunk)), x.index_select(0, chunk.flatten()).view(-1, width)


def _with_zero_row(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Append the row that an empty neighbour reads."""
    padded = x.new_empty(len(x) + 1, x.shape[1], dtype=dtype)
    padded[:-1], padded[-1] = x, 0
    return padded


class _Convolution(torch.autograd.Function):
    """Autograd would keep every gathered neighbour, K times the input. This keeps the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, table: Table, dtype: torch.dtype) -> Tensor:
        out_dtype, (K, C_in, C_out) = x.dtype, weight.shape
        half, width = dtype == torch.bfloat16, max(C_in, C_out)
        skips = x.is_cpu and C_in >= (WIDE if ctx.needs_input_grad[0] and not half else WIDE_ENOUGH)
        small = width <= NARROW and table.n_out * K * width <= MOST_PRODUCTS
        ctx.table, ctx.in_blocks = table, skips and small and half
        if skips and not ctx.in_blocks:  # The copy lets a caller go on with `x += conv(x)`.
            x = x.to(dtype, copy=ctx.needs_input_grad[0])
        else:
            x = _with_zero_row(x, dtype)
        ctx.save_for_backward(x, weight := weight.to(dtype))
        if ctx.in_blocks:
            return by_blocks(x, weight, table.blocks).to(out_dtype)
        if skips and small and dtype == torch.float32:
            return by_taps(x, weight, table).to(out_dtype)
        out = x.new_empty(table.n_out, C_out, dtype=out_dtype)
        (by_pairs if skips else by_table)(x, weight, table, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, weight = ctx.saved_tensors
        K, C_in, C_out = weight.shape
        # Each input collects the gradients of the outputs that read it.
        if ctx.in_blocks:
            backwards = ctx.table.blocks_backwards
            return (
                *_gradients_by_blocks(x, grad.to(x.dtype).contiguous(), weight, backwards),
                None,
                None,
            )
        padded, sums = _with_zero_row(grad, x.dtype), torch.promote_types(grad.dtype, torch.float32)
        flat = weight.transpose(0, 1).reshape(C_in, K * C_out)
        grad_x = grad.new_empty(ctx.table.n_in, C_in)
        grad_flat = grad.new_zeros(flat.shape, dtype=sums)
        for rows, grads in gather(padded, ctx.table.transposed.rows):  # One gather serves both.
            grad_x[rows] = linear(grads, flat)
            grad_flat += summed_outer(x[rows], grads)
        return grad_x, grad_flat.view(C_in, K, C_out).transpose(0, 1), None, None
