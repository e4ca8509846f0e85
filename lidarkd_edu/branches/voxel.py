"""The voxel branch: Cylinder3D's U-Net, layer for layer (Zhu et al., 2021)."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lidarkd_edu.sparse.conv import InverseConv, StridedConv, SubmanifoldConv
from lidarkd_edu.sparse.norm import BatchNorm
from lidarkd_edu.sparse.voxels import Triple, Voxels

Scale = tuple[Tensor, Voxels]
"""Features (V, C) at one resolution, and the V voxels that they belong to."""

# Kernel axes are (ρ, φ, z). Upright objects fill the flat kernels A and B, at a third of C's cost.
A, B, C = (1, 3, 3), (3, 1, 3), (3, 3, 3)


class Convs(nn.Module):
    """For each kernel in turn: convolution, LeakyReLU, BatchNorm. The first sets the width."""

    def __init__(self, in_width: int, out_width: int, *kernels: Triple) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            SubmanifoldConv(out_width if i else in_width, out_width, kernel)
            for i, kernel in enumerate(kernels)
        )
        self.norms = nn.ModuleList(BatchNorm(out_width, inplace=True) for _ in kernels)

    def forward(self, x: Tensor, voxels: Voxels) -> Tensor:
        """(V, C_in) -> (V, C_out)."""
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(F.leaky_relu(conv(x, voxels), inplace=True))  # The published order.
        return x


class AsymmetricBlock(nn.Module):
    """The two flat kernels in both orders, added. It has no identity path."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.AB, self.BA = Convs(in_width, out_width, A, B), Convs(in_width, out_width, B, A)

    def forward(self, x: Tensor, voxels: Voxels) -> Tensor:
        """(V, C_in) -> (V, C_out)."""
        return self.AB(x, voxels) + self.BA(x, voxels)


class Down(nn.Module):
    """An asymmetric block, then a strided convolution."""

    def __init__(self, in_width: int, out_width: int, stride: Triple) -> None:
        super().__init__()
        self.block = AsymmetricBlock(in_width, out_width)
        self.strided = StridedConv(out_width, stride)

    def forward(self, x: Tensor, voxels: Voxels) -> tuple[Scale, Scale]:
        """Return the coarser features, and the skip connection."""
        skip = self.block(x, voxels)
        return self.strided(skip, voxels), (skip, voxels)


class Up(nn.Module):
    """Back to the voxels of a `Down` block's skip connection."""

    def __init__(self, in_width: int, out_width: int, stride: Triple) -> None:
        super().__init__()
        self.before = Convs(in_width, out_width, C)
        self.inverse = InverseConv(out_width, stride)
        self.after = Convs(out_width, out_width, A, B, C)

    def forward(self, x: Tensor, coarse: Voxels, skip: Tensor, fine: Voxels) -> Scale:
        """x (V_coarse, C_in) and skip (V_fine, C_out) -> (V_fine, C_out)."""
        return self.after(self.inverse(self.before(x, coarse), fine) + skip, fine), fine


class DDCM(nn.Module):
    """Dimension-decomposition context: a gate on each feature from a line along each axis."""

    def __init__(self, width: int) -> None:
        super().__init__()
        lines = [(3, 1, 1), (1, 3, 1), (1, 1, 3)]
        self.convs = nn.ModuleList(SubmanifoldConv(width, width, line) for line in lines)
        self.norms = nn.ModuleList(BatchNorm(width) for _ in lines)

    def forward(self, x: Tensor, voxels: Voxels) -> Tensor:
        """(V, C) -> (V, C)."""
        layers = zip(self.convs, self.norms, strict=True)
        return x * sum(norm(conv(x, voxels)).sigmoid() for conv, norm in layers)


class Cylinder3D(nn.Module):
    """The published network, for widths (w, 2w, 4w, 8w, 16w)."""

    head_kernel = C

    def __init__(self, in_width: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        # The grid is only 32 cells high, so height is halved just twice.
        strides = [(2, 2, 2 if level < 2 else 1) for level in range(len(widths) - 1)]
        self.context = AsymmetricBlock(in_width, widths[0])
        self.strides = strides
        self.downs = nn.ModuleList(
            Down(fine, coarse, stride)
            for (fine, coarse), stride in zip(pairwise(widths), strides, strict=True)
        )
        self.ups = nn.ModuleList(
            Up(coarse, fine, stride)
            for (fine, coarse), stride in zip(
                pairwise([*widths[1:], widths[-1]]), strides, strict=True
            )
        )
        self.ddcm = DDCM(widths[1])
        self.out_widths = (2 * widths[1], *widths[2:])  # The finest is joined to its gated copy.

    def forward(self, x: Tensor, voxels: Voxels) -> list[Scale]:
        """Voxel features (V, C_in) -> F_v at each scale, finest first."""
        voxels.count_ahead(self.strides)
        x, skips, scales = self.context(x, voxels), [], []
        for down in self.downs:
            (x, voxels), skip = down(x, voxels)
            skips.append(skip)
        for up in reversed(self.ups):
            x, voxels = up(x, voxels, *skips.pop())
            scales.append((x, voxels))
        scales[-1] = torch.cat([self.ddcm(x, voxels), x], dim=1), voxels
        return scales[::-1]
