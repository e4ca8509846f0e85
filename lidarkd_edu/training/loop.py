"""A whole run: from a config and a folder of scans to a student's file."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import count
from math import ceil
from pathlib import Path
from time import perf_counter

import torch
import yaml
from torch.utils.data import DataLoader

from lidarkd_edu.choices import Engine, Precision, Segments
from lidarkd_edu.config import Config
from lidarkd_edu.curves import Curve
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.simulator import sample_folder
from lidarkd_edu.data.tree import SPLITS, find_frames, labelled, require_frames, sequences_folder
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.files import write_whole
from lidarkd_edu.fusion import MakeFusion
from lidarkd_edu.losses import Distill
from lidarkd_edu.metrics import Scores
from lidarkd_edu.model import LidarKD
from lidarkd_edu.pooling import Pool
from lidarkd_edu.runtime import choose_backend, choose_device
from lidarkd_edu.segmenter import Segmenter
from lidarkd_edu.student import FILE_NAME, Student
from lidarkd_edu.training.evaluation import score_model
from lidarkd_edu.training.report import progress_bar, say
from lidarkd_edu.training.trainer import Trainer, new_loss

SAVE_EVERY = 300.0
"""Seconds between saves of the student, which is all that a killed run leaves."""


@dataclass(frozen=True)
class Run:
    """What training leaves."""

    student: Student
    steps: int
    scores: Scores | None
    """On sequence 08, if the data has labelled scans of it."""


def train(
    config: Config,
    data: Path | str | None = None,
    out: Path | str | None = None,
    *,
    pool: Pool | None = None,
    curves: Sequence[Curve] | None = None,
    fusion: MakeFusion | None = None,
    distill: Distill | None = None,
    device: str | None = None,
    engine: Engine = "auto",
    segments: Segments = "torch",
    precision: Precision = "auto",
    quiet: bool = False,
) -> Run:
    """Train on the SemanticKITTI tree `data`, or by default on the simulated sample.

    The run is written to the folder `out`, if given. `pool`, `curves`, `fusion` and `distill`
    replace the library's own parts with yours.
    """
    out = None if out is None else Path(out).expanduser()
    if out and _holds_a_run(out):
        raise LidarKDError(f"{out} already holds a run. Choose another --out, or delete that one.")
    on = choose_device(device)
    backend = choose_backend(engine, segments, on, training=True, precision=precision)
    source = "the simulated sample" if data is None else str(data)
    data = sample_folder() if data is None else Path(data).expanduser()
    frames = require_frames(data, config.train.sequences or SPLITS["train"], need_labels=True)
    held_out = labelled(find_frames(data, set(SPLITS["valid"]) - set(config.train.sequences or ())))
    batches = TrainingBatches(frames, config)

    torch.manual_seed(config.train.seed)
    model = LidarKD(_with_local_weights(config, data), pool, curves, fusion).to(on)
    trainer = Trainer(model, new_loss(config.loss, batches.frequency, on, distill))
    camera = f", {batches.n_images} with an image" if config.uses_image else ""
    say(f"Training on {len(frames)} scans of {source}{camera}.", quiet)
    engine_name = backend.engine + " in bfloat16" * (backend.bfloat16 and backend.engine == "torch")
    say(f"Teachers: {config.teachers}. Device: {on}. Engine: {engine_name}.", quiet)
    if out:
        parts = {"pool": pool, "curves": curves, "fusion": fusion, "distill": distill}
        _write_config(out, config, [name for name, part in parts.items() if part])

    try:
        with backend.active():
            _run_steps(trainer, batches, on, out, quiet)
    except FloatingPointError as error:
        raise LidarKDError(
            f"At step {trainer.steps + 1} these were not finite: {error}. "
            "Lower train.learning_rate in a config, and train again with a new --out."
        ) from None
    finally:
        # Also after Ctrl-C or an error, so that what was learnt is not lost.
        if out and (trainer.steps or config.train.steps == 0):
            trainer.save_student(out / FILE_NAME)
            say(f"Saved the student after {trainer.steps} steps: {out / FILE_NAME}", quiet)

    scores = None
    if held_out:
        scores = score_model(
            Segmenter(trainer.average, on, engine, segments, precision), held_out, quiet
        )
        if out:
            write_whole(out / "scores.json", json.dumps(asdict(scores), indent=1).encode())
    return Run(trainer.average, trainer.steps, scores)


def _run_steps(
    trainer: Trainer, batches: TrainingBatches, device: torch.device, out: Path | None, quiet: bool
) -> None:
    """Train, while showing progress and keeping the run folder up to date."""
    saved_at = 0.0
    with progress_bar("Training", quiet) as show:
        for progress, record in _steps(trainer, batches, device):
            show(progress, f"step {record['step']}, loss {record['loss']:.2f}")
            if out:
                with (out / "metrics.jsonl").open("a", encoding="utf-8") as log:
                    print(json.dumps(record), file=log)
                if record["seconds"] - saved_at >= SAVE_EVERY:
                    saved_at = record["seconds"]
                    trainer.save_student(out / FILE_NAME)


def _steps(
    trainer: Trainer, batches: TrainingBatches, device: torch.device
) -> Iterator[tuple[float, dict[str, float]]]:
    """Train until the steps or minutes are spent. Yields each step's progress and log record."""
    config = trainer.config
    steps = config.steps
    if steps is None and config.minutes is None:
        steps = ceil(config.epochs * len(batches.frames) / config.batch_size)
    numbers = range(sys.maxsize if steps is None else steps)
    loader = DataLoader(batches, batch_size=None, sampler=numbers, num_workers=config.workers)
    start, progress = perf_counter(), 0.0
    for step, batch in zip(count(1), loader):
        report = trainer.step(batch.to(device), progress)
        seconds = perf_counter() - start
        progress = step / steps if steps else seconds / (60 * (config.minutes or 0))
        yield progress, {"step": step, "seconds": round(seconds, 3), "world_size": 1, **report}
        if progress >= 1:
            return


def _holds_a_run(out: Path) -> bool:
    """Whether training here would replace something. A run that never took a step left nothing."""
    log = out / "metrics.jsonl"
    started = log.stat().st_size > 0 if log.exists() else (out / "config.yaml").exists()
    return started or (out / FILE_NAME).exists()


def _with_local_weights(config: Config, data: Path) -> Config:
    """Use the ResNet34 weights that `lidarkd download` put beside the scans, if it did."""
    file = sequences_folder(data).resolve().parent / "resnet34.a1_in1k.safetensors"
    if config.image.weights or not file.exists():
        return config
    return config.model_copy(
        update={"image": config.image.model_copy(update={"weights": str(file)})}
    )


def _write_config(out: Path, config: Config, own_parts: list[str]) -> None:
    text = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, default_flow_style=None)
    if own_parts:
        text = f"# Trained with the caller's own: {', '.join(own_parts)}\n{text}"
    write_whole(out / "config.yaml", text.encode())
    (out / "metrics.jsonl").touch()
