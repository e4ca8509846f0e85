"""A shallow Cylinder3D with identity paths, which learns far more in its first minutes."""

from itertools import pairwise

from torch import Tensor, nn

from lidarkd_edu.branches.voxel import A, B, Scale
from lidarkd_edu.sparse.conv import SubmanifoldConv
from lidarkd_edu.sparse.dense import Linear
from lidarkd_edu.sparse.norm import BatchNorm
from lidarkd_edu.sparse.segments import segment_mean
from lidarkd_edu.sparse.voxels import Voxels


class ResidualBlocks(nn.Module):
    """x + ReLU(BatchNorm(conv(x))) with the flat kernel A and then with B, `depth` times over."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(SubmanifoldConv(width, width, k) for k in [A, B] * depth)
        self.norms = nn.ModuleList(BatchNorm(width, inplace=True) for _ in self.convs)

    def forward(self, x: Tensor, voxels: Voxels) -> Tensor:
        """(V, C) -> (V, C)."""
        for conv, norm in zip(self.convs, self.norms, strict=True):
            change = norm(conv(x, voxels)).relu_()
            x = x + change if change.requires_grad else change.add_(x)  # ReLU's gradient reads it.
        return x


def project(in_width: int, out_width: int) -> nn.Sequential:
    """Change the width of each voxel's features."""
    return nn.Sequential(
        Linear(in_width, out_width, bias=False),
        BatchNorm(out_width, inplace=True),
        nn.ReLU(inplace=True),
    )


class ResidualUNet(nn.Module):
    """Goes down by averaging blocks of 2 x 2 x 2 voxels, and up by copying back to them."""

    head_kernel = (1, 1, 1)

    def __init__(self, in_width: int, widths: tuple[int, ...], depth: int) -> None:
        super().__init__()
        self.widen = nn.ModuleList(project(a, b) for a, b in pairwise([in_width, *widths]))
        self.narrow = nn.ModuleList(project(b, a) for a, b in pairwise(widths))
        self.downs = nn.ModuleList(ResidualBlocks(width, depth) for width in widths)
        self.ups = nn.ModuleList(ResidualBlocks(width, depth) for width in widths[:-1])
        self.out_widths = widths[:-1]  # As in Cylinder3D, only the way up is tapped.

    def forward(self, x: Tensor, voxels: Voxels) -> list[Scale]:
        """Voxel features (V, C_in) -> F_v at each scale, finest first."""
        x, skips, scales = self.downs[0](self.widen[0](x), voxels), [], []
        for level in range(1, len(self.downs)):
            coarse, parent = voxels.pooled((2, 2, 2))
            skips.append((x, voxels, parent))
            x, voxels = self.widen[level](segment_mean(x, parent, len(coarse))), coarse
            x = self.downs[level](x, voxels)
        for level in reversed(range(len(self.ups))):
            skip, voxels, parent = skips.pop()
            x = self.ups[level](self.narrow[level](x).index_select(0, parent).add_(skip), voxels)
            scales.append((x, voxels))
        return scales[::-1]
