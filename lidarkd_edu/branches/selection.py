"""Which points the teachers work on. All of a batch's would cost more than a laptop can pay."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lidarkd_edu.batch import Batch
from lidarkd_edu.config import Config, FusionConfig
from lidarkd_edu.curves import Curve
from lidarkd_edu.serialization import Patches, count_by_scan, cut_patches, quantise, serialize
from lidarkd_edu.sparse.segments import segment_max, segment_sum
from lidarkd_edu.sparse.waits import true_rows

Rows = Tensor | None
"""Some rows (m,) in rising order, or None for all."""


def pick(x: Tensor, rows: Rows) -> Tensor:
    """(M, ...) -> (m, ...)."""
    return x if rows is None else x.index_select(0, rows)


def spread(x: Tensor, rows: Rows, M: int) -> Tensor:
    """(m, C) -> (M, C), with 0 in all other rows."""
    return x if rows is None else x.new_zeros(M, x.shape[1]).index_copy_(0, rows, x)


@dataclass(frozen=True)
class View:
    """The m points that one teacher can see, of the M that are fused at one scale."""

    rows: Rows
    """Which of the M they are."""
    source: Rows
    """Their rows in the teacher's F_t, which has one for each point of its input."""
    patches: Patches


@dataclass(frozen=True)
class TeacherPoints:
    """The M points that are fused at one scale."""

    labels: Tensor
    voxel: Tensor
    """(M,) each: a point's label, and the student's voxel under it."""
    views: dict[str, View]
    """For each teacher that can see any: the camera only its pairs, the sequence branch all."""


def choose_points(
    batch: Batch,
    voxels: list[tuple[Tensor, int]],
    teachers: Collection[str],
    config: Config,
    curves: Sequence[Curve],
) -> tuple[dict[str, Batch], list[TeacherPoints]]:
    """Return the input of each teacher that can see any points, and what to fuse at each scale.

    `voxels` gives, for each scale, the voxel of each point (N,) and the number of voxels.
    """
    if (few := _thinned(batch, config.fusion)) is not None:
        batch, voxels = batch.take(few), [(voxel[few], V) for voxel, V in voxels]
    paired = batch.paired
    kept = _kept_at_each_scale(paired, voxels)
    # All sizes are counted at once, so Python waits for a GPU only here.
    counts = count_by_scan(batch.scan, batch.n_scans, torch.stack([kept, kept & paired], dim=1))
    # Of the four usual curves the third is Hilbert's, whose patches are the most compact.
    q = quantise(batch.points[:, :3], batch.scan, batch.n_scans, config.sequence.grid_size)
    codes = serialize(q, batch.scan, curves[2] if len(curves) > 2 else curves[0])

    def patches(codes: Tensor, counts: list[int]) -> Patches:
        return cut_patches(codes.argsort(stable=True), counts, config.fusion.patch_size)

    pair_number, scales = paired.cumsum(0) - 1, []
    for s, (n_points, n_pairs) in enumerate(counts):
        rows = true_rows(kept[s], sum(n_points)) if s else None
        codes_here, views = pick(codes, rows), {}
        if "image" in teachers and any(n_pairs):
            pairs = true_rows(pick(paired, rows), sum(n_pairs))
            source = None if rows is None else pair_number[rows[pairs]]
            views["image"] = View(pairs, source, patches(codes_here[pairs], n_pairs))
        if "sequence" in teachers:
            views["sequence"] = View(None, rows, patches(codes_here, n_points))
        scales.append(TeacherPoints(pick(batch.labels, rows), pick(voxels[s][0], rows), views))
    seen = {t: view.rows for t, view in scales[0].views.items()}
    return {t: batch if rows is None else batch.take(rows) for t, rows in seen.items()}, scales


def _thinned(batch: Batch, config: FusionConfig) -> Rows:
    """Keep at most `max_points` random points, of the `max_scans` scans most in camera view."""
    if config.max_scans is None and config.max_points is None:
        return None
    index = torch.arange(len(batch.scan), device=batch.scan.device)
    if config.max_scans is not None:
        score = segment_sum(batch.paired + 1e-6, batch.scan, batch.n_scans)  # Ties go to size.
        index = index[torch.isin(batch.scan, score.argsort(descending=True)[: config.max_scans])]
    if config.max_points is not None:
        lot = torch.randperm(len(index), device=index.device)[: config.max_points]
        index = index[lot.sort().values]
    return index


def _kept_at_each_scale(paired: Tensor, voxels: list[tuple[Tensor, int]]) -> Tensor:
    """Return which points are fused (scales, N). At the finest scale, all are."""
    # The many points of a coarse voxel share one F_v, so one stands for all: a pair, if any.
    rank = torch.arange(len(paired), device=paired.device).add_(paired, alpha=len(paired))
    # No two ranks are equal and pairs rank highest, so each voxel has just one winner.
    winners = [segment_max(rank, voxel, V)[voxel] == rank for voxel, V in voxels[1:]]
    return torch.stack([torch.ones_like(paired), *winners])
