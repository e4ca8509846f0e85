"""The peer: Cylinder3D on spconv's own layers, run by the steps of the published pipeline.

It borrows a student's weights, so a test can show that both do the same work. The published
loader also builds dense arrays of voxel centres and labels, which we spare it.
"""

from typing import Any

import numpy as np
import spconv.pytorch as spconv
import torch
import torch.nn.functional as F

from lidarkd_edu.batch import Batch
from lidarkd_edu.branches.cylinders import partition
from lidarkd_edu.losses import lovasz
from lidarkd_edu.model import majority
from lidarkd_edu.student import Student

try:
    from torch_scatter import scatter_max
except ImportError:  # Torch's own is faster, so this only helps the peer.

    def scatter_max(x: Any, index: Any, dim: int) -> Any:
        out = x.new_zeros(int(index.max()) + 1, x.shape[1])
        return [
            out.scatter_reduce_(dim, index[:, None].expand_as(x), x, "amax", include_self=False)
        ]


LAYERS: dict[Any, Any] = {}


def native(conv: Any, kind: Any, key: str) -> Any:
    """The spconv layer that holds the weights of our `conv`."""
    if conv in LAYERS:
        return LAYERS[conv]
    _, in_width, out_width = conv.weight.shape
    kernel = getattr(conv, "kernel", 3)
    options = {"stride": conv.stride, "padding": 1} if kind is spconv.SparseConv3d else {}
    layer = kind(in_width, out_width, kernel, bias=False, indice_key=key, **options)
    layer.weight.data = conv.weight.data.permute(2, 0, 1).reshape(layer.weight.shape).contiguous()
    return LAYERS.setdefault(conv, layer.train(conv.training))


def submanifold(conv: Any, x: Any) -> Any:
    return native(conv, spconv.SubMConv3d, f"{x.spatial_shape} {conv.kernel}")(x)


def chain(convs: Any, x: Any) -> Any:
    for conv, norm in zip(convs.convs, convs.norms, strict=True):
        x = submanifold(conv, x)
        x = x.replace_feature(norm(F.leaky_relu(x.features)))
    return x


def asymmetric(block: Any, x: Any) -> Any:
    first = chain(block.AB, x)
    second = chain(block.BA, first.replace_feature(x.features))  # Shares the first's tables.
    return second.replace_feature(first.features + second.features)


class PublishedPipeline:
    """Points (N, 4) in, class indices (N,) out."""

    def __init__(self, student: Student) -> None:
        self.student = student.eval()

    @torch.no_grad()
    def __call__(self, points: np.ndarray) -> np.ndarray:
        features, cells = self.describe(points)
        logits = self.dense_logits(features, F.pad(cells, (1, 0)), n_scans=1)
        return logits.argmax(1)[0].cpu().numpy()[tuple(cells.numpy().T)]

    def describe(self, points: np.ndarray) -> tuple[Any, Any]:
        """The loader's work: each point's nine features (N, 9), and its cell (N, 3)."""
        grid = self.student.blueprint.student.grid
        x, y, z, _ = points.T
        polar = np.stack([np.sqrt(x**2 + y**2), np.arctan2(y, x), z], axis=1)
        lo, hi = np.array(grid.lo), np.array(grid.hi)
        step = (hi - lo) / (np.array(grid.size) - 1)
        cells = np.floor((polar.clip(lo, hi) - lo) / step).astype(int)
        columns = [polar - ((cells + 0.5) * step + lo), polar, points[:, :2], points[:, 3:]]
        return torch.from_numpy(np.concatenate(columns, axis=1)).float(), torch.from_numpy(cells)

    def dense_logits(self, features: Any, places: Any, n_scans: int) -> Any:
        """From features (N, 9) and each point's scan and cell (N, 4), to (scans, K, *grid)."""
        describe, device = self.student.describe, self.student.head.weight.device
        shuffle = torch.randperm(len(features), device=device)
        sites, inverse = places.to(device)[shuffle].unique(return_inverse=True, dim=0)
        pooled = scatter_max(describe.mlp(features.to(device)[shuffle]), inverse, dim=0)[0]
        size = self.student.blueprint.student.grid.size
        voxels = spconv.SparseConvTensor(describe.compress(pooled), sites.int(), size, n_scans)
        return self.network(voxels).dense()

    def network(self, x: Any) -> Any:
        unet, head, skips = self.student.unet, self.student.head, []
        x = asymmetric(unet.context, x)
        for level, down in enumerate(unet.downs):
            skips.append(asymmetric(down.block, x))
            x = native(down.strided, spconv.SparseConv3d, f"down {level}")(skips[-1])
        for level, up in reversed(list(enumerate(unet.ups))):
            x = native(up.inverse, spconv.SparseInverseConv3d, f"down {level}")(chain(up.before, x))
            x = chain(up.after, x.replace_feature(x.features + skips[level].features))
        lines = zip(unet.ddcm.convs, unet.ddcm.norms, strict=True)
        gate = sum(norm(submanifold(conv, x).features).sigmoid() for conv, norm in lines)
        x = submanifold(head, x.replace_feature(torch.cat([gate * x.features, x.features], dim=1)))
        return x.replace_feature(x.features + head.bias)


class PublishedTraining(PublishedPipeline):
    """Cross-entropy and Lovász on the dense output, and Adam, in float32.

    The published loader does its share in workers, so here that is done on the device.
    """

    def __init__(self, student: Student) -> None:
        self.student, self.optimizer = student.train(), None

    def loss(self, batch: Batch) -> Any:
        part = partition(batch, self.student.blueprint.student.grid)
        offset = part.c - part.centres()[:, part.index]
        features = torch.cat([offset.T, part.c.T, batch.points[:, :2], batch.points[:, 3:]], dim=1)
        sites = torch.cat([part.voxels.scan[:, None], part.voxels.cells], dim=1)
        logits = self.dense_logits(features, sites[part.index], batch.n_scans)
        labels = torch.full_like(logits[:, 0], -1, dtype=torch.int64)
        labels[tuple(sites.T)] = majority(batch.labels, part.index, len(sites), logits.shape[1])
        known = labels >= 0
        on_known = lovasz(logits.movedim(1, -1)[known], labels[known])
        return F.cross_entropy(logits, labels, ignore_index=-1) + on_known

    def step(self, batches: list[Batch]) -> float:
        loss = self.loss(*batches)
        if not self.optimizer:  # The spconv layers exist only now.
            weights = [layer.weight for layer in LAYERS.values()]
            self.optimizer = torch.optim.Adam([*self.student.parameters(), *weights])
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()
