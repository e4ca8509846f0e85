"""For each warm-up, a function of the same name that draws a case."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lidarkd_edu import curves, losses, metrics
from lidarkd_edu.config import TrainConfig
from lidarkd_edu.course.marking.cases import Case, floats, number
from lidarkd_edu.data.calibration import project
from lidarkd_edu.data.simulator.sensors import LIDAR_TO_CAMERA
from lidarkd_edu.serialization import cut_patches, patch_attention
from lidarkd_edu.sparse.segments import majority, segment_mean, segment_softmax
from lidarkd_edu.sparse.voxels import Voxels


def _cells(n_cells: int) -> Tensor:
    """The cell (7,) of each row, in no order, and with none empty."""
    return torch.cat([torch.arange(n_cells), torch.randint(n_cells, (7,))])[:7][torch.randperm(7)]


def instance_number() -> Case:
    raw_id, instance = number(1, 2 ** number(4, 17)), number(0, 2 ** number(2, 17))
    return Case((instance * 65536 + raw_id,), instance)


def class_iou() -> Case:
    truth, prediction = torch.randint(-1, 3, (2, 10))
    c = number(0, 4)  # No point is of class 3.
    scores = metrics.score(metrics.confusion_matrix(truth, prediction, 4), "0123", scans=1)
    return Case((truth, prediction, c), scores.iou[str(c)])


def z_decode() -> Case:
    depth = number(1, 9)
    cell = torch.randint(2**depth, (1, 2))
    return Case((int(curves.encode(cell, "z", depth)), depth), cell[0].tolist())


def longest_jump() -> Case:
    path = floats(number(3, 6), number(2, 4))
    return Case((path,), torch.cdist(path, path).diagonal(1).max())


def inverse_of() -> Case:
    order = torch.randperm(n := number(4, 9))
    return Case((order,), cut_patches(order, [n], n).slot)


def patch_starts() -> Case:
    K = number(2, 6)
    n = number(K, 4 * K)
    return Case((n, K), cut_patches(torch.arange(n), [n], K).index[:, 0].tolist())


def attention() -> Case:
    m, d = number(2, 5), number(2, 6)
    Q, K, V = floats(2, d), floats(m, d), floats(m, d)
    return Case((Q, K, V), patch_attention(Q[None], K[None], V[None], heads=1, mask=None)[0])


def cell_mean() -> Case:
    x, cell = floats(7), _cells(n := number(2, 5))
    return Case((x, cell, n), segment_mean(x, cell, n))


def cell_softmax() -> Case:
    cell = _cells(n := number(2, 5))
    score = floats(7) + 200 * (cell - 1)
    return Case((score, cell, n), segment_softmax(score, cell, n))


def cylinder_coordinates() -> Case:
    xyz = floats(number(2, 5), 3)
    xy = torch.complex(xyz[:, 0], xyz[:, 1])
    return Case((xyz,), torch.stack([xy.abs(), xy.angle(), xyz[:, 2]], dim=1))


def strided_outputs() -> Case:
    size = 2 * number(3, 8)
    occupied = torch.randperm(size)[:3].sort().values
    cells = F.pad(occupied[:, None], (0, 2))
    voxels, _ = Voxels.occupied_by(cells, torch.zeros_like(occupied), (size, 1, 1))
    return Case((occupied.tolist(), size), voxels.strided((2, 2, 2))[0].cells[:, 0].tolist())


def count_weights() -> Case:
    kernels = [[(1, 3, 3), (3, 1, 3), (3, 3, 3)][number(0, 3)] for _ in range(number(1, 4))]
    c_in, c_out = number(1, 9), number(1, 9)
    convs = [torch.nn.Conv3d(c_out if i else c_in, c_out, k) for i, k in enumerate(kernels)]
    return Case((c_in, c_out, kernels), sum(conv.weight.numel() for conv in convs))


def voxel_labels() -> Case:
    V, K = number(2, 4), number(3, 5)
    labels, voxel = torch.randint(K, (7,)), _cells(V)
    return Case((labels, voxel, V, K), majority(labels, voxel, V, K))


def in_view() -> Case:
    height, width = number(2, 4), number(4, 7)
    # Half a pixel at a time, so that many lie exactly on an edge, or just outside it.
    column, row = (torch.randint(-1, 2 * side + 2, (8,)) / 2 for side in (width, height))
    c = torch.tensor([-2.0, 0, 1, 2, 4, 2])[torch.randint(6, (8,))]
    abc = torch.stack([column * c, row * c, c], dim=1)
    pixels = project(abc.numpy(), torch.eye(3, 4).numpy(), height, width)
    return Case((abc, height, width), torch.from_numpy(pixels[:, 0] >= 0))


def mirror_pixels() -> Case:
    image = torch.arange(3 * (width := number(4, 8))).view(3, width)
    pixels = torch.stack([torch.randint(3, (4,)), torch.randint(width, (4,))], dim=1)
    moved = [(image.flip(1) == image[row, column]).nonzero()[0] for row, column in pixels]
    unpaired = number(0, 4)
    pixels[unpaired] = moved[unpaired][:] = -1
    return Case((pixels, width), torch.stack(moved))


def fill_unpaired() -> Case:
    paired = torch.randperm(5) < number(1, 4)
    F_rv = floats(int(paired.sum()), number(2, 4))
    return Case((F_rv, paired), torch.eye(5)[:, paired] @ F_rv)


def layer_norm() -> Case:
    x = floats(2, number(3, 6))
    x[1] *= number(0, 3)  # Now and then, a row has no spread at all.
    return Case((x,), F.layer_norm(x, x.shape[1:]))


def soft_kl() -> Case:
    (student, teacher), T = floats(2, 2, 3) * (1 + 99 * (number(0, 4) == 0)), number(1, 5)
    return Case((student, teacher, T), T**2 * losses.forward_kl(student / T, teacher / T))


def kl_gradient() -> Case:
    student, teacher = floats(1, 4).requires_grad_(), floats(1, 4)
    (gradient,) = torch.autograd.grad(losses.forward_kl(student, teacher), student)
    return Case((student.detach()[0], teacher[0]), gradient[0])


def snake_curve() -> Case:
    side = 2 ** (depth := number(1, 5))
    layer = torch.arange(side**2).view(side, side)
    layer[1::2] = layer[1::2].flip(1)
    grid = torch.randint(side, (4, 3))
    return Case((grid, depth), layer[grid[:, 0], grid[:, 1]] * side + grid[:, 2])


def deployed_share() -> Case:
    student, teacher = (torch.nn.Linear(number(1, 9), number(1, 9)) for _ in range(2))
    kept, dropped = (m.out_features * (m.in_features + 1) for m in (student, teacher))
    model = torch.nn.ModuleDict({"student": student, "teacher": teacher})
    return Case((model,), kept / (kept + dropped))


def steps_needed() -> Case:
    epochs, scans, batch_size, gpus = number(1, 5), number(50, 99), number(1, 4), number(1, 5)
    config = TrainConfig(epochs=epochs, batch_size=batch_size)
    return Case((epochs, scans, batch_size, gpus), config.total_steps(scans, gpus))


def vote() -> Case:
    logits = 3 * floats(3, 4, 3) + torch.rand(3, 4, 3).round(decimals=2) / 10
    return Case((logits,), logits.log_softmax(2).logsumexp(0).argmax(1))


def gap_in_errors() -> Case:
    a, b = 30 + floats(number(2, 5)), 31 + floats(number(2, 5))
    a[0] += 5  # So that there is always some spread.
    (var_a, mean_a), (var_b, mean_b) = torch.var_mean(a), torch.var_mean(b)
    return Case((a, b), (mean_a - mean_b) / torch.sqrt(var_a / len(a) + var_b / len(b)))


def lucky_gain() -> Case:
    scores = 30 + floats(5)
    return Case((scores,), (scores[:, None] - scores).max())


def camera_to_lidar() -> Case:
    xyz = floats(number(2, 5), 3)
    return Case((xyz @ torch.from_numpy(LIDAR_TO_CAMERA).float().T,), xyz)


def merge_classes() -> Case:
    groups = [[40, 48], [10, 252], [259]][: number(2, 4)]
    raw = torch.tensor([40, 48, 10, 252, 259, 0])[torch.randperm(6)]
    merged = [next((n for n, ids in enumerate(groups, 1) if i in ids), 0) for i in raw.tolist()]
    return Case((raw + (torch.randint(3, (6,)) << 16), groups), torch.tensor(merged))
