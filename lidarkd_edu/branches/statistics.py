"""Cell statistics: an input that tells a small student what a deep one must first learn.

Is this voxel on the ground? Is its column thin, or rough, or bright? Simple summaries of the cells
around it answer that from the first step, and none depends on the compass direction.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import floordiv, le

import torch
from torch import Tensor, nn

from lidarkd_edu.branches.cylinders import Partition
from lidarkd_edu.sparse.dense import transposed
from lidarkd_edu.sparse.norm import BatchNorm
from lidarkd_edu.sparse.voxels import Triple, Voxels

TALL = 2**16
CONTEXTS: tuple[Triple, ...] = (
    (2, 2, 2),
    (4, 4, 4),
    (1, 16, 4),
    (1, 1, TALL),
    (4, 4, TALL),
    (16, 16, TALL),
)
"""The cells around a voxel, in voxels along ρ, φ and z: two blocks, an arc and three columns."""


@dataclass(frozen=True)
class Summary:
    """The points in each of M cells. Channels come first, which is the fast way round for a CPU."""

    count: Tensor
    """(M,)."""
    mean: Tensor
    variance: Tensor
    """(4, M) each: of ρ, φ, z and intensity."""
    extent: Tensor
    """(2, M): the largest z, and the largest -z."""

    def pooled(self, index: Tensor, n: int) -> "Summary":
        """Merge the cells into n larger ones. `index` (M,) says which each belongs to."""

        def total(x: Tensor) -> Tensor:
            return x.new_zeros(len(x), n).scatter_add_(1, index.expand_as(x), x)

        count = total(self.count[None])[0]
        mean = total(self.mean * self.count) / count
        # The law of total variance: the spread inside the parts, plus the spread between them.
        spread = (self.mean - _at(mean, index)).square_().add_(self.variance)
        extent = mean.new_full((2, n), -torch.inf)
        extent.scatter_reduce_(1, index.expand(2, -1), self.extent, "amax")
        return Summary(count, mean, total(spread.mul_(self.count)) / count, extent)

    def describe(self) -> Tensor:
        """(6, M): log count, log spreads in metres along ρ, φ and z, intensity, and its spread."""
        radial, angular, vertical, intensity = self.variance
        # 1e-4 is (1 cm)², about the sensor's noise. It keeps the logarithm of a lone point finite.
        spreads = torch.stack([radial, angular * self.mean[0].square(), vertical]).add_(1e-4).log_()
        return torch.cat([self.count.log()[None], spreads, self.mean[3:], intensity.sqrt()[None]])


class CellStatistics(nn.Module):
    """Describe each voxel by its own points and by those of the cells around it."""

    width = 12 + 9 * len(CONTEXTS)

    def __init__(self, sensor_height: float) -> None:
        super().__init__()
        self.sensor_height = sensor_height
        self.norm = BatchNorm(self.width, inplace=True)

    def forward(self, points: Tensor, part: Partition) -> Tensor:
        """Points (N, 4) -> voxel features (V, 66)."""
        values = torch.cat([part.c, points.T[3:]])
        extent = torch.stack([values[2], -values[2]])
        each_point = Summary(torch.ones_like(values[0]), values, values.new_zeros(()), extent)
        own = each_point.pooled(part.index, len(part.voxels))
        rho, _, z, _ = own.mean
        offset = ((own.mean[:3] - part.centres()) / part.step).clamp_(-1, 1)
        near_ground = (4 * (z + self.sensor_height)).tanh()  # Magnifies the height of a kerb.
        place = torch.stack([rho.log1p(), z.clamp(-10, 10), near_ground])
        features = [own.describe(), offset, place]
        for around, index in _contexts(own, part.voxels):
            top, minus_bottom = _at(around.extent, index)
            # Logarithms make a kerb's few centimetres count as much as a tree's few metres.
            gaps = torch.stack([top - z, z + minus_bottom]).clamp_(min=0).add_(0.02).log_()
            # Height over the cell's mean, in steps of 5 cm, is squashed to ±1 for the same reason.
            rise = (z - around.mean[2].index_select(0, index)).mul_(20)
            features += [_at(around.describe(), index), gaps, (rise / (1 + rise.abs()))[None]]
        return self.norm(transposed(torch.cat(features)))


def _contexts(own: Summary, voxels: Voxels) -> Iterator[tuple[Summary, Tensor]]:
    """Yield the summary of each of the CONTEXTS, and each voxel's cell in it (V,)."""
    known: list[tuple[Triple, Voxels, Summary, Tensor | None]] = [((1, 1, 1), voxels, own, None)]
    for stride in CONTEXTS:
        # Merging the latest cells that nest in these costs a fraction of merging all voxels.
        size, fine, summary, index = next(k for k in known if all(map(le, k[0], stride)))
        i, j, k = map(floordiv, stride, size)
        cells, parent = fine.pooled((i, j, k))
        index = parent if index is None else parent.index_select(0, index)
        known.insert(0, (stride, cells, summary.pooled(parent, len(cells)), index))
        yield known[0][2], index


def _at(x: Tensor, index: Tensor) -> Tensor:
    """x[:, index], for x (C, M)."""
    return x.gather(1, index.expand(len(x), -1))
