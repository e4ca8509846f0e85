"""Normalisation and activation for lists of points or voxels, whose length always varies."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class BatchNorm(nn.BatchNorm1d):
    """`BatchNorm1d` on (N, C) that also trains on one row, which has no variance of its own."""

    is_synced = False
    """Whether each forward pass is a message to other processes."""

    def __init__(self, *args: Any, inplace: bool = False, **options: Any) -> None:
        """With `inplace`, inference may overwrite the input, which is still in the CPU's cache."""
        super().__init__(*args, **options)
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        learns, momentum = self.training and x.shape[0] > 1, self.momentum or 0.0
        statistics: tuple[Any, Any] = self.running_mean, self.running_var
        if self.inplace and x.is_cpu and not (learns or torch.is_grad_enabled()):
            scale = self.weight * (statistics[1] + self.eps).rsqrt()
            return torch.addcmul(self.bias - statistics[0] * scale, x, scale, out=x)
        return F.batch_norm(x, *statistics, self.weight, self.bias, learns, momentum, self.eps)


class LayerNorm(nn.LayerNorm):
    """Keeps bfloat16. Autocast would double the memory of its input, and of all sums after it."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.bfloat16 not in (x.dtype, self.weight.dtype):
            return super().forward(x)
        with torch.autocast(x.device.type, enabled=False):  # Its own sums are still in float32.
            x, weight, bias = x.bfloat16(), self.weight.bfloat16(), self.bias.bfloat16()
            return F.layer_norm(x, self.normalized_shape, weight, bias, self.eps)


def gelu() -> nn.GELU:
    """GELU by tanh, within 0.0005 of the exact one, which a CPU compiles anew for each length."""
    return nn.GELU(approximate="tanh")


def norm_and_gelu(width: int) -> nn.Sequential:
    """What follows a change of resolution in the sequence branch."""
    return nn.Sequential(BatchNorm(width, eps=1e-3, momentum=0.01), gelu())
