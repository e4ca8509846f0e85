"""The whole system of Fig. 1 and Fig. 5: a student, two teachers, two fusions and four heads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from lidarkd_edu.batch import Batch
from lidarkd_edu.branches.sequence import SequenceBranch
from lidarkd_edu.config import Config, FusionConfig
from lidarkd_edu.curves import Curve, curve
from lidarkd_edu.fusion import Fusion, MakeFusion, mlp
from lidarkd_edu.losses import Head
from lidarkd_edu.pooling import DGridPool, GridPool, Pool, RangeDGridPool
from lidarkd_edu.serialization import (
    FOUR_CURVES,
    Patches,
    count_by_scan,
    cut_patches,
    quantise,
    serialize,
)
from lidarkd_edu.sparse.segments import segment_max, segment_sum
from lidarkd_edu.student import Blueprint, Student

POOLS: dict[str, Pool] = {"grid": GridPool, "dynamic": DGridPool, "dynamic-range": RangeDGridPool}


class Teacher(nn.Module):
    """One teacher at one scale: its fusion with the voxel stream, and its head."""

    def __init__(
        self, own_width: int, voxel_width: int, config: Config, fusion: MakeFusion
    ) -> None:
        super().__init__()
        width, self.shortcut = config.fusion.width, config.fusion.shortcut
        self.project_own = nn.Linear(own_width, width)
        self.project_v = nn.Linear(voxel_width, width)
        self.fusion = fusion(width, config.fusion.heads)
        self.head = mlp(width, 2 * width, len(config.classes))

    def forward(self, F_s: Tensor, F_v: Tensor, patches: Patches) -> tuple[Tensor, Tensor]:
        """From both streams at M points, return the logits of P_s (M, K), and F_{s-v} (M, C)."""
        F_s, F_v = self.project_own(F_s), self.project_v(F_v)
        F_vs, F_sv = self.fusion(F_s + F_v if self.shortcut else F_s, F_v, patches)
        return self.head(F_vs), F_sv


class Teaching(nn.Module):
    """Fig. 5 at one scale: the image head, the sequence head and the fused head."""

    def __init__(
        self, r_width: int, s_width: int, v_width: int, config: Config, fusion: MakeFusion
    ) -> None:
        super().__init__()
        self.loss, self.width = config.loss, config.fusion.width
        self.image = Teacher(r_width, v_width, config, fusion) if r_width else None
        self.sequence = Teacher(s_width, v_width, config, fusion) if s_width else None
        fused_width = self.width * (bool(r_width) + bool(s_width)) + v_width
        self.fused_head = mlp(fused_width, 2 * self.width, len(config.classes))

    def forward(
        self, F_r: Tensor | None, F_s: Tensor | None, F_v: Tensor, view: "View", voxel: Tensor
    ) -> list[Head]:
        """F_s, F_v and the student's `voxel` have a row for each point; F_r for each pair."""
        heads, fused, labels = [], [], view.batch.labels
        if self.image is not None:
            F_rv = F_v.new_zeros(len(F_v), self.width)  # It stays 0 where the camera cannot see.
            if F_r is not None:
                pairs = view.pairs
                P_r, paired_F_rv = self.image(F_r, F_v.index_select(0, pairs), view.patches(pairs))
                F_rv = F_rv.index_copy(0, pairs, paired_F_rv.to(F_rv.dtype))
                heads.append(Head("image", P_r, labels[pairs], self.loss.lambda_r, voxel[pairs]))
            fused.append(F_rv)
        if self.sequence is not None:
            P_s, F_sv = self.sequence(F_s, F_v, view.patches())
            heads.append(Head("sequence", P_s, labels, self.loss.lambda_s, voxel))
            fused.append(F_sv)
        P_fused = self.fused_head(torch.cat([*fused, F_v], dim=1))
        weight, teaches = self.loss.lambda_fused, self.loss.distill_fused
        return [*heads, Head("fused", P_fused, labels, weight, voxel, teaches)]


@dataclass(frozen=True)
class View:
    """The M points of a batch that the teachers see, and their order for fusion."""

    batch: Batch
    codes: Tensor
    """(M,): each point's place along the curve."""
    patch_size: int

    @cached_property
    def pairs(self) -> Tensor:
        """The points that have a pixel."""
        return self.batch.paired.nonzero()[:, 0]

    def take(self, index: Tensor) -> "View":
        """Keep the points `index`, given in rising order."""
        return View(self.batch.take(index), self.codes[index], self.patch_size)

    def patches(self, among: Tensor | slice = slice(None)) -> Patches:
        """Cut these points, or only those `among` them, into patches along the curve."""
        counts = count_by_scan(self.batch.scan[among], self.batch.n_scans)
        return cut_patches(self.codes[among].argsort(stable=True), counts, self.patch_size)


