"""Curves and the sequence branch, beside Point Transformer V3 if a checkout of it is given."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.measure import Row, count_flop, duration, isolated, race, share_of_ceiling
from lidarkd_edu import curves, load_config
from lidarkd_edu.batch import Batch
from lidarkd_edu.branches.sequence import SequenceBranch
from lidarkd_edu.pooling import DGridPool, GridPool, Pool
from lidarkd_edu.serialization import DEPTH, FOUR_CURVES, quantise, tokenize


def _import_ptv3(checkout: Path, module: str) -> Any:
    sys.path.append(str(checkout.resolve().parent))
    return import_module(f"{checkout.resolve().name}.{module}")


def _cells(batch: Batch) -> torch.Tensor:
    return quantise(batch.points[:, :3], batch.scan, 1, 0.05)


def _four_codes(q: torch.Tensor) -> list[torch.Tensor]:
    return [curves.encode(q, order, DEPTH) for order in curves.ORDERS]


def _four_sorts(codes: list[torch.Tensor]) -> list[torch.Tensor]:
    return [code.argsort() for code in codes]


def _ptv3_codes(q: torch.Tensor, checkout: Path) -> list[torch.Tensor]:
    encode, depth = _import_ptv3(checkout, "serialization").encode, int(q.max()).bit_length()
    return [encode(q, None, depth, order) for order in curves.ORDERS]


def four_orders(scans: dict[str, np.ndarray], ptv3: Path | None) -> Iterator[Row]:
    for name, points in scans.items():
        q = _cells(Batch.of_points(torch.from_numpy(points)))
        ours, sorts = race(partial(_four_codes, q), partial(_four_sorts, _four_codes(q)), rounds=21)
        reference = f"their sorts: {duration(sorts)}"
        if ptv3:
            reference += f"; PTv3: {duration(*race(partial(_ptv3_codes, q, ptv3), rounds=3))}"
        yield Row(
            f"four curve orders, {name}",
            reference, duration(ours), f"{ours / sorts:.2f}x the sorts",
        )  # fmt: skip


def _ours(points: np.ndarray, pool: Pool) -> Callable[[], Any]:
    branch = SequenceBranch(load_config("paper").sequence, pool, FOUR_CURVES).eval()
    return partial(torch.no_grad()(branch), Batch.of_points(torch.from_numpy(points)))


def _theirs(points: np.ndarray, checkout: Path) -> Callable[[], Any]:
    model = _import_ptv3(checkout, "model").PointTransformerV3(4, enable_flash=False).eval()
    for module in model.modules():
        if type(module).__name__ == "SubMConv3d":
            module.train()  # spconv's CPU build adds a bias only in this mode.
    batch = Batch.of_points(torch.from_numpy(points))
    tokens, kept, _ = tokenize(batch.points[:, :3], _cells(batch), batch.scan, FOUR_CURVES, False)
    scan = {"feat": batch.points[kept], "coord": tokens.p, "grid_coord": tokens.q.int()}
    return partial(torch.no_grad()(model), scan | {"offset": torch.tensor([len(kept)])})


def sequence_branch(scans: dict[str, np.ndarray], ptv3: Path | None) -> Iterator[Row]:
    for name, points in scans.items():
        grid, grid_mb = isolated(_ours, points, GridPool)
        dynamic, _ = isolated(_ours, points, DGridPool)
        reference, result = "no --ptv3 given", ""
        if ptv3:
            peer, peer_mb = isolated(_theirs, points, ptv3)
            reference = f"{duration(peer)}, {peer_mb:.0f} MB"
            result = f"{peer / grid:.2f}x faster, {grid_mb / peer_mb:.0%} of the memory"
        yield Row(
            f"sequence branch, {name}",
            reference, f"{duration(grid)}, {grid_mb:.0f} MB", result,
            share_of_ceiling(count_flop(_ours(points, GridPool)), grid),
        )  # fmt: skip
        yield Row(
            f"the same with D-GridPool, {name}",
            f"GridPool: {duration(grid)}", duration(dynamic),
            f"{dynamic / grid:.2f}x the time",
            share_of_ceiling(count_flop(_ours(points, DGridPool)), dynamic),
        )  # fmt: skip
