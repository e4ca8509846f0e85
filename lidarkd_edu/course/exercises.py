"""For each exercise, a function of the same name that draws (inputs, the right answer)."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lidarkd_edu import curves, losses, metrics
from lidarkd_edu.config import TrainConfig
from lidarkd_edu.data.calibration import project
from lidarkd_edu.data.simulator.sensors import LIDAR_TO_CAMERA
from lidarkd_edu.model import majority
from lidarkd_edu.serialization import cut_patches, patch_attention
from lidarkd_edu.sparse.segments import segment_mean, segment_softmax
from lidarkd_edu.sparse.voxels import Voxels

Case = tuple[tuple[Any, ...], Any]
EXERCISES: dict[str, Callable[[], Case]] = {}


def exercise(draw: Callable[[], Case]) -> Callable[[], Case]:
    EXERCISES[draw.__name__] = draw
    return draw


def _number(low: int, high: int) -> int:
    return int(torch.randint(low, high, ()))


def _floats(*shape: int) -> Tensor:
    """Numbers with one decimal, which are easy to follow by hand."""
    return torch.randint(-20, 21, shape) / 10


def _cells() -> Tensor:
    return torch.cat([torch.arange(3), torch.randint(3, (4,))])[torch.randperm(7)]


@exercise
def instance_number() -> Case:
    raw_id, instance = _number(1, 260), _number(1, 999)
    return (instance * 65536 + raw_id,), instance


@exercise
def class_iou() -> Case:
    truth, prediction, c = torch.randint(-1, 3, (10,)), torch.randint(3, (10,)), _number(0, 3)
    scores = metrics.score(metrics.confusion_matrix(truth, prediction, 3), "012", scans=1)
    return (truth, prediction, c), scores.iou[str(c)]


@exercise
def z_decode() -> Case:
    cell = torch.randint(8, (1, 2))
    return (int(curves.encode(cell, "z", 3)), 3), cell[0].tolist()


@exercise
def longest_jump() -> Case:
    path = _floats(5, 2)
    return (path,), torch.cdist(path, path).diagonal(1).max()


@exercise
def inverse_of() -> Case:
    order = torch.randperm(6)
    return (order,), cut_patches(order, [6], 6).slot


@exercise
def patch_starts() -> Case:
    K = _number(2, 6)
    n = _number(K, 4 * K)
    return (n, K), cut_patches(torch.arange(n), [n], K).index[:, 0].tolist()


@exercise
def cell_mean() -> Case:
    x, cell = _floats(7), _cells()
    return (x, cell, 3), segment_mean(x, cell, 3)


@exercise
def cell_softmax() -> Case:
    cell = _cells()
    score = _floats(7) + 200 * cell
    return (score, cell, 3), segment_softmax(score, cell, 3)


@exercise
def cylinder_coordinates() -> Case:
    xyz = _floats(3, 3)
    xy = torch.complex(xyz[:, 0], xyz[:, 1])
    return (xyz,), torch.stack([xy.abs(), xy.angle(), xyz[:, 2]], dim=1)


@exercise
def strided_outputs() -> Case:
    occupied = torch.randperm(10)[:3].sort().values
    cells = F.pad(occupied[:, None], (0, 2))
    voxels, _ = Voxels.occupied_by(cells, torch.zeros_like(occupied), (10, 1, 1))
    return (occupied.tolist(), 10), voxels.strided((2, 2, 2))[0].cells[:, 0].tolist()


@exercise
def count_weights() -> Case:
    kernels = [[(1, 3, 3), (3, 1, 3), (3, 3, 3)][_number(0, 3)] for _ in range(_number(1, 4))]
    c_in, c_out = _number(1, 9), _number(1, 9)
    convs = [torch.nn.Conv3d(c_out if i else c_in, c_out, k) for i, k in enumerate(kernels)]
    return (c_in, c_out, kernels), sum(conv.weight.numel() for conv in convs)


@exercise
def voxel_labels() -> Case:
    labels, voxel = torch.randint(3, (7,)), _cells()
    return (labels, voxel, 3, 3), majority(labels, voxel, 3, 3)


@exercise
def in_view() -> Case:
    abc = _floats(8, 3) * torch.tensor([4.0, 2, 1]) + torch.tensor([0.01, 0.01, 0])
    return (abc, 3, 6), torch.from_numpy(
        project(abc.numpy(), torch.eye(3, 4).numpy(), 3, 6)[:, 0] >= 0
    )


@exercise
def mirror_pixels() -> Case:
    image = torch.arange(12).view(3, 4)
    pixels = torch.stack([torch.randint(3, (4,)), torch.randint(4, (4,))], dim=1)
    moved = [(image.flip(1) == image[row, column]).nonzero()[0] for row, column in pixels]
    pixels[0] = moved[0][:] = -1
    return (pixels, 4), torch.stack(moved)


@exercise
def attention() -> Case:
    Q, K, V = _floats(2, 4), _floats(3, 4), _floats(3, 4)
    return (Q, K, V), patch_attention(Q[None], K[None], V[None], heads=1, mask=None)[0]


@exercise
def fill_unpaired() -> Case:
    paired = torch.randperm(5) < 2
    F_rv = _floats(2, 2)
    return (F_rv, paired), torch.eye(5)[:, paired] @ F_rv


@exercise
def soft_kl() -> Case:
    student, teacher, T = _floats(2, 3), _floats(2, 3), _number(1, 5)
    return (student, teacher, T), T**2 * losses.forward_kl(student / T, teacher / T)


@exercise
def kl_gradient() -> Case:
    student, teacher = _floats(1, 4).requires_grad_(), _floats(1, 4)
    (gradient,) = torch.autograd.grad(losses.forward_kl(student, teacher), student)
    return (student.detach()[0], teacher[0]), gradient[0]


@exercise
def snake_curve() -> Case:
    layer = torch.arange(16).view(4, 4)
    layer[1::2] = layer[1::2].flip(1)
    grid = torch.randint(4, (4, 3))
    return (grid, 2), layer[grid[:, 0], grid[:, 1]] * 4 + grid[:, 2]


@exercise
def deployed_share() -> Case:
    student, teacher = (torch.nn.Linear(_number(1, 9), _number(1, 9)) for _ in range(2))
    kept, dropped = (m.out_features * (m.in_features + 1) for m in (student, teacher))
    return (torch.nn.ModuleDict({"student": student, "teacher": teacher}),), kept / (kept + dropped)


@exercise
def steps_needed() -> Case:
    scans, batch_size, gpus = _number(50, 99), _number(1, 4), _number(2, 5)
    config = TrainConfig(epochs=3, batch_size=batch_size)
    return (3, scans, batch_size, gpus), config.total_steps(scans, gpus)


@exercise
def vote() -> Case:
    logits = 3 * _floats(3, 4, 3) + torch.rand(3, 4, 3).round(decimals=2) / 10
    return (logits,), logits.log_softmax(2).logsumexp(0).argmax(1)


@exercise
def gap_in_errors() -> Case:
    a, b = 30 + _floats(3), 30 + _floats(3)
    a[0] += 5  # So that there is always some spread.
    (var_a, mean_a), (var_b, mean_b) = torch.var_mean(a), torch.var_mean(b)
    return (a, b), (mean_a - mean_b) * (3 / (var_a + var_b)) ** 0.5


@exercise
def lucky_gain() -> Case:
    scores = 30 + _floats(5)
    return (scores,), (scores[:, None] - scores).max()


@exercise
def camera_to_lidar() -> Case:
    xyz = _floats(3, 3)
    return (xyz @ torch.from_numpy(LIDAR_TO_CAMERA).float().T,), xyz


@exercise
def merge_classes() -> Case:
    raw = torch.tensor([40, 48, 10, 252, 50, 0])[torch.randperm(6)]
    merged = [{40: 1, 48: 1, 10: 2, 252: 2}.get(i, 0) for i in raw.tolist()]
    return (raw + (torch.randint(3, (6,)) << 16), [[40, 48], [10, 252]]), torch.tensor(merged)
