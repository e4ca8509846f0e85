"""BatchNorm over the batches of all processes, which a failing process cannot hang.

Torch's SyncBatchNorm leaves the others waiting when one process runs out of memory. Here all
messages have one size and each pass has a fixed number of them, so that process can send blanks.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lidarkd_edu.sparse.norm import BatchNorm
from lidarkd_edu.support.distributed import add_up


class NormSynchronizer:
    """Syncs each BatchNorm of `network`, all of which must run once in every forward pass."""

    def __init__(self, network: nn.Module) -> None:
        norms = {name: m for name, m in network.named_modules() if isinstance(m, BatchNorm)}
        width = max(norm.num_features for norm in norms.values())
        device = next(network.parameters()).device
        self.message = torch.zeros(3, width, dtype=torch.float64, device=device)
        self.sent, self.per_pass = 0, 2 * len(norms)  # Forward and backward.
        for name, norm in norms.items():
            parent, _, child = name.rpartition(".")
            network.get_submodule(parent).add_module(child, SyncedBatchNorm(norm, self))

    def sum(self, moments: Tensor) -> Tensor:
        """Add up `moments` (3, C) over the processes."""
        width = moments.shape[1]
        self.message.copy_(F.pad(moments, (0, self.message.shape[1] - width)))
        self._send()
        return self.message[:, :width].clone()

    def finish_pass(self) -> None:
        """Call after each forward and backward pass, whether or not it was completed."""
        while self.sent < self.per_pass:
            self.message.zero_()
            self._send()
        self.sent = 0

    def _send(self) -> None:
        add_up(self.message)
        self.sent += 1


class SyncedBatchNorm(BatchNorm):
    """Takes over the weights and statistics of `norm`."""

    is_synced = True

    def __init__(self, norm: BatchNorm, synchronizer: NormSynchronizer) -> None:
        super().__init__(norm.num_features, norm.eps, norm.momentum, device=norm.weight.device)
        self.load_state_dict(norm.state_dict())
        self.synchronizer = synchronizer

    def forward(self, x: Tensor) -> Tensor:
        """(N, C) -> (N, C)."""
        if not self.training:
            return super().forward(x)
        variance, mean = (m.double() for m in torch.var_mean(x.float(), 0, correction=0))
        moments = len(x) * torch.stack([torch.ones_like(mean), mean, variance + mean**2])
        n, total, squares = _Sum.apply(moments, self.synchronizer)
        mean = total / n
        variance = (squares / n - mean**2).clamp(min=0)
        with torch.no_grad():
            unbiased = variance * n / (n - 1).clamp(min=1)
            for running, new in [(self.running_mean, mean), (self.running_var, unbiased)]:
                assert running is not None
                running.lerp_(new.float(), self.momentum or 0.0)
        scale = self.weight * (variance + self.eps).rsqrt().float()
        return torch.addcmul(self.bias - mean.float() * scale, x, scale).to(x.dtype)


class _Sum(torch.autograd.Function):
    """Every process's loss depends on this one's moments, so their gradients are summed too."""

    @staticmethod
    def forward(ctx: Any, moments: Tensor, synchronizer: NormSynchronizer) -> Tensor:
        ctx.synchronizer = synchronizer
        return synchronizer.sum(moments)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.synchronizer.sum(grad), None
