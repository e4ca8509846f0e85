"""Whole commands, and the other things that a user waits for."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter

from benchmarks.measure import Row, duration, lidarkd, python, race
from lidarkd_edu import Segmenter, load_config
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.sample import read_sample
from lidarkd_edu.data.scan_files import read_scan
from lidarkd_edu.data.simulator import simulate_scan
from lidarkd_edu.data.tree import Frame


def start_up(frames: list[Frame], scratch: Path) -> Iterator[Row]:
    predict = partial(
        lidarkd, "predict", frames[0].scan, "--out", scratch / "one", "--device", "cpu"
    )
    bare, whole, usage = race(
        partial(python, "import torch"), predict, partial(lidarkd, "--help"), rounds=5
    )
    yield Row(
        "`lidarkd predict`, one scan",
        f"`import torch`: {duration(bare)}", duration(whole),
        f"{whole - bare:+.2f} s",
    )  # fmt: skip
    yield Row("`lidarkd --help`", ours=duration(usage))


def _linked_tree(frames: list[Frame], n_scans: int, root: Path) -> Path:
    for number, frame in enumerate(islice(cycle(frames), n_scans)):
        link = Frame(root / f"sequences/08/velodyne/{number:06d}.bin")
        for path, target in [(link.scan, frame.scan), (link.labels, frame.labels)]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(target.resolve())
    return root


def many_scans(frames: list[Frame], scratch: Path) -> Iterator[Row]:
    few, many = (_linked_tree(frames, n, scratch / f"tree {n}") for n in (20, 200))
    segmenter, scans = Segmenter.load(device="cpu"), [read_scan(f.scan) for f in frames[:200]]

    def network() -> None:
        for points in islice(cycle(scans), 200):
            segmenter(points)

    segmenter(scans[0])
    for command, *options in [("predict", "--out", scratch / "many"), ("evaluate",)]:
        run = partial(lidarkd, command, "--device", "cpu", *options)
        (alone,) = race(network, rounds=1, warm=False)
        start, few_mb = perf_counter(), run(few)
        middle, many_mb = perf_counter(), run(many)
        short, long = middle - start, perf_counter() - middle
        yield Row(
            f"`lidarkd {command}`, 200 scans",
            f"`Segmenter` alone: {duration(alone)}", f"{duration(long)}, {many_mb:.0f} MB",
            f"{long / alone:.2f}x, or {(long - short) / 0.9 / alone:.2f}x past start-up; "
            f"20 scans take {few_mb:.0f} MB",
        )  # fmt: skip


def waits(frames: list[Frame], scratch: Path) -> Iterator[Row]:
    def timed(work: str, function: partial, rounds: int = 1) -> Row:
        (seconds,) = race(function, rounds=rounds, warm=rounds > 1)
        return Row(work, ours=duration(seconds))

    config = load_config("paper")
    yield timed("read and prepare a scan", partial(read_sample, frames[0], config, False), 9)
    yield timed("the same with its image", partial(read_sample, frames[0], config, True), 9)
    for preset in ("laptop", "paper"):
        batches, steps = TrainingBatches(frames[:4], load_config(preset)), iter(range(99))
        step = partial(lambda b, s: b[next(s)], batches, steps)
        yield timed(f"augment a `{preset}` batch", step, 31)
    for columns in (512, 8192):
        n_points = len(simulate_scan(1, columns).points)
        yield timed(f"simulate {n_points:,} points", partial(simulate_scan, 1, columns), 3)
    yield timed(
        "`lidarkd simulate`, 8 scans", partial(lidarkd, "simulate", "--out", scratch / "sim")
    )
    points = read_scan(frames[0].scan)
    for cloud in (points[::100], points, points.repeat(10, axis=0)):
        cloud.tofile(scan := scratch / "shown.bin")
        show = partial(lidarkd, "show", scan, "--out", scratch / "page.html", "--device", "cpu")
        yield timed(f"`lidarkd show`, {len(cloud):,} points", show)
    demo = partial(lidarkd, "demo", "--out", scratch / "demo", "--device", "cpu")
    yield timed("`lidarkd demo`", demo)
