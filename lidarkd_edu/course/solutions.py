"""Our answer to every exercise of the course. Try your own first.

This is an answers file like a learner's: the imports are all that an answer is given, and each
`# %%` line starts one answer. The lessons' stubs and folded solutions are made from it.
"""

from collections.abc import Callable
from itertools import pairwise
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lidarkd_edu.batch import Batch
from lidarkd_edu.branches.residual import project as change_width
from lidarkd_edu.branches.voxel import A, B
from lidarkd_edu.fusion import Attention, mlp
from lidarkd_edu.losses import Head, lovasz
from lidarkd_edu.pooling import merge_cells, spacing
from lidarkd_edu.serialization import Patches, Tokens
from lidarkd_edu.sparse.norm import BatchNorm, norm_and_gelu
from lidarkd_edu.sparse.segments import segment_mean, segment_softmax, segment_sum
from lidarkd_edu.sparse.voxels import Voxels


# %% 01 warm-up instance_number
def instance_number(value: int) -> int:
    """For 65791, which is instance 1 of raw id 255, return 1."""
    return value >> 16


# %% 01 warm-up class_iou
def class_iou(truth: Tensor, prediction: Tensor, c: int) -> float:
    """truth and prediction are (N,) class indices."""
    known = truth >= 0
    both = (truth == c) & (prediction == c)
    either = (truth == c) | (prediction == c)
    return int(both.sum()) / max(int((either & known).sum()), 1)


# %% 01 build mean_iou
def mean_iou(scans: list[tuple[Tensor, Tensor]], n_classes: int) -> float:
    """Each scan is a pair (truth, prediction) of class indices (N,). Return a share, 0 to 1."""
    TP, FP, FN = torch.zeros(3, n_classes, dtype=torch.int64)
    for truth, prediction in scans:
        known = truth >= 0
        truth, prediction = truth[known], prediction[known]
        hit = truth == prediction
        TP += truth[hit].bincount(minlength=n_classes)
        FN += truth[~hit].bincount(minlength=n_classes)
        FP += prediction[~hit & (prediction >= 0)].bincount(minlength=n_classes)
    IoU = TP / (TP + FP + FN).clamp(min=1)
    return IoU.mean().item()


# %% 02 warm-up z_decode
def z_decode(code: int, depth: int) -> list[int]:
    """Return [x, y]. For example, code 0b1110 at depth 2 is [3, 2]."""
    x = sum((code >> (2 * bit + 1) & 1) << bit for bit in range(depth))
    y = sum((code >> (2 * bit) & 1) << bit for bit in range(depth))
    return [x, y]


# %% 02 warm-up longest_jump
def longest_jump(path: Tensor) -> Tensor:
    """path is (N, dims). Measure straight-line distances."""
    return (path[1:] - path[:-1]).norm(dim=1).max()


# %% 02 build hilbert_code
def hilbert_code(grid: Tensor, depth: int, digit_of: Tensor, state_of: Tensor) -> Tensor:
    """grid is (N, dims), and both tables are (states, 2^dims). Return int64 codes (N,)."""
    dims = grid.shape[1]
    code = torch.zeros(len(grid), dtype=torch.int64)
    state = torch.zeros_like(code)
    for level in reversed(range(depth)):
        octant = torch.zeros_like(code)
        for axis in range(dims):
            octant = 2 * octant + (grid[:, axis] >> level & 1)
        code = code * 2**dims + digit_of[state, octant]
        state = state_of[state, octant]
    return code


# %% 03 warm-up inverse_of
def inverse_of(order: Tensor) -> Tensor:
    """Return inverse (N,), so that x[order][inverse] equals x."""
    inverse = torch.empty_like(order)
    inverse[order] = torch.arange(len(order))
    return inverse


# %% 03 warm-up patch_starts
def patch_starts(n: int, size: int) -> list[int]:
    """For n ≥ size tokens. Ten tokens in fours give [0, 4, 6]."""
    return [min(start, n - size) for start in range(0, n, size)]


# %% 03 warm-up attention
def attention(Q: Tensor, K: Tensor, V: Tensor) -> Tensor:
    """Q is (n, d), and K and V are (m, d). Return (n, d)."""
    return (Q @ K.T / K.shape[1] ** 0.5).softmax(dim=1) @ V


