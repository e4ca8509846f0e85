"""One row of benchmarks.gpu. Each figure is printed as JSON as soon as it is known."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import closing
from itertools import cycle
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from benchmarks.measure import megabytes
from lidarkd_edu import Segmenter, load_config, read_scan
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.runtime import Runtime, choose_device
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.training.loader import Loader
from lidarkd_edu.training.parts import Parts
from lidarkd_edu.training.scans import Scans
from lidarkd_edu.training.setup import new_trainer

WARM_UP = 8
CARD_GB = {"paper": 24, "gpu-small": 8, "laptop": 8, "tiny": 8}
"""One of these gigabytes is left to CUDA itself."""


def rate(work: Callable[[], Any], seconds: float) -> float:
    """Calls a second. Each work ends by copying a result to the CPU, so the device has finished."""
    for _ in range(WARM_UP):
        work()
    calls, start = 0, perf_counter()
    while perf_counter() - start < seconds:
        work()
        calls += 1
    return calls / (perf_counter() - start)


def tell(**figures: float) -> None:
    print(json.dumps(figures), flush=True)


def measure(data: Path, preset: Any, engine: Any, seconds: float, teachers: str) -> None:
    device = choose_device(None)
    workers = min((os.cpu_count() or 1) - 1, 8) if device.type == "cuda" else 0
    # A random ResNet takes as long as ImageNet's, and needs no download.
    changes = {"image": {"pretrained": False}, "train": {"workers": workers}}
    changes["train"]["cached_scans"] = 0  # As on the full dataset, each sample is read from files.
    if device.type == "cuda":  # A step that would not fit the card that the manual names fails.
        whole = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min((CARD_GB[preset] - 1) * 2**30 / whole, 1.0))
    config = load_config(preset, teachers=teachers, **changes)
    scans, group = Scans.find(data, config.train), ProcessGroup(device)
    backend = Runtime(device, "torch" if engine == "published" else engine).backend(training=True)
    batches = TrainingBatches(scans.train, config)
    trainer = new_trainer(batches, data, Parts(), backend, group)

    def step(step_batches: list) -> None:
        if skipped := trainer.step(step_batches, 0.01).get("skipped"):
            print("A step was skipped:", skipped)
            if "memory" in skipped:
                sys.exit(1)

    if engine == "published":
        from benchmarks.cylinder3d_peer import PublishedPipeline, PublishedTraining

        step, label = (
            PublishedTraining(trainer.model.student).step,
            PublishedPipeline(trainer.average),
        )
    else:
        label = Segmenter(trainer.average, device, engine)
    with closing(Loader(batches, group, 0)) as loader:
        speed = config.train.batch_size * rate(lambda: step(loader.next_step()), seconds)
    if teachers == "none":
        tell(alone=speed)
        clouds = cycle([read_scan(frame.scan) for frame in scans.train[:8]])
        tell(label_ms=1000 / rate(lambda: label(next(clouds)), seconds / 3))
        return
    tell(three_branches=speed)
    step([max((batches[n] for n in range(24)), key=lambda batch: len(batch.points)).to(device)])
    if device.type == "cuda":
        tell(peak_gb=torch.cuda.max_memory_allocated() / 1e9)
    else:
        tell(peak_gb=megabytes(Path("/proc/self/status").read_text()) / 1000)


if __name__ == "__main__":
    data, preset, engine, seconds = sys.argv[1:]
    for teachers in ["none"] if engine == "published" else ["none", "both"]:
        measure(Path(data), preset, engine, float(seconds), teachers)
        torch.cuda.empty_cache()
