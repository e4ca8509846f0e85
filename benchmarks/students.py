"""Points in, labels out: our students beside Cylinder3D on spconv."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.measure import Row, count_flop, duration, isolated, race, share_of_ceiling
from lidarkd_edu import Segmenter, load_config
from lidarkd_edu.batch import Batch
from lidarkd_edu.model import LidarKD
from lidarkd_edu.student import Student


def random_cylinder3d(width: int, points: np.ndarray) -> Student:
    """An untrained Cylinder3D. Its norms have seen `points`, so features are of normal size."""
    widths = [width * 2**level for level in range(5)]
    student = LidarKD(
        load_config("paper", teachers="none", student={"widths": widths}, fusion={"scales": 1})
    ).student
    for module in student.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.momentum = 1.0
    with torch.no_grad():
        student(Batch.of_points(torch.from_numpy(points)))
    return student.eval()


def paper_student(scans: dict[str, np.ndarray], trained: Path | None) -> Iterator[Row]:
    from benchmarks.cylinder3d_peer import PublishedPipeline

    student = Student.load(trained) if trained else random_cylinder3d(32, scans["simulated"][::8])
    caveat = "" if trained else " (untrained)"
    ours = [Segmenter(student, "cpu", precision=p) for p in ("float32", "bfloat16")]
    for name, points in scans.items():
        works = [partial(segment, points) for segment in (PublishedPipeline(student), *ours)]
        peer, single, half = race(*works, rounds=3)
        flop = count_flop(works[1])
        same = (works[1]().labels == works[2]().labels).mean()
        yield Row(
            f"`paper` student, float32, {name}",
            duration(peer), duration(single), f"{peer / single:.2f}x faster",
            share_of_ceiling(flop, single),
        )  # fmt: skip
        yield Row(
            f"`paper` student, bfloat16, {name}",
            duration(peer), duration(half),
            f"{peer / half:.2f}x faster; {same:.2%} of labels stay{caveat}",
            share_of_ceiling(flop, half, torch.bfloat16),
        )  # fmt: skip


def shipped_student(scans: dict[str, np.ndarray]) -> Iterator[Row]:
    from benchmarks.cylinder3d_peer import PublishedPipeline

    narrow = PublishedPipeline(random_cylinder3d(8, scans["simulated"][::8]))
    for name, points in scans.items():
        ours = partial(Segmenter.load(device="cpu"), points)
        peer, seconds = race(partial(narrow, points), ours, rounds=7)
        yield Row(
            f"shipped student, {name}",
            duration(peer), duration(seconds), f"{peer / seconds:.1f}x faster",
            share_of_ceiling(count_flop(ours), seconds),
        )  # fmt: skip


def _segmenting(points: np.ndarray) -> Callable[[], Any]:
    segmenter = Segmenter.load(device="cpu")
    segmenter(points[:100])
    return partial(segmenter, points)


def ten_times_the_points(scans: dict[str, np.ndarray]) -> Iterator[Row]:
    for name, points in scans.items():
        # Turned copies fill new voxels. A denser sensor would mostly add points to the same ones.
        turned = (points[:, 0] + 1j * points[:, 1]) * np.exp(0.6j * np.arange(10))[:, None]
        large = np.tile(points, (10, 1))
        large[:, 0], large[:, 1] = turned.real.ravel(), turned.imag.ravel()
        (one, one_mb), (ten, ten_mb) = isolated(_segmenting, points), isolated(_segmenting, large)
        yield Row(
            f"ten times the points, {name}",
            f"one scan: {duration(one)}, {one_mb:.0f} MB", f"{duration(ten)}, {ten_mb:.0f} MB",
            f"{ten / one:.1f}x the time, {ten_mb / one_mb:.1f}x the memory",
        )  # fmt: skip