def _one_in_each_voxel(voxel: Tensor, n_voxels: int, paired: Tensor) -> Tensor:
    """Choose one of each voxel's points, a paired one if there is any. Both inputs are (M,)."""
    rank = torch.arange(len(voxel), device=voxel.device) + len(voxel) * paired
    return (segment_max(rank, voxel, n_voxels)[voxel] == rank).nonzero()[:, 0]


def _choose_points(batch: Batch, config: FusionConfig) -> Tensor:
    points = torch.arange(len(batch.scan), device=batch.scan.device)
    if config.max_scans is not None:
        score = segment_sum(batch.paired + 1e-6, batch.scan, batch.n_scans)  # Ties go to size.
        points = points[torch.isin(batch.scan, score.argsort(descending=True)[: config.max_scans])]
    if config.max_points is not None:
        lot = torch.randperm(len(points), device=points.device)[: config.max_points]
        points = points[lot.sort().values]
    return points


def majority(labels: Tensor, voxel: Tensor, n_voxels: int, n_classes: int) -> Tensor:
    """Return G_v (V,): each voxel's commonest label, or -1 if none of its points has one."""
    ballot = voxel * (n_classes + 1) + labels + 1
    # Only labels vote, or a single click would lose to the unlabeled points around it.
    votes = segment_sum((labels >= 0).int(), ballot, n_voxels * (n_classes + 1))
    return votes.view(n_voxels, -1).max(1).indices - 1


class LidarKD(nn.Module):
    """All that trains. Only `self.student` is kept afterwards.

    `pool`, `curves` and `fusion` replace the config's own with yours.
    """

    def __init__(
        self,
        config: Config,
        pool: Pool | None = None,
        curves: Sequence[Curve] | None = None,
        fusion: MakeFusion | None = None,
    ) -> None:
        super().__init__()
        self.config, scales = config, config.fusion.scales
        self.fusion_curve = curves[0] if curves else curve("hilbert")
        self.student = Student(
            Blueprint(
                student=config.student, preparation=config.preparation, classes=config.classes
            )
        )
        self.coarse_heads = nn.ModuleList(self.student.new_head(s) for s in range(1, scales))
        self.image = self.sequence = None
        if config.uses_image:
            from lidarkd_edu.branches.image import ImageBranch  # Importing timm takes seconds.

            self.image = ImageBranch(config.image, scales)
        if config.uses_sequence:
            pool = pool or POOLS[config.sequence.pooling]
            self.sequence = SequenceBranch(config.sequence, pool, curves or FOUR_CURVES, scales)
        self.teaching = nn.ModuleList(
            Teaching(
                self.image.out_widths[s] if self.image else 0,
                self.sequence.out_widths[s] if self.sequence else 0,
                self.student.unet.out_widths[s],
                config,
                fusion or Fusion,
            )
            for s in range(scales if config.teachers != "none" else 0)
        )

    def forward(self, batch: Batch) -> list[tuple[Head, list[Head]]]:
        """Return the student's head and the teachers' heads at each scale, finest first."""
        scales, finest_voxel = self.student.features(batch)
        F_r = F_s = None
        if self.teaching:
            points = _choose_points(batch, self.config.fusion)
            view = self._view(batch.take(points))
            if self.image and len(view.pairs):
                F_r = self.image(view.batch.take(view.pairs))
            if self.sequence:
                F_s = self.sequence(view.batch)

        results = []
        for s, head in enumerate([self.student.head, *self.coarse_heads]):
            F_v, voxels = scales[s]
            voxel = voxels.containing(scales[0][1])[finest_voxel] if s else finest_voxel
            G_v = majority(batch.labels, voxel, len(voxels), len(self.config.classes))
            student = Head("student", head(F_v, voxels), G_v, self.config.loss.lambda_v)
            teachers = []
            if self.teaching:
                teachers = self._teach(s, F_r and F_r[s], F_s and F_s[s], F_v, view, voxel[points])
            results.append((student, teachers))
        return results

    def _view(self, seen: Batch) -> View:
        q = quantise(seen.points[:, :3], seen.scan, seen.n_scans, self.config.sequence.grid_size)
        return View(seen, serialize(q, seen.scan, self.fusion_curve), self.config.fusion.patch_size)

    def _teach(
        self, s: int, F_r: Tensor | None, F_s: Tensor | None, F_v: Tensor, view: View, voxel: Tensor
    ) -> list[Head]:
        """The teachers' heads at scale s. F_v has a row for each voxel, and `voxel` is (M,)."""
        if s:  # The many points of a coarse voxel share one F_v, so one stands for them all.
            paired = view.batch.paired
            chosen = _one_in_each_voxel(voxel, len(F_v), paired)
            view, voxel = view.take(chosen), voxel[chosen]
            if F_r is not None:
                F_r = F_r.index_select(0, paired.cumsum(0)[chosen[view.pairs]] - 1)
            if F_s is not None:
                F_s = F_s.index_select(0, chosen)
        return self.teaching[s](F_r, F_s, F_v.index_select(0, voxel), view, voxel)
