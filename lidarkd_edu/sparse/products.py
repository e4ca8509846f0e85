"""The arithmetic of a sparse convolution: out[o] = Σ_k x[table[o, k]] · weight[k]."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from lidarkd_edu.sparse.backend import active_backend
from lidarkd_edu.sparse.voxels import Table

CPU_CHUNK, GPU_CHUNK = 2**20, 2**28
"""How many gathered numbers to hold at once. On a CPU they should stay in its cache."""
WIDE = 128
"""From this many input channels, skipping empty neighbours saves a CPU more than it costs."""
ROUND = 256
"""oneDNN compiles code for each new shape, so row counts are rounded up to a multiple of this."""
ONE_DNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()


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
    out.zero_()
    for tap, (inputs, outputs) in zip(weight, table.pairs, strict=True):
        # Rounding the list up costs less than leaving `linear` to round up the features.
        inputs = F.pad(inputs, (0, -len(inputs) % ROUND), value=len(x) - 1)
        for rows, neighbours in gather(x, inputs[:, None]):
            targets = outputs[rows]
            out.index_add_(0, targets, linear(neighbours, tap.T)[: len(targets)].to(out.dtype))


def gather(x: Tensor, index: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield x[index] in chunks: some rows of index (n, K), and their features (rows, K·C)."""
    width = index.shape[1] * x.shape[1]
    step = max((CPU_CHUNK if x.is_cpu else GPU_CHUNK) // width // ROUND, 1) * ROUND
    for start in range(0, len(index), step):
        chunk = index[start : start + step]
        yield slice(start, start + len(chunk)), x.index_select(0, chunk.flatten()).view(-1, width)


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """x (n, C_in) · weight (C_out, C_in)ᵀ."""
    if not x.is_cpu:
        return F.linear(x, weight)
    if ONE_DNN and x.dtype == torch.float32:
        # Torch would call MKL, which leaves half the speed of an AMD processor unused. The same
        # product as a 1 x 1 convolution goes to oneDNN; with a dilation, on one thread too.
        return F.conv2d(_as_image(x), weight[..., None, None], dilation=2)[0, :, 0].T[: len(x)]
    return F.linear(_rounded(x), weight)[: len(x)]


def summed_outer(a: Tensor, b: Tensor) -> Tensor:
    """a (n, A)ᵀ · b (n, B), by the same detour as `linear`."""
    if not a.is_cpu:
        return a.T @ b
    if ONE_DNN and a.dtype == torch.float32:
        shape = a.shape[1], b.shape[1], 1, 1
        return conv2d_weight(_as_image(b), shape, _as_image(a), dilation=2)[..., 0, 0]
    return _rounded(a).T @ _rounded(b)


def _rounded(x: Tensor) -> Tensor:
    spare = -len(x) % ROUND
    return F.pad(x, (0, 0, 0, spare)) if spare else x


def _as_image(x: Tensor) -> Tensor:
    """(n, C) -> (1, C, 1, ≥ n), with the channels still last in memory."""
    return _rounded(x)[None, None].permute(0, 3, 1, 2)


def _with_zero_row(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Append the row that an empty neighbour reads."""
    padded = x.new_empty(len(x) + 1, x.shape[1], dtype=dtype)
    padded[:-1], padded[-1] = x, 0
    return padded


class _Convolution(torch.autograd.Function):
    """Autograd would keep every gathered neighbour, K times the input. This keeps the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, table: Table, dtype: torch.dtype) -> Tensor:
        out = x.new_empty(len(table.rows), weight.shape[2])
        x, weight = _with_zero_row(x, dtype), weight.to(dtype)
        ctx.save_for_backward(x, weight)
        ctx.table = table
        (by_pairs if x.is_cpu and x.shape[1] >= WIDE else by_table)(x, weight, table, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, weight = ctx.saved_tensors
        K, C_in, C_out = weight.shape
        flat = weight.transpose(0, 1).reshape(C_in, K * C_out)
        grad_x = grad.new_empty(len(x) - 1, C_in)
        grad_flat = grad.new_zeros(flat.shape, dtype=torch.promote_types(grad.dtype, torch.float32))
        # Each input collects the gradients of the outputs that read it. One gather serves both.
        for rows, grads in gather(_with_zero_row(grad, x.dtype), ctx.table.transposed.rows):
            grad_x[rows] = linear(grads, flat)
            grad_flat += summed_outer(x[rows], grads)
        return grad_x, grad_flat.view(C_in, K, C_out).transpose(0, 1), None, None
