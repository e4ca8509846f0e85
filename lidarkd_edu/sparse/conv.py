"""The three sparse convolutions. Features are (voxels, channels), one row for each voxel."""

from math import prod

import torch
from torch import Tensor, nn

from lidarkd_edu.sparse import spconv_engine
from lidarkd_edu.sparse.dense import dense
from lidarkd_edu.sparse.products import convolve
from lidarkd_edu.sparse.voxels import Triple, Voxels


def _new_weight(kernel: Triple, in_width: int, out_width: int) -> nn.Parameter:
    """(K, C_in, C_out), with taps in row-major order, drawn as torch draws a dense kernel."""
    bound = (prod(kernel) * in_width) ** -0.5
    return nn.Parameter(torch.empty(prod(kernel), in_width, out_width).uniform_(-bound, bound))


class SubmanifoldConv(nn.Module):
    """A centred convolution that is computed only at occupied voxels, so they never spread."""

    def __init__(
        self, in_width: int, out_width: int, kernel: Triple = (3, 3, 3), bias: bool = False
    ) -> None:
        super().__init__()
        self.kernel = kernel
        self.weight = _new_weight(kernel, in_width, out_width)
        self.bias = nn.Parameter(torch.zeros(out_width)) if bias else None

    def forward(self, x: Tensor, voxels: Voxels) -> Tensor:
        """(V, C_in) -> (V, C_out)."""
        if self.kernel == (1, 1, 1):
            x = dense(x, self.weight[0].T)
        elif spconv_engine.takes(voxels):
            x = spconv_engine.submanifold(x, self.weight, voxels, self.kernel)
        else:
            x = convolve(x, self.weight, voxels.neighbours(self.kernel))
        return x if self.bias is None else x + self.bias


class StridedConv(nn.Module):
    """A 3 x 3 x 3 convolution with padding 1, computed wherever it reads an occupied voxel."""

    def __init__(self, width: int, stride: Triple) -> None:
        super().__init__()
        self.stride = stride
        self.weight = _new_weight((3, 3, 3), width, width)

    def forward(self, x: Tensor, fine: Voxels) -> tuple[Tensor, Voxels]:
        """(V_fine, C) -> (V_coarse, C), and the coarse voxels."""
        coarse, inverse = fine.strided(self.stride)
        if spconv_engine.takes(fine):
            return spconv_engine.strided(x, self.weight, fine, self.stride), coarse
        return convolve(x, self.weight, inverse.transposed), coarse


class InverseConv(nn.Module):
    """The links of a `StridedConv` followed backwards, which restores its input's voxels."""

    def __init__(self, width: int, stride: Triple) -> None:
        super().__init__()
        self.stride = stride
        self.weight = _new_weight((3, 3, 3), width, width)

    def forward(self, x: Tensor, fine: Voxels) -> Tensor:
        """(V_coarse, C) -> (V_fine, C)."""
        if spconv_engine.takes(fine):
            return spconv_engine.inverse(x, self.weight, fine, self.stride)
        return convolve(x, self.weight, fine.strided(self.stride)[1])
