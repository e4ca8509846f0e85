"""Cylindrical voxels, and Cylinder3D's way to describe the points inside each."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lidarkd_edu.batch import Batch
from lidarkd_edu.branches.chunks import sparingly
from lidarkd_edu.config import GridConfig
from lidarkd_edu.sparse.dense import Linear
from lidarkd_edu.sparse.norm import BatchNorm
from lidarkd_edu.sparse.segments import segment_max
from lidarkd_edu.sparse.voxels import Voxels
from lidarkd_edu.sparse.waits import upload


@dataclass(frozen=True)
class Partition:
    """N points shared out among V cylindrical voxels."""

    voxels: Voxels
    index: Tensor
    """(N,): the voxel of each point."""
    c: Tensor
    """(3, N): the ρ, φ and z of each point."""
    lo: Tensor
    step: Tensor
    """(3, 1) each: the grid's corner, and the size of a cell."""

    def centres(self) -> Tensor:
        """(3, V): the ρ, φ and z of the middle of each voxel."""
        return (self.voxels.cells.T + 0.5) * self.step + self.lo


def partition(batch: Batch, grid: GridConfig) -> Partition:
    """Find each point's voxel. Cells widen with range, as the gaps between beams do."""
    x, y, z, _ = batch.points.T.contiguous()
    c = torch.stack([torch.hypot(x, y), torch.atan2(y, x), z])  # ρ, φ and z.
    bounds = torch.tensor([grid.lo, grid.hi, grid.size], dtype=c.dtype)
    lo, hi, size = upload(bounds, c.device)[..., None]
    step = (hi - lo) / (size - 1)  # As in Cylinder3D: the last cell starts at hi.
    cells = ((c.clamp(lo, hi) - lo) / step).long()  # Outer points join the outermost cells.
    voxels, index = Voxels.occupied_by(cells.T, batch.scan, grid.size)
    voxels.n_scans = batch.n_scans
    return Partition(voxels, index, c, lo, step)


class PointNetwork(nn.Module):
    """Cylinder3D's input: an MLP on nine features of each point, then the maximum in each voxel."""

    width = 16

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = [BatchNorm(9)]
        for in_width, out_width in [(9, 64), (64, 128), (128, 256)]:
            norm = BatchNorm(out_width, inplace=True)
            layers += [Linear(in_width, out_width), norm, nn.ReLU(inplace=True)]
        self.mlp = nn.Sequential(*layers, Linear(256, 256))
        self.compress = nn.Sequential(Linear(256, self.width), nn.ReLU())

    def forward(self, points: Tensor, part: Partition) -> Tensor:
        """Points (N, 4) -> voxel features (V, 16)."""
        offset = part.c - part.centres()[:, part.index]
        features = torch.cat([offset.T, part.c.T, points[:, :2], points[:, 3:]], dim=1)
        h = sparingly(self.mlp, features)
        return self.compress(segment_max(h, part.index, len(part.voxels)))
