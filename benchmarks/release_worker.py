"""One side of `benchmarks.releases`. It runs on whichever release of the package it finds.

Each line of its input asks for one round of a work, and is answered with the seconds of one call.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from lidarkd_edu import Segmenter, load_config, read_scan, runtime
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.tree import find_frames
from lidarkd_edu.model import LidarKD
from lidarkd_edu.training.trainer import Trainer, new_loss

CPU = torch.device("cpu")
Work = Callable[[int], Any]
"""Takes the number of the call. As in real use, each call has other points than the last."""


def labelling(data: Path, segmenter: Segmenter) -> Work:
    scans = [read_scan(path) for path in sorted(data.glob("**/velodyne/*.bin"))[:200:5]]
    return lambda n: segmenter(scans[n % len(scans)])


def shipped(data: Path) -> Work:
    return labelling(data, Segmenter.load(device="cpu"))


def paper(data: Path) -> Work:
    student = LidarKD(load_config("paper", teachers="none")).student.eval()
    for name, variance in student.named_buffers():
        if name.endswith("running_var"):  # Else features fade into numbers that are slow to add.
            variance.fill_(0.1)
    return labelling(data, Segmenter(student, "cpu", precision="float32"))


def laptop(data: Path) -> Work:
    # Both releases get the same samples, whatever their presets now say.
    augmentation = {"crop_degrees": 45, "mix": 0.25, "paste": 4, "simulated_scans": 0}
    config = load_config("laptop", teachers="none", augmentation=augmentation)
    batches = TrainingBatches(find_frames(data, range(8))[:40], config)
    if older := getattr(runtime, "choose_backend", None):
        backend = older("auto", "torch", CPU, training=True)
    else:
        backend = runtime.Runtime(CPU).backend(training=True)
    trainer = Trainer(LidarKD(config), new_loss(config.loss, batches.frequency, CPU), backend)
    return lambda n: trainer.step(batches[n], 0.5)


def show(data: Path) -> Work:
    scan, scratch = find_frames(data.resolve(), [8])[0].scan, TemporaryDirectory()
    command = [sys.executable, "-m", "lidarkd_edu", "show", str(scan), "--out", "page.html"]
    # In an empty folder, since Python would take a package that it finds where it starts.
    return lambda _: subprocess.run(command, cwd=scratch.name, check=True, capture_output=True)


if __name__ == "__main__":
    name, data = sys.argv[1:]
    torch.manual_seed(0)
    work, numbers = globals()[name](Path(data)), count()
    # On one thread, the process's own clock leaves out the time that others had the core.
    alone = torch.get_num_threads() == 1 and name != "show"  # That runs in a child.
    clock = time.process_time if alone else time.perf_counter
    for calls in map(int, sys.stdin):
        start = clock()
        for _ in range(calls):
            work(next(numbers))
        print((clock() - start) / calls, flush=True)
