from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.stats import spearmanr
from torch.testing import assert_close

from lidarkd_edu import load_config
from lidarkd_edu.branches.sequence import Layout, SequenceBranch
from lidarkd_edu.pooling import (
    DGridPool,
    GridPool,
    RangeDGridPool,
    dynamic_levels,
    merge_cells,
    spacing,
)
from lidarkd_edu.serialization import FOUR_CURVES, cut_patches, quantise, tokenize


def tokens_of(p, scan):
    q = quantise(p, scan, int(scan.max()) + 1, 0.05)
    return tokenize(p, q, scan, FOUR_CURVES, at_random=False)[0]


@pytest.fixture
def tokens(batch):
    return tokens_of(batch.points[:, :3], batch.scan)


def test_the_last_patch_borrows_from_the_one_before():
    patches = cut_patches(torch.arange(10), [10], 4)
    assert patches.index.tolist() == [[0, 1, 2, 3], [4, 5, 6, 7], [6, 7, 8, 9]]
    assert patches.slot.tolist() == [0, 1, 2, 3, 4, 5, 6, 7, 10, 11]
    assert patches.mask is None


def test_cuts_made_once_serve_any_order():
    counts, order = [3, 19], torch.cat([torch.randperm(3), 3 + torch.randperm(19)])
    moved, cut = (
        cut_patches(torch.arange(22), counts, 8).along(order),
        cut_patches(order, counts, 8),
    )
    torch.testing.assert_close(vars(moved), vars(cut))


@pytest.mark.parametrize("counts", [[1], [8], [9, 3], [0, 17, 0, 8, 2], [3, 5]])
def test_patches_stay_in_one_scan_and_merge_back(counts):
    scan = torch.repeat_interleave(torch.tensor(counts))
    patches = cut_patches((scan + torch.rand(len(scan)) / 2).argsort(), counts, 8)
    assert (scan[patches.index] == scan[patches.index[:, :1]]).all()
    x = torch.randn(len(scan), 2)
    assert torch.equal(patches.merge(patches.split(x)), x)
    for row, index in enumerate(patches.index):
        visible = index if patches.mask is None else index[patches.mask[row]]
        assert len(visible.unique()) == len(visible) == min(8, counts[scan[index[0]]])


@pytest.mark.parametrize("at_random", [False, True])
def test_each_point_has_the_token_of_its_cell(batch, at_random):
    p = batch.points[:, :3]
    q = quantise(p, batch.scan, 2, 0.2)
    tokens, kept, token = tokenize(p, q, batch.scan, FOUR_CURVES, at_random)
    assert len(kept) == len(torch.cat([batch.scan[:, None], q], 1).unique(dim=0)) < len(p)
    assert torch.equal(tokens.q[token], q)
    assert torch.equal(tokens.scan[token], batch.scan)


def test_spacing_equals_a_loop():
    scan = torch.tensor([0] * 60 + [1] + [2] * 5)
    tokens = tokens_of(10 * torch.rand(66, 3), scan)
    expected = []
    for i in range(66):
        near = [j for j in range(66) if 0 < abs(i - j) <= 16 and scan[j] == scan[i]]
        distances = sorted((tokens.p[i] - tokens.p[j]).norm().item() for j in near)[:8]
        expected.append(sum(distances) / max(len(distances), 1))
    assert_close(spacing(tokens), torch.tensor(expected))


def test_spacing_ranks_tokens_as_true_nearest_neighbours_do(tokens):
    first = tokens.scan == 0
    p = tokens.p[first].numpy()
    exact = KDTree(p).query(p, k=9)[0][:, 1:].mean(1)
    assert spearmanr(exact, spacing(tokens)[first]).statistic > 0.85


