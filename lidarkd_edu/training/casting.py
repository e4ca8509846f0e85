"""Mixed precision in fewer operators. Autocast copies each weight, and each gradient, by itself."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.sparse.conv import InverseConv, StridedConv, SubmanifoldConv
from lidarkd_edu.sparse.norm import LayerNorm

SPARSE = SubmanifoldConv | StridedConv | InverseConv


class HalfWeights:
    """The weights of a model's layers that mixed bfloat16 reads only in that precision."""

    def __init__(self, model: nn.Module, backend: Backend) -> None:
        mixed = backend.autocast and backend.dtype == torch.bfloat16
        self.weights = {
            (layer, name): weight
            for layer in model.modules()
            for name, weight in layer.named_parameters(recurse=False)
            if mixed and weight.requires_grad and _reads_half(layer, name)
        }
        self.kernels = {
            layer.weight
            for layer in model.modules()
            if mixed and backend.engine == "triton" and isinstance(layer, SPARSE)
        }
        """The triton engine reads these in bfloat16 too, but finds their gradients in float32."""

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Inside the block, the layers read copies. Gradients still reach the weights."""
        copies = _CastTogether.apply(*self.weights.values()) if self.weights else ()
        for (layer, name), copy in zip(self.weights, copies, strict=True):
            vars(layer)[name] = copy  # This hides the parameter, which stays registered.
        with torch.no_grad():
            rounded = _copies(self.kernels, torch.bfloat16)
        for kernel, copy in zip(self.kernels, rounded, strict=True):
            vars(kernel)["rounded"] = copy
        try:
            yield
        finally:
            for layer, name in self.weights:
                del vars(layer)[name]
            for kernel in self.kernels:
                del vars(kernel)["rounded"]


def _reads_half(layer: nn.Module, name: str) -> bool:
    if isinstance(layer, SubmanifoldConv):
        return name == "bias"
    return isinstance(layer, nn.Linear | nn.Conv2d | LayerNorm)


class _CastTogether(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)  # A branch that is skipped gets no gradient, and no decay.
        return tuple(_copies(weights, torch.bfloat16))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        found = iter(_copies([grad for grad in grads if grad is not None], torch.float32))
        return tuple(None if grad is None else next(found) for grad in grads)


def _copies(tensors: Collection[Tensor], dtype: torch.dtype) -> list[Tensor]:
    copies = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
    if copies:
        torch._foreach_copy_(copies, list(tensors))
    return copies
