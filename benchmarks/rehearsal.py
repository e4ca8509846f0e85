"""A rehearsal at the full dataset's size: `python -m benchmarks.rehearsal DATA`.

The 43,552 frames are links to the few that DATA has, so the disk's own speed is not measured.
"""

import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
import typer

from lidarkd_edu import load_config
from lidarkd_edu.data.audit import FRAMES
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.tree import SPLITS, Frame, find_frames
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.training.folder import RunFolder
from lidarkd_edu.training.loader import Loader


def link_tree(data: Path, root: Path) -> None:
    for number, count in enumerate(FRAMES):
        frames = [f for f in find_frames(data, [number % 11]) if f.image.exists()]
        sequence = root / f"sequences/{number:02d}"
        for folder in ["velodyne", "image_2"] + ["labels"] * (number < 11):
            (sequence / folder).mkdir(parents=True)
        (sequence / "calib.txt").symlink_to(frames[0].calibration)
        for index, frame in zip(range(count), cycle(frames)):
            link = Frame(sequence / f"velodyne/{index:06d}.bin")
            for kind in ["scan", "image"] + ["labels"] * (number < 11):
                getattr(link, kind).symlink_to(getattr(frame, kind))


def watch_training(root: Path, preset: str, steps: int) -> None:
    """Time the whole command up to its first finished step, then watch all its processes."""
    folder, config = RunFolder(root / preset), root / "workers.yaml"
    config.write_text("train: {workers: 1}")
    train = ["train", root, "--out", folder.path, "--preset", preset, "--config", config]
    start, memory = time.perf_counter(), {}
    run = psutil.Popen([sys.executable, "-m", "lidarkd_edu", *train, "--steps", "99999"])
    while not (log := folder.read_log()) and run.poll() is None:
        time.sleep(0.05)
    waited = time.perf_counter() - start
    print(f"{preset}: the first step ends at {waited:.1f} s, and took {log[0]['seconds']:.1f} s.")
    while (step := len(folder.read_log())) < steps and run.poll() is None:
        memory[step] = sum(p.memory_full_info().pss for p in [run, *run.children()]) / 1e6
        time.sleep(1)
    run.terminate()
    run.wait()
    by_hundred = [[mb for s, mb in memory.items() if s // 100 == h] for h in range(steps // 100)]
    print("Median MB in each hundred steps:", [round(np.median(part)) for part in by_hundred])


def time_loading(root: Path) -> None:
    config = load_config("paper", train={"workers": 1})
    batches = TrainingBatches(find_frames(root, SPLITS["train"]), config)
    loader = Loader(batches, ProcessGroup(torch.device("cpu")), 0)
    loader.next_step()
    start = time.perf_counter()
    samples = sum(loader.next_step()[0].n_scans for _ in range(100))
    print(
        f"One worker loads {samples / (time.perf_counter() - start):.1f} `paper` samples a second."
    )


def main(data: Path, steps: int = 500) -> None:
    """DATA needs a scan with an image in each of the sequences 00 to 10."""
    with TemporaryDirectory() as scratch:
        link_tree(data.resolve(), root := Path(scratch))
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "lidarkd_edu", "check", root], check=True)
        print(f"`lidarkd check` takes {time.perf_counter() - start:.1f} s.")
        time_loading(root)
        watch_training(root, "laptop", 0)
        watch_training(root, "tiny", steps)


if __name__ == "__main__":
    typer.run(main)