# %% 03 build PatchBlock
class PatchBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.W_Q, self.W_K, self.W_V, self.W_O = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, patches: Patches) -> Tensor:
        """(N, C) -> (N, C)."""
        h = patches.split(self.norm1(x))  # (P, S, C)
        Q, K, V = (
            W(h).unflatten(2, (self.heads, -1)).transpose(1, 2)  # (P, heads, S, d_k)
            for W in (self.W_Q, self.W_K, self.W_V)
        )
        scores = Q @ K.mT / K.shape[3] ** 0.5
        if patches.mask is not None:
            scores = scores.masked_fill(~patches.mask[:, None, None, :], -torch.inf)
        attended = (scores.softmax(dim=3) @ V).transpose(1, 2).flatten(2)
        x = x + self.W_O(patches.merge(attended))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


# %% 04 warm-up cell_mean
def cell_mean(x: Tensor, cell: Tensor, n_cells: int) -> Tensor:
    """x and cell are (N,). Return (n_cells,). No cell is empty."""
    total = torch.zeros(n_cells).index_add_(0, cell, x)
    return total / cell.bincount(minlength=n_cells)


# %% 04 warm-up cell_softmax
def cell_softmax(score: Tensor, cell: Tensor, n_cells: int) -> Tensor:
    """score and cell are (N,). Return weights (N,) that sum to 1 in each cell."""
    top = torch.full((n_cells,), -torch.inf).scatter_reduce(0, cell, score, "amax")
    exp = (score - top[cell]).exp()
    return exp / torch.zeros(n_cells).index_add_(0, cell, exp)[cell]


# %% 04 build DynamicPool
class DynamicPool(nn.Module):
    def __init__(self, in_width: int, out_width: int, stage: int) -> None:
        super().__init__()
        self.stage = stage
        self.linear = nn.Linear(in_width, out_width)
        self.u = nn.Parameter(torch.zeros(out_width))
        self.activation = norm_and_gelu(out_width)

    def forward(self, x: Tensor, tokens: Tokens) -> tuple[Tensor, Tokens, Tensor]:
        """x is (N, C_in). Return features (M, C_out), the M coarse tokens, and `cell` (N,)."""
        corner = tokens.z >> 3 * (self.stage + 1)
        _, region, size = corner.unique(return_inverse=True, return_counts=True)
        ranked = segment_mean(spacing(tokens), region, len(size)).argsort(stable=True)
        b = torch.empty_like(size)
        b[ranked] = size[ranked].cumsum(0) - size[ranked]
        level = self.stage - 1 + 3 * b // len(x)
        coarse, cell = merge_cells(tokens, level[region])

        h, n_cells = self.linear(x), len(coarse.z)
        a = segment_softmax(h @ self.u, cell, n_cells)
        return self.activation(segment_sum(a[:, None] * h, cell, n_cells)), coarse, cell


# %% 05 warm-up cylinder_coordinates
def cylinder_coordinates(xyz: Tensor) -> Tensor:
    """(N, 3) -> (N, 3)."""
    x, y, z = xyz.T
    return torch.stack([(x**2 + y**2).sqrt(), torch.atan2(y, x), z], dim=1)


