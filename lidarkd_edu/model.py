"""The whole system of Fig. 1 and Fig. 5: extract three kinds of features, fuse them, predict.

Subscripts follow the paper: v is the voxel stream, r the image stream and s the sequence stream.
Here t stands for either teacher, r or s.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lidarkd_edu.batch import Batch
from lidarkd_edu.branches.chunks import sparingly
from lidarkd_edu.branches.encoders import MakeEncoder
from lidarkd_edu.branches.image import ImageBranch
from lidarkd_edu.branches.selection import TeacherPoints, choose_points, pick, spread
from lidarkd_edu.branches.sequence import SequenceBranch
from lidarkd_edu.config import Config, FusionConfig, LossConfig
from lidarkd_edu.curves import Curve
from lidarkd_edu.fusion import Fusion, MakeFusion, mlp
from lidarkd_edu.losses import Head
from lidarkd_edu.pooling import DGridPool, GridPool, Pool, RangeDGridPool
from lidarkd_edu.serialization import FOUR_CURVES, Patches
from lidarkd_edu.sparse.segments import majority
from lidarkd_edu.student import Blueprint, MakeTrunk, Student

POOLS: dict[str, Pool] = {"grid": GridPool, "dynamic": DGridPool, "dynamic-range": RangeDGridPool}


class LidarKD(nn.Module):
    """All that trains. Only `self.student` is kept afterwards.

    `pool`, `curves`, `fusion`, `encoder` and `trunk` replace the config's own parts with yours.
    """

    def __init__(
        self,
        config: Config,
        pool: Pool | None = None,
        curves: Sequence[Curve] | None = None,
        fusion: MakeFusion | None = None,
        encoder: MakeEncoder | None = None,
        trunk: MakeTrunk | None = None,
    ) -> None:
        super().__init__()
        self.config, self.curves, scales = config, curves or FOUR_CURVES, config.fusion.scales
        self.student = Student(Blueprint.of(config), trunk)
        self.coarse_heads = nn.ModuleList(self.student.new_head(s) for s in range(1, scales))
        finest, coarse = config.loss.lambda_v, config.loss.lambda_coarse
        self.lambda_v = [finest] + [finest if coarse is None else coarse] * (scales - 1)

        self.teachers: dict[str, ImageBranch | SequenceBranch] = {}
        if config.uses_image:
            self.image = self.teachers["image"] = ImageBranch(config.image, scales, encoder)
        if config.uses_sequence:
            pool = pool or POOLS[config.sequence.pooling]
            self.sequence = SequenceBranch(config.sequence, pool, self.curves, scales)
            self.teachers["sequence"] = self.sequence
        self.teaching = nn.ModuleList(
            TeacherHeads(
                {name: branch.out_widths[s] for name, branch in self.teachers.items()},
                self.student.unet.out_widths[s],
                len(config.classes),
                config.fusion,
                config.loss,
                fusion or Fusion,
            )
            for s in range(scales if self.teachers else 0)
        )

    def rate_shares(self) -> dict[Tensor, float]:
        """The weights that learn at a share of the learning rate, as their authors trained them."""
        config = self.config
        parts: list[tuple[nn.Module, float]] = []
        if config.uses_image and config.image.pretrained:
            parts += [(self.image.encoder, config.train.encoder_rate)]
        if config.uses_sequence:
            blocks = [self.sequence.encoder, self.sequence.decoder]
            parts += [(stages, config.train.attention_rate) for stages in blocks]
        return {weight: share for part, share in parts for weight in part.parameters()}

    def forward(self, batch: Batch) -> list[tuple[Head, list[Head]]]:
        """Return the student's head and the teachers' heads at each scale, finest first."""
        # The student extracts F_v and predicts from it alone. This is all that runs after training.
        scales, finest_voxel = self.student.features(batch)
        students, F_v, voxel_of_point = [], [], []
        for s, head in enumerate([self.student.head, *self.coarse_heads]):
            features, voxels = scales[s]
            voxel = voxels.containing(scales[0][1])[finest_voxel]
            G_v = majority(batch.labels, voxel, len(voxels), len(self.config.classes))
            students.append(Head("student", head(features, voxels).float(), G_v, self.lambda_v[s]))
            F_v.append(features)
            voxel_of_point.append(voxel)
        name = "camera" if self.config.teachers == "camera" else "start"
        teachers = [_fitted_heads(name, batch, voxel) for voxel in voxel_of_point]
        if not self.teachers:
            return list(zip(students, teachers, strict=True))

        # Each teacher extracts F_t at the points that it can see.
        rows = [(voxel, len(F)) for voxel, F in zip(voxel_of_point, F_v, strict=True)]
        inputs, points = choose_points(batch, rows, self.teachers, self.config, self.curves)
        F_t = {t: self.teachers[t](seen) for t, seen in inputs.items()}

        # At each scale, each F_t is fused with F_v, and the teachers predict from the result.
        for s, fuse_and_predict in enumerate(self.teaching):
            F_t_here = {t: pick(F_t[t][s], view.source) for t, view in points[s].views.items()}
            teachers[s] += fuse_and_predict(F_t_here, pick(F_v[s], points[s].voxel), points[s])
        return list(zip(students, teachers, strict=True))


def _fitted_heads(name: str, batch: Batch, voxel: Tensor) -> list[Head]:
    """A teacher that no longer learns sends its answers along with the batch."""
    if batch.answers is None:
        return []
    seen, log_P = batch.answers
    return [Head(name, log_P.float(), batch.labels[seen], voxels=voxel[seen], learns=False)]


class TeacherHeads(nn.ModuleDict):
    """Fig. 5 at one scale: P_r, P_s, and the head on all three streams, here called "fused"."""

    def __init__(
        self,
        widths: dict[str, int],
        voxel_width: int,
        n_classes: int,
        config: FusionConfig,
        loss: LossConfig,
        fusion: MakeFusion,
    ) -> None:
        """`widths` gives the channels of each teacher's F_t."""
        super().__init__(
            {t: FusedStream(widths[t], voxel_width, n_classes, config, fusion) for t in widths}
        )
        self.names, self.width, self.distill_fused = list(widths), config.width, loss.distill_fused
        self.lambdas = {
            "image": loss.lambda_r,
            "sequence": loss.lambda_s,
            "fused": loss.lambda_fused,
        }
        self.fused_head = mlp(self.width * len(widths) + voxel_width, 2 * self.width, n_classes)

    def forward(self, F_t: dict[str, Tensor], F_v: Tensor, points: TeacherPoints) -> list[Head]:
        """F_v (M, C) has a row for each point, and F_t for each that t can see."""
        # Every row is a point, so the paper's G_r and G_s are the labels of the points that t sees.
        heads, G, voxel = [], points.labels, points.voxel
        # F_{t-v} is 0 where a teacher cannot see, as the camera cannot behind the car.
        F_tv = {t: F_v.new_zeros(len(F_v), self.width) for t in self.names if t not in F_t}
        for t, view in points.views.items():
            logits, F_tv_seen, features = self[t](F_t[t], pick(F_v, view.rows), view.patches)
            F_tv[t] = spread(F_tv_seen.to(F_v.dtype), view.rows, len(F_v))
            G_t, voxel_t = pick(G, view.rows), pick(voxel, view.rows)
            heads.append(Head(t, logits, G_t, self.lambdas[t], voxel_t, features=features))
        streams = torch.cat([*(F_tv[t] for t in self.names), F_v], dim=1)
        logits = sparingly(self.fused_head, streams)
        return [*heads, Head("fused", logits, G, self.lambdas["fused"], voxel, self.distill_fused)]


class FusedStream(nn.Module):
    """One teacher's stream: its fusion with the voxel stream (Fig. 4), and its head."""

    def __init__(
        self, width: int, voxel_width: int, n_classes: int, config: FusionConfig, fusion: MakeFusion
    ) -> None:
        super().__init__()
        self.shortcut = config.shortcut
        # Attention needs both streams at one width.
        self.project_own = nn.Linear(width, config.width)
        self.project_v = nn.Linear(voxel_width, config.width)
        self.fusion = fusion(config.width, config.heads)
        self.head = mlp(config.width, 2 * config.width, n_classes)

    def forward(
        self, F_t: Tensor, F_v: Tensor, patches: Patches
    ) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
        """From both streams at M points: the logits of P_t (M, K), F_{t-v} (M, C), and the pair
        (F_v, F_{v-t}) that a loss on features compares."""
        F_t, F_v = self.project_own(F_t), self.project_v(F_v)
        F_vt, F_tv = self.fusion(F_t + F_v if self.shortcut else F_t, F_v, patches)
        return sparingly(self.head, F_vt), F_tv, (F_v, F_vt)
