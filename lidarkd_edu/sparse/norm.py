"""Normalisation and activation for lists of points or voxels, whose length always varies."""

import torch.nn.functional as F
from torch import Tensor, nn


class BatchNorm(nn.BatchNorm1d):
    """`BatchNorm1d` on (N, C) that also trains on one row, which has no variance of its own."""

    def forward(self, x: Tensor) -> Tensor:
        learns, momentum = self.training and x.shape[0] > 1, self.momentum or 0.0
        statistics = self.running_mean, self.running_var
        return F.batch_norm(x, *statistics, self.weight, self.bias, learns, momentum, self.eps)


def gelu() -> nn.GELU:
    """GELU by tanh, within 0.0005 of the exact one, which a CPU compiles anew for each length."""
    return nn.GELU(approximate="tanh")


def norm_and_gelu(width: int) -> nn.Sequential:
    """What follows a change of resolution in the sequence branch."""
    return nn.Sequential(BatchNorm(width, eps=1e-3, momentum=0.01), gelu())
