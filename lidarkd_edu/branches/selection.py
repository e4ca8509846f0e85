"""Which points the teachers work on. All of a batch's would cost more than a laptop can pay."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lidarkd_edu.batch import Batch
from lidarkd_edu.config import FusionConfig, SequenceConfig
from lidarkd_edu.curves import Curve
from lidarkd_edu.serialization import Patches, count_by_scan, cut_patches, quantise, serialize
from lidarkd_edu.sparse.segments import segment_max, segment_sum

Rows = Tensor | slice


@dataclass(frozen=True)
class TeacherPoints:
    """M of a batch's points, and their order for fusion."""

    batch: Batch
    index: Tensor
    """(M,): which points of the whole batch they are."""
    codes: Tensor
    """(M,): each one's place along the curve."""
    patch_size: int

    @classmethod
    def choose(
        cls, batch: Batch, config: FusionConfig, sequence: SequenceConfig, curves: Sequence[Curve]
    ) -> "TeacherPoints":
        """Keep at most `max_points` random points, of the `max_scans` scans most in camera view."""
        index = torch.arange(len(batch.scan), device=batch.scan.device)
        if config.max_scans is not None:
            score = segment_sum(batch.paired + 1e-6, batch.scan, batch.n_scans)  # Ties go to size.
            index = index[
                torch.isin(batch.scan, score.argsort(descending=True)[: config.max_scans])
            ]
        if config.max_points is not None:
            lot = torch.randperm(len(index), device=index.device)[: config.max_points]
            index = index[lot.sort().values]
        batch = batch.take(index)
        # Of the four usual curves the third is Hilbert's, whose patches are the most compact.
        curve = curves[2] if len(curves) > 2 else curves[0]
        q = quantise(batch.points[:, :3], batch.scan, batch.n_scans, sequence.grid_size)
        return cls(batch, index, serialize(q, batch.scan, curve), config.patch_size)

    @cached_property
    def pairs(self) -> Tensor:
        """The rows of the points that have a pixel."""
        return self.batch.paired.nonzero()[:, 0]

    def rows(self, teacher: str) -> Rows:
        """The points that a teacher can see: the camera only its pairs, the sequence branch all."""
        return self.pairs if teacher == "image" else slice(None)

    def inputs(self, teachers: Iterable[str]) -> Iterator[tuple[str, Batch]]:
        """Yield each teacher with the points that it can see, unless there are none."""
        for teacher in teachers:
            rows = self.rows(teacher)
            seen = self.batch if isinstance(rows, slice) else self.batch.take(rows)
            if len(seen.points):
                yield teacher, seen

    def patches(self, rows: Rows) -> Patches:
        """Cut the points of these rows into patches along the curve."""
        counts = count_by_scan(self.batch.scan[rows], self.batch.n_scans)
        return cut_patches(self.codes[rows].argsort(stable=True), counts, self.patch_size)

    def at_scale(
        self, scale: int, F_t: dict[str, list[Tensor]], voxel: Tensor, n_voxels: int
    ) -> tuple["TeacherPoints", dict[str, Tensor], Tensor]:
        """Return the points to fuse at one scale, each teacher's features there, and their voxels.

        `F_t` lists the features at every scale. `voxel` (N,) is for the whole batch's points.
        """
        F, voxel = {t: F_t[t][scale] for t in F_t}, voxel[self.index]
        if scale == 0:
            return self, F, voxel
        # The many points of a coarse voxel share one F_v, so one stands for all: a pair, if any.
        paired = self.batch.paired
        rank = torch.arange(len(voxel), device=voxel.device) + len(voxel) * paired
        # No two ranks are equal and pairs rank highest, so each voxel has just one winner.
        kept = (segment_max(rank, voxel, n_voxels)[voxel] == rank).nonzero()[:, 0]
        few = TeacherPoints(
            self.batch.take(kept), self.index[kept], self.codes[kept], self.patch_size
        )
        # F_r has rows for pairs only. A pair's row is the number of pairs before it.
        rows = {"image": paired.cumsum(0)[kept[few.pairs]] - 1, "sequence": kept}
        return few, {t: F[t].index_select(0, rows[t]) for t in F}, voxel[kept]
