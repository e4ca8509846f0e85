"""Running wide layers on many points: within a CPU's cache, and within a GPU's memory."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lidarkd_edu.sparse.norm import BatchNorm

ROWS = 2048
SMALL = 2**20
"""With fewer numbers in the input, running layers again costs a GPU more than it saves."""


def in_chunks(layers: nn.Module, x: Tensor) -> Tensor:
    """Return `layers(x)` for x (N, C), where in evaluation the layers treat each row alone."""
    if layers.training or not x.is_cpu:
        return layers(x)
    return torch.cat([layers(chunk) for chunk in x.split(ROWS)])


def sparingly(layers: nn.Module, x: Tensor) -> Tensor:
    """Like `in_chunks`. A GPU keeps only x for the backward pass, and then runs the layers again.

    So they must draw no random numbers.
    """
    norms = [layer for layer in layers.modules() if isinstance(layer, BatchNorm)]
    worth_it = not x.is_cpu and torch.is_grad_enabled() and x.numel() >= SMALL
    if not worth_it or any(norm.is_synced for norm in norms):
        return in_chunks(layers, x)
    options: dict[str, Any] = {"use_reentrant": False, "preserve_rng_state": False}
    return checkpoint(
        layers, x, context_fn=lambda: (nullcontext(), _not_learning(norms)), **options
    )


@contextmanager
def _not_learning(norms: list[BatchNorm]) -> Iterator[None]:
    """The running statistics have already seen this batch."""
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 0.0
    try:
        yield
    finally:
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