@pytest.mark.parametrize("stage", [1, 3])
def test_levels_equal_the_rule_written_out(tokens, stage):
    d = torch.randint(5, tokens.z.shape).float()  # Whole numbers give ties between regions.
    expected = np.empty(len(d), dtype=int)
    region = (tokens.z >> 3 * (stage + 1)).numpy()
    for scan in range(2):
        own = (tokens.scan == scan).numpy()
        b = 0
        for _, code in sorted((d.numpy()[region == r].mean(), r) for r in set(region[own])):
            expected[region == code] = stage - 1 + 3 * b // own.sum()
            b += (region == code).sum()
    assert dynamic_levels(tokens, d, stage).tolist() == expected.tolist()


@pytest.mark.parametrize("pool", [DGridPool, RangeDGridPool])
def test_dynamic_cells_never_overlap(tokens, pool):
    for stage in range(1, 5):
        _, coarse, cell = pool(2, 2, stage)(torch.randn(len(tokens.z), 2), tokens)
        assert len(coarse.level.unique()) == 3
        # Each token lies in its cell's cube...
        level = coarse.level[cell, None]
        assert torch.equal(tokens.q >> level, coarse.q[cell] >> level)
        assert (level[:, 0] >= tokens.level).all()
        # ...and no cube is another, or lies inside another.
        rows = zip(coarse.scan.tolist(), coarse.level.tolist(), coarse.q.tolist(), strict=True)
        cells = list(rows)
        cubes = {(s, lv, *(v >> lv for v in q)) for s, lv, q in cells}
        assert len(cubes) == len(cells)
        above = {(s, up, *(v >> up for v in q)) for s, lv, q in cells for up in range(lv + 1, 6)}
        assert not cubes & above
        tokens = coarse


def test_cubes_are_counted_rightly_even_if_cells_overlap(tokens):
    coarse, _ = merge_cells(tokens, torch.randint_like(tokens.level, 5))
    for some in (tokens, coarse, replace(coarse, n_cubes=None)):
        assert some.counts == some.scan.bincount().tolist()
        for level in (0, 1, 2, 5, 16):
            places = torch.column_stack([some.scan, some.q >> level])
            assert some.occupied(level) == len(places.unique(dim=0))


@pytest.mark.parametrize("stage", [0, 3])
def test_a_convolution_reads_the_mean_of_each_voxels_tokens(tokens, stage):
    x, places = torch.randn(len(tokens.z), 2), torch.column_stack([tokens.scan, tokens.q >> stage])
    read = Layout(tokens, stage, 8, shuffle=False).convolve(lambda on_grid, _: on_grid, x)
    for i in range(0, len(x), 97):
        assert_close(read[i], x[(places == places[i]).all(1)].mean(0))


def test_a_forced_level_gives_gridpools_cells(tokens):
    class Forced(DGridPool):
        def levels(self, tokens):
            return torch.full_like(tokens.level, self.stage)

    for stage in range(1, 5):
        x = torch.randn(len(tokens.z), 2)
        _, coarse, cell = GridPool(2, 2, stage)(x, tokens)
        assert torch.equal(Forced(2, 2, stage)(x, tokens)[2], cell)
        cubes = torch.cat([tokens.scan[:, None], tokens.q >> stage], 1)
        assert len(cubes.unique(dim=0)) == len(coarse.z)
        assert torch.equal(cubes[:, 1:], coarse.q[cell] >> stage)
        tokens = coarse


def test_attention_pooling_equals_a_loop():
    pool, h, cell = DGridPool(4, 4, 1), torch.randn(30, 4), torch.arange(30) // 7
    torch.nn.init.normal_(pool.u)
    expected = [(h[cell == c] @ pool.u).softmax(0) @ h[cell == c] for c in range(5)]
    assert_close(pool.aggregate(h, cell, 5), torch.stack(expected))


def test_the_range_rule_divides_by_range(tokens):
    ratio = DGridPool(2, 2, 1).sparsity(tokens) / RangeDGridPool(2, 2, 1).sparsity(tokens)
    assert_close(ratio, tokens.p.norm(dim=1))


def test_the_paper_size_is_ptv3s():
    with torch.device("meta"):
        branch = SequenceBranch(load_config("paper").sequence, GridPool, FOUR_CURVES)
    assert sum(p.numel() for p in branch.parameters()) == 46_158_272
