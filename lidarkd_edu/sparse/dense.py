"""Matrix products of lists whose length always varies, by the way that is fastest on a CPU.

In float32 torch calls MKL, which leaves half the speed of an AMD processor unused. oneDNN does
not, but it compiles code for each new shape. So lists are cut and filled up to a few lengths.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

ONE_DNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
CPU_CHUNK, GPU_CHUNK = 2**20, 2**27
"""How many numbers to work on at once. On a CPU they should stay in its cache."""


class Linear(nn.Linear):
    """`nn.Linear` for x (N, C_in)."""

    def forward(self, x: Tensor) -> Tensor:
        return dense(x, self.weight, self.bias)


def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` for x (N, C_in) and weight (C_out, C_in)."""
    # With the gradients' many more shapes, oneDNN gains nothing.
    if _for_one_dnn(x) and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")):
        return linear_into(x.new_empty(len(x), len(weight)), x, weight, bias)
    return F.linear(x, weight, bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The same for one chunk, with no gradient."""
    if _for_one_dnn(x):
        return torch.ops.mkldnn._linear_pointwise(rounded(x), weight, bias, "none", [], "")[
            : len(x)
        ]
    return F.linear(rounded(x), weight, bias)[: len(x)] if x.is_cpu else F.linear(x, weight, bias)


def linear_into(out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Fill out (N, C_out) with `linear`, chunk by chunk, and return it."""
    step = rows_at_once(x, sum(weight.shape))
    for target, chunk in zip(out.split(step), x.split(step), strict=True):
        target.copy_(linear(chunk, weight, bias))
    return out


def summed_outer(a: Tensor, b: Tensor) -> Tensor:
    """a (n, A)ᵀ · b (n, B), for one chunk."""
    if _for_one_dnn(a):
        # The gradient of a 1 x 1 convolution goes to oneDNN; with a dilation, on one thread too.
        shape = a.shape[1], b.shape[1], 1, 1
        return conv2d_weight(_as_image(b), shape, _as_image(a), dilation=2)[..., 0, 0]
    return rounded(a).T @ rounded(b) if a.is_cpu else a.T @ b


def transposed(x: Tensor) -> Tensor:
    """`x.T.contiguous()`, for which torch has a special case that is slower than its usual copy."""
    return x[None].mT.clone(memory_format=torch.contiguous_format)[0]


def rows_at_once(x: Tensor, width: int) -> int:
    """How many rows of this width make a chunk on x's device: a power of two."""
    most = (CPU_CHUNK if x.is_cpu else GPU_CHUNK) // width
    return 1 << max(most, 1).bit_length() - 1


def rounded(x: Tensor) -> Tensor:
    """Append rows of zeros to x (n, ...), up to a `round_length`."""
    spare = round_length(x.shape[0]) - x.shape[0]
    return torch.cat([x, x.new_zeros(spare, *x.shape[1:])]) if spare else x


def round_length(n: int) -> int:
    """Round up to one of four lengths between two powers of two, and to a multiple of 64."""
    return n + -n % (1 << max(n.bit_length() - 3, 6))


def _for_one_dnn(x: Tensor) -> bool:
    return ONE_DNN and x.is_cpu and x.dtype == torch.float32 and x.dim() == 2 and len(x) > 0


def _as_image(x: Tensor) -> Tensor:
    """(n, C) -> (1, C, 1, ≥ n), with the channels still last in memory."""
    return rounded(x)[None, None].permute(0, 3, 1, 2)
