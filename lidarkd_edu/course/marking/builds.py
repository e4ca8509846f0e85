"""For each build, a function of the same name that draws a case.

A class gets the weights of the library's module, and must then do the same.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lidarkd_edu import curves, fusion, losses, metrics
from lidarkd_edu.branches.residual import ResidualUNet
from lidarkd_edu.course.marking.cases import Case, Wrong, floats, number
from lidarkd_edu.course.marking.weights import module_case, stirred
from lidarkd_edu.data.calibration import project
from lidarkd_edu.pooling import DGridPool
from lidarkd_edu.serialization import FOUR_CURVES, Patches, cut_patches, patch_attention, tokenize
from lidarkd_edu.sparse.conv import SubmanifoldConv
from lidarkd_edu.sparse.voxels import Voxels

STEEP = "a step with a finite loss and an infinite gradient"


def mean_iou() -> Case:
    K = number(3, 6)  # No point is of the last class.
    scans = [tuple(torch.randint(-1, K - 1, (2, number(4, 9)))) for _ in range(number(1, 4))]
    confusion = torch.stack([metrics.confusion_matrix(t, p, K) for t, p in scans]).sum(0)
    return Case((scans, K), metrics.score(confusion, "01234"[:K], len(scans)).miou)


def hilbert_code() -> Case:
    dims, depth = number(2, 4), [2, 3, 5, 16][number(0, 4)]
    grid = torch.randint(2**depth, (4, dims))
    return Case(
        (grid, depth),
        curves.encode(grid, "hilbert", depth),
        lambda answer, *inputs: answer(*inputs, *curves.hilbert_tables(dims)),
    )


def PatchBlock() -> Case:
    heads, patches = number(1, 4), _patches()
    C = 8 * heads
    sizes = dict.fromkeys(["W_Q", "W_K", "W_V", "W_O"], (C, C)) | {
        "up": (C, 4 * C),
        "down": (4 * C, C),
    }
    fresh = nn.ModuleDict({name: nn.Linear(*size) for name, size in sizes.items()})
    fresh.update({"norm1": nn.LayerNorm(C), "norm2": nn.LayerNorm(C)})
    layers, x = stirred(fresh), torch.randn(len(patches.slot), C)
    Q, K, V = (patches.split(layers[f"W_{n}"](layers["norm1"](x))) for n in "QKV")
    y = x + layers["W_O"](patches.merge(patch_attention(Q, K, V, heads, patches.mask)))
    y = y + nn.Sequential(layers["norm2"], layers["up"], nn.GELU(), layers["down"])(y)
    return module_case((C, heads), fresh, layers, (x, patches), y)


def DynamicPool() -> Case:
    sizes = number(6, 9), number(9, 13), number(1, 4)
    p = torch.rand(150, 3) ** 3 * torch.tensor([6, 6, 1]) * 2 ** sizes[2]
    scan = torch.zeros(len(p), dtype=torch.int64)
    tokens, _, _ = tokenize(p, (p / 0.25).long(), scan, FOUR_CURVES[:1], at_random=False)
    x, pool = torch.randn(len(tokens.z), sizes[0]), stirred(fresh := DGridPool(*sizes))

    def parts(result: Any) -> dict[str, Any]:
        features, coarse, cell = _unpack(result, "features, coarse, cell")
        return {"`cell`": cell, "`coarse.level`": coarse.level, "`features`": features}

    return module_case(sizes, fresh, pool, (x, tokens), pool(x, tokens), parts)


def SparseConv() -> Case:
    kernel = [(3, 3, 3), (1, 3, 3), (3, 1, 3)][number(0, 3)]
    sizes = number(3, 6), number(3, 6), kernel
    voxels = _voxels(number(3, 6)) if number(0, 3) else _voxels(4, places=30)
    x, conv = torch.randn(len(voxels), sizes[0]), stirred(fresh := SubmanifoldConv(*sizes))
    return module_case(sizes, fresh, conv, (x, voxels), conv(x, voxels))


def UNet() -> Case:
    in_width, widths, voxels = number(7, 10), (8, 10, 12, 14)[: number(2, 5)], _voxels(12)
    unet = stirred(fresh := ResidualUNet(in_width, widths, depth=1))
    x = torch.randn(len(voxels), in_width)

    def parts(scales: Any) -> dict[str, Any]:
        if not isinstance(scales, list) or len(scales) != len(widths) - 1:
            raise Wrong("it should return a list, with one entry for each level but the coarsest")
        found = {}
        for level, scale in enumerate(scales):
            features, its_voxels = _unpack(scale, "features, voxels")
            found[f"the grid of level {level}"] = its_voxels.cells
            found[f"level {level}"] = features
        return found

    given = {"out_widths": widths[:-1]}
    return module_case((in_width, widths), fresh, unet, (x, voxels), unet(x, voxels), parts, given)


def pair_points() -> Case:
    height, width = number(4, 6), number(6, 9)
    T = torch.tensor([[0.0, -1, 0, 0.5], [0, 0, -1, -0.5], [1, 0, 0, number(-1, 2)]])
    K = torch.tensor([[2.0, 0, 3, number(1, 3)], [0, 2, 2, 0], [0, 0, 1, 0]])
    # Quarters of a metre are exact in binary, so many points lie exactly on an edge.
    depth = torch.tensor([-2.0, 0, 1, 2, 2, 4])[torch.randint(6, (200, 1))]
    xyz = torch.cat([depth - T[2, 3], torch.randint(-12, 13, (200, 2)) / 4], dim=1)
    projection = K @ torch.cat([T, torch.eye(4)[3:]])
    pixels = project(xyz.numpy(), projection.numpy(), height, width)
    return Case((xyz, T, K, height, width), torch.from_numpy(pixels))


def Fusion() -> Case:
    heads, patches = number(1, 3), _patches()
    block = stirred(fresh := fusion.Fusion(8 * heads, heads))
    inputs = (*torch.randn(2, len(patches.slot), 8 * heads), patches)

    def parts(result: Any) -> dict[str, Any]:
        return dict(zip(("F_{v-s}", "F_{s-v}"), _unpack(result, "F_vs, F_sv"), strict=True))

    return module_case((8 * heads, heads), fresh, block, inputs, block(*inputs), parts)


def total_loss() -> Case:
    def head(name: str, N: int, weight: float, voxels: Tensor | None) -> losses.Head:
        labels = torch.randint(-1, 4, (N,))
        if voxels is not None and not number(0, 3):
            labels[:] = -1
        return losses.Head(name, torch.randn(N, 4).requires_grad_(), labels, weight, voxels)

    student = head("student", 9, 1.0, None)
    teachers = [
        head(name, N, number(1, 4) / 4, torch.randint(9, (N,)))
        for name, N in [("image", 5), ("sequence", 9), ("fused", 9)][number(0, 4) :]
    ]
    w, alpha, T = 1 + 3 * torch.rand(4), number(2, 8) / 10, number(1, 4)

    def observe(answer: Callable[..., Any]) -> dict[str, Any]:
        L, heads = answer(student, teachers, w, alpha, T), [student, *teachers]
        if not (isinstance(L, Tensor) and L.requires_grad):
            raise Wrong("it should return a tensor that has a gradient. Do not call `.item()`")
        gradients = torch.autograd.grad(L.sum(), [h.logits for h in heads], materialize_grads=True)
        names = [f"the gradient of the {h.name} head's logits" for h in heads]
        return {"the loss": L.squeeze()} | dict(zip(names, gradients, strict=True))

    truth = losses.TotalLoss(alpha, T, lovasz_weight=1, class_weights=w)
    return Case((), observe(lambda *_: sum(truth(student, teachers).values())), observe)


class _Toy(nn.Module):
    """Like the system, it has two scales, and behaves otherwise when it is not training."""

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.a, self.b = (nn.Parameter(row.clone()) for row in weights)

    def forward(self, batch: Tensor) -> list[tuple[Tensor, list[Tensor]]]:
        batch = batch if self.training else batch / 2
        return [(self.a * batch, [self.b * batch]), (self.b * batch, [])]


def _toy_loss(student: Tensor, teachers: list[Tensor], steep: bool) -> Tensor:
    loss = torch.cat([student, *teachers]).sum()
    return loss + (loss - loss.detach()).sqrt() if steep else loss  # √0 has an infinite slope.


def train_step() -> Case:
    start, x = floats(2, 3), floats(3) + 0.05
    steps = {
        "a first step": (x, 0.1),
        "a second step, at another rate": (x.flip(0), 0.3),
        "a step with a huge gradient": (100 * x, 0.2),
        "a step with a NaN": (x * torch.nan, 0.1),
        STEEP: (x, 0.1),
        "the step after that": (x, 0.1),
    }
    expected: dict[str, Any] = {}
    weights, share = start, torch.tensor([[0.5], [1.0]])
    for name, (batch, rate) in steps.items():
        gradient = share * batch  # The loss is linear in the weights.
        expected[f"the loss of {name}"] = (gradient * weights).sum().item()
        if gradient.isfinite().all() and name != STEEP:
            weights = weights - rate * gradient * (10 / gradient.norm()).clamp(max=1)
        expected[f"the weight after {name}"] = weights

    def observe(answer: Callable[..., Any]) -> dict[str, Any]:
        model, found = _Toy(start).eval(), {}
        groups: list[dict[str, Any]] = [{"params": []}, {"params": [model.b]}]
        optimizers = [torch.optim.SGD([model.a], 1.0), torch.optim.SGD(groups, 1.0)]
        for name, (batch, rate) in steps.items():
            L = answer(model, batch, partial(_toy_loss, steep=name == STEEP), optimizers, rate)
            if isinstance(L, Tensor):
                raise Wrong("it returns a tensor, which keeps the step's memory. Return a float")
            found[f"the loss of {name}"] = L
            found[f"the weight after {name}"] = torch.stack([model.a, model.b]).detach()
        return found

    return Case((), expected, observe)


def _patches() -> Patches:
    """Of two scans. The first borrows, and the second is often shorter than a patch."""
    counts = [number(7, 12), number(2, 6)]
    order = torch.cat([torch.randperm(counts[0]), counts[0] + torch.randperm(counts[1])])
    return cut_patches(order, counts, size=4)


def _voxels(side: int, places: int = 0) -> Voxels:
    """Of two scans, in a grid so full that a step over an edge would land on a voxel.

    With `places`, they are shared out among so many clusters in a grid of full size.
    """
    shape = (side, side - number(0, 2), side - number(0, 2))
    occupied = (torch.rand(max(places, 2), *shape) < (0.6 if side < 8 else 0.1)).nonzero()
    cluster, cells = occupied[:, 0], occupied[:, 1:]
    if places:
        shape = (480, 360, 32)
        cells = cells + (torch.rand(places, 3) * (torch.tensor(shape) - side)).long()[cluster]
    return Voxels.occupied_by(cells, cluster % 2, shape)[0]


def _unpack(result: Any, names: str) -> tuple[Any, ...]:
    if not isinstance(result, tuple | list) or len(result) != len(names.split()):
        raise Wrong(f"it should give ({names}), and gives a {type(result).__name__}")
    return tuple(result)
