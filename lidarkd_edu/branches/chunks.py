"""Running wide layers on many points without leaving a CPU's cache."""

import torch
from torch import Tensor, nn

ROWS = 2048


def in_chunks(layers: nn.Module, x: Tensor) -> Tensor:
    """Return `layers(x)` for x (N, C), where in evaluation the layers treat each row alone."""
    if layers.training or not x.is_cpu:
        return layers(x)
    return torch.cat([layers(chunk) for chunk in x.split(ROWS)])