# %% 05 warm-up strided_outputs
def strided_outputs(occupied: list[int], size: int) -> list[int]:
    """The input has an even `size`, and the output half that. Return a sorted list."""
    return [o for o in range(size // 2) if {2 * o - 1, 2 * o, 2 * o + 1} & set(occupied)]


# %% 05 build SparseConv
class SparseConv(nn.Module):
    def __init__(self, in_width: int, out_width: int, kernel: tuple[int, int, int]) -> None:
        super().__init__()
        self.offsets = torch.cartesian_prod(*[torch.arange(side) - side // 2 for side in kernel])
        bound = (prod(kernel) * in_width) ** -0.5
        weight = torch.empty(prod(kernel), in_width, out_width).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight)

    def forward(self, x: Tensor, voxels: Voxels) -> Tensor:
        """(V, C_in) -> (V, C_out)."""
        R = max(voxels.shape) + 1
        place = torch.tensor([R**2, R, 1])
        keys = voxels.scan * R**3 + (voxels.cells * place).sum(1)
        wanted = keys[:, None] + (self.offsets * place).sum(1)  # (V, taps)
        rows = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
        rows = torch.where(keys[rows] == wanted, rows, len(keys))
        neighbours = F.pad(x, (0, 0, 0, 1)).index_select(0, rows.flatten())
        return neighbours.view(len(x), -1) @ self.weight.flatten(0, 1)


# %% 06 warm-up count_weights
def count_weights(c_in: int, c_out: int, kernels: list[tuple[int, int, int]]) -> int:
    """Each tap is a matrix, and there are no biases."""
    first, *rest = kernels
    return prod(first) * c_in * c_out + sum(prod(k) * c_out * c_out for k in rest)


# %% 06 warm-up voxel_labels
def voxel_labels(labels: Tensor, voxel: Tensor, n_voxels: int, n_classes: int) -> Tensor:
    """labels and voxel are (N,), and no label is -1. Return (n_voxels,)."""
    votes = (voxel * n_classes + labels).bincount(minlength=n_voxels * n_classes)
    return votes.view(n_voxels, n_classes).argmax(1)


# %% 06 build UNet
class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(SparseConv(width, width, kernel) for kernel in (A, B))
        self.norms = nn.ModuleList(BatchNorm(width) for _ in self.convs)

    def forward(self, x: Tensor, voxels: Voxels) -> Tensor:
        """(V, C) -> (V, C)."""
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = x + norm(conv(x, voxels)).relu()
        return x


class UNet(nn.Module):
    def __init__(self, in_width: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.widen = nn.ModuleList(change_width(a, b) for a, b in pairwise([in_width, *widths]))
        self.narrow = nn.ModuleList(change_width(b, a) for a, b in pairwise(widths))
        self.downs = nn.ModuleList(Residual(width) for width in widths)
        self.ups = nn.ModuleList(Residual(width) for width in widths[:-1])
        self.out_widths = widths[:-1]

    def forward(self, x: Tensor, voxels: Voxels) -> list[tuple[Tensor, Voxels]]:
        """x is (V, C_in). Return (features, voxels) of each level on the way up, finest first."""
        x, skips, scales = self.downs[0](self.widen[0](x), voxels), [], []
        for level in range(1, len(self.downs)):
            coarse, parent = voxels.pooled((2, 2, 2))
            skips.append((x, voxels, parent))
            x, voxels = segment_mean(x, parent, len(coarse)), coarse
            x = self.downs[level](self.widen[level](x), voxels)
        for level in reversed(range(len(self.ups))):
            skip, voxels, parent = skips.pop()
            x = self.ups[level](self.narrow[level](x)[parent] + skip, voxels)
            scales.append((x, voxels))
        return scales[::-1]


# %% 07 warm-up in_view
def in_view(abc: Tensor, height: int, width: int) -> Tensor:
    """abc is (N, 3). Return (N,) booleans."""
    a, b, c = abc.T
    column, row = a / c, b / c
    return (c > 0) & (column >= 0) & (column < width) & (row >= 0) & (row < height)


# %% 07 warm-up mirror_pixels
def mirror_pixels(pixels: Tensor, width: int) -> Tensor:
    """pixels is (N, 2): row and column. Return the same shape."""
    mirrored = torch.stack([pixels[:, 0], width - 1 - pixels[:, 1]], dim=1)
    return torch.where(pixels >= 0, mirrored, pixels)


# %% 07 build pair_points
def pair_points(xyz: Tensor, T: Tensor, K: Tensor, height: int, width: int) -> Tensor:
    """xyz is (N, 3), and T and K are (3, 4). Return int64 (N, 2): row and column, or -1 twice."""
    ones = torch.ones(len(xyz), 1)
    in_camera = torch.cat([xyz, ones], dim=1) @ T.T
    a, b, c = K @ torch.cat([in_camera, ones], dim=1).T
    column, row = a / c, b / c
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    seen = inside & (c > 0)
    pixels = torch.full((len(xyz), 2), -1)
    pixels[seen] = torch.stack([row, column], dim=1)[seen].floor().long()
    return pixels


# %% 08 warm-up fill_unpaired
def fill_unpaired(F_rv: Tensor, paired: Tensor) -> Tensor:
    """F_rv is (M, C), and paired is (N,) booleans, M of them true. Return (N, C)."""
    full = torch.zeros(len(paired), F_rv.shape[1])
    full[paired] = F_rv
    return full


# %% 08 warm-up layer_norm
def layer_norm(x: Tensor) -> Tensor:
    """x is (points, features). Take ε = 1e-5, γ = 1 and β = 0."""
    centred = x - x.mean(1, keepdim=True)
    return centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt()


# %% 08 build Fusion
class Fusion(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.self_s, self.self_v = Attention(width, heads), Attention(width, heads)
        self.cross_s, self.cross_v = Attention(width, heads), Attention(width, heads)
        self.out_s, self.out_v = (
            nn.Sequential(mlp(width, width, width), BatchNorm(width)) for _ in range(2)
        )

    def forward(self, F_s: Tensor, F_v: Tensor, patches: Patches) -> tuple[Tensor, Tensor]:
        """Return F_{v-s} and F_{s-v}. All four are (N, C)."""
        s, v, mask = patches.split(F_s), patches.split(F_v), patches.mask
        s2 = self.self_s(s, s, mask) + s
        v2 = self.self_v(v, v, mask) + v
        s3 = self.cross_s(s2, v2, mask) + s2
        v3 = self.cross_v(v2, s2, mask) + v2
        F_vs, F_sv = self.out_s(patches.merge(s3)), self.out_v(patches.merge(v3))
        return F_vs, F_sv


# %% 09 warm-up soft_kl
def soft_kl(student: Tensor, teacher: Tensor, T: float) -> Tensor:
    """student and teacher are logits (N, K). Return one number."""
    log_P, log_Q = (teacher / T).log_softmax(1), (student / T).log_softmax(1)
    return T**2 * (log_P.exp() * (log_P - log_Q)).sum(1).mean()


# %% 09 warm-up kl_gradient
def kl_gradient(student: Tensor, teacher: Tensor) -> Tensor:
    """student and teacher are the logits (K,) of one point. Return (K,)."""
    return student.softmax(0) - teacher.softmax(0)


# %% 09 build total_loss
def total_loss(student: Head, teachers: list[Head], w: Tensor, alpha: float, T: float) -> Tensor:
    """w (K,) has the classes' weights. Return L_total, as a tensor that holds one number."""
    L_sup = L_distill = torch.zeros(())
    for head in [student, *teachers]:
        known = head.labels >= 0
        if known.any():
            G = head.labels[known]
            log_P = head.logits[known].log_softmax(1).gather(1, G[:, None])[:, 0]
            CE = -(w[G] * log_P).sum() / w[G].sum()
            L_sup = L_sup + head.weight * (CE + lovasz(head.logits, head.labels))
    for teacher in teachers:
        log_P_t = (teacher.logits.detach() / T).log_softmax(1)
        log_P_v = (student.logits[teacher.voxels] / T).log_softmax(1)
        L_distill = L_distill + T**2 * (log_P_t.exp() * (log_P_t - log_P_v)).sum(1).mean()
    return L_sup + alpha * L_distill


# %% 10 warm-up snake_curve
def snake_curve(grid: Tensor, depth: int) -> Tensor:
    """grid is (N, 3). Return codes (N,), with x in the highest bits and z in the lowest."""
    x, y, z = grid.T
    y = torch.where(x % 2 == 1, 2**depth - 1 - y, y)
    return x << 2 * depth | y << depth | z


# %% 10 warm-up deployed_share
def deployed_share(model: nn.Module) -> float:
    """The part that is kept is `model.student`."""
    kept = sum(p.numel() for p in model.get_submodule("student").parameters())
    return kept / sum(p.numel() for p in model.parameters())


# %% 10 build train_step
def train_step(
    model: nn.Module, batch: Batch, loss: Callable, optimizers: list, rate: float
) -> float:
    """Learn from one batch. Return its loss."""
    model.train()
    model.zero_grad()
    scales = model(batch)
    L = torch.stack([loss(student, teachers) for student, teachers in scales]).mean()
    L.backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 10.0)
    if norm.isfinite():
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()
    return L.item()


# %% 11 warm-up steps_needed
def steps_needed(epochs: int, scans: int, batch_size: int, gpus: int) -> int:
    """An epoch shows each scan once. A step may hold scans of two epochs."""
    return -(-epochs * scans // (batch_size * gpus))


# %% 11 warm-up vote
def vote(logits: Tensor) -> Tensor:
    """logits is (V, N, K). Return classes (N,)."""
    return logits.softmax(2).mean(0).argmax(1)


# %% 12 warm-up gap_in_errors
def gap_in_errors(a: Tensor, b: Tensor) -> Tensor:
    """a and b hold one score for each seed."""
    return (a.mean() - b.mean()) / (a.var() / len(a) + b.var() / len(b)).sqrt()


# %% 12 warm-up lucky_gain
def lucky_gain(scores: Tensor) -> Tensor:
    """scores holds one recipe's score for each seed."""
    return scores.max() - scores.min()


# %% 13 warm-up camera_to_lidar
def camera_to_lidar(xyz: Tensor) -> Tensor:
    """xyz is (N, 3), in a camera's frame."""
    right, down, ahead = xyz.T
    return torch.stack([ahead, -right, -down], dim=1)


# %% 13 warm-up merge_classes
def merge_classes(values: Tensor, groups: list[list[int]]) -> Tensor:
    """values is (N,), as in a label file."""
    raw, merged = values & 0xFFFF, torch.zeros_like(values)
    for number, ids in enumerate(groups, start=1):
        merged[torch.isin(raw, torch.tensor(ids))] = number
    return merged
