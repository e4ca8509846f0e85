"""A whole run: from a config and a folder of scans to a student's file and its scores."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from math import pi
from pathlib import Path

from lidarkd_edu.branches.encoders import MakeEncoder
from lidarkd_edu.config import Config, change_config
from lidarkd_edu.curves import Curve
from lidarkd_edu.data.census import WHOLE
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.evaluation import score_model, score_record
from lidarkd_edu.few_labels.recipe import PLANS
from lidarkd_edu.fusion import MakeFusion
from lidarkd_edu.losses import Distill, FeatureLoss
from lidarkd_edu.metrics import Scores
from lidarkd_edu.pooling import Pool
from lidarkd_edu.runtime import Runtime, choose_device
from lidarkd_edu.segmenter import Segmenter
from lidarkd_edu.student import MakeTrunk, Student
from lidarkd_edu.support.choices import Engine, Precision, Segments
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.terminal import counted, say
from lidarkd_edu.training.folder import RunFolder
from lidarkd_edu.training.heads import score_heads
from lidarkd_edu.training.identity import identify
from lidarkd_edu.training.loop import Loop
from lidarkd_edu.training.parts import Parts
from lidarkd_edu.training.scans import Scans
from lidarkd_edu.training.setup import new_trainer, settle, starting_point


@dataclass(frozen=True)
class Run:
    """What training leaves."""

    student: Student
    steps: int
    scores: Scores | None
    """On sequence 08 or those of `validate_on`, if the data has them and training left them out."""


def train(
    config: Config,
    data: Path | str | None = None,
    out: Path | str | None = None,
    *,
    resume: bool = False,
    pool: Pool | None = None,
    curves: Sequence[Curve] | Curve | None = None,
    fusion: MakeFusion | None = None,
    distill: Distill | None = None,
    encoder: MakeEncoder | None = None,
    trunk: MakeTrunk | None = None,
    feature_loss: FeatureLoss | None = None,
    validate_on: Sequence[int] | None = None,
    unlabelled: Sequence[Path | str] | Path | str = (),
    device: str | None = None,
    engine: Engine = "auto",
    segments: Segments = "torch",
    precision: Precision = "auto",
    quiet: bool = False,
) -> Run:
    """Train on the SemanticKITTI tree `data`, or by default on the simulated sample.

    The run is written to the folder `out`, if given. With `resume`, a run that is there goes on.
    `pool`, `curves`, `fusion`, `distill`, `encoder` and `trunk` replace the library's own parts
    with yours, and `feature_loss` adds one. `validate_on` and `unlabelled` set those of `train`.
    """
    if validate_on is not None:
        config = change_config(config, train={"validate_on": validate_on})
    config = with_unlabelled(config, unlabelled)
    parts = Parts(
        pool, curves, fusion, distill, encoder=encoder, trunk=trunk, feature_loss=feature_loss
    )
    runtime = Runtime(choose_device(device), engine, segments, precision)
    folder = None if out is None else RunFolder(out)
    return run_training(config, data, folder, resume, parts, runtime, quiet)


def with_unlabelled(config: Config, folders: Sequence[Path | str] | Path | str) -> Config:
    """Record the folders in full, so that the run can go on from anywhere."""
    given = [folders] if isinstance(folders, Path | str) else folders
    paths = [str(Path(f).expanduser().absolute()) for f in given or config.train.unlabelled]
    return change_config(config, train={"unlabelled": paths})


def run_training(
    config: Config,
    data: Path | str | None,
    folder: RunFolder | None,
    resume: bool,
    parts: Parts,
    runtime: Runtime,
    quiet: bool,
    given: Scans | None = None,
    headings: int = 1,
) -> Run:
    """`train`, with its keywords gathered up.

    `given` scans replace those of `data`. The record of the scores has so many `headings`.
    """
    group = ProcessGroup.join(runtime.device)
    quiet, runtime = quiet or not group.is_main, runtime._replace(device=group.device)
    backend = runtime.backend(training=True)
    if len(choices := set(group.gather(str(backend)))) > 1:
        raise LidarKDError(f"The processes chose {sorted(choices)}. Give --engine and --precision.")
    checkpoint = folder.checkpoint if folder and resume and folder.checkpoint.exists() else None
    config, start = starting_point(config, checkpoint, parts.trunk)
    config, scans = group.on_all(
        lambda: settle(config, given or Scans.find(data, config.train), parts, checkpoint, quiet)
    )

    with ExitStack() as held:
        if folder:
            identity = identify(config, scans, group.size, parts)
            group.on_main(lambda: folder.claim(held, identity, resume))
        batches = TrainingBatches(scans.train, config, scans.census.share < WHOLE)
        trainer = new_trainer(batches, scans.folder, parts, backend, group, start)
        if folder:
            folder.restore(trainer)
            group.on_main(lambda: folder.begin(config, list(parts.given()), trainer.steps))

        source = "the simulated sample" if data is None else data
        camera = f", {batches.n_images:,} with an image" if config.uses_image else ""
        devices = group.device if group.size == 1 else f"{group.size} x {group.device.type}"
        say(f"Training on {counted(len(scans.train), 'scan')} of {source}{camera}.", quiet)
        more = f", and {counted(len(scans.unlabelled), 'scan')} with none" * bool(scans.unlabelled)
        found = f"Found {scans.census.describe(len(scans.train))}{more}."
        say(f"{found} {PLANS.get(config.teachers, '')}".strip(), quiet)
        say(f"Teachers: {config.teachers}. Device: {devices}. Engine: {backend}.", quiet)
        say(f"Resuming after step {trainer.steps}.", quiet or not trainer.steps)
        for note in scans.notes(config) + batches.notes:
            say(note, quiet)
        tutor = None
        if config.uses_tutor:
            from lidarkd_edu.training.tutoring import Tutor  # It loads scipy, which is slow.

            tutor = Tutor(config, scans, runtime, group, parts.encoder, quiet)
        own_folder = folder if group.is_main else None
        (loop := Loop(trainer, batches, scans.held_out, own_folder, quiet, tutor)).run()
        scores = None
        if scans.held_out:
            scores = _score(loop, Segmenter(trainer.average, *runtime), headings)
    return Run(trainer.average, trainer.steps, scores)


def _score(loop: Loop, segmenter: Segmenter, headings: int) -> Scores:
    """Score the finished student, and record that with its heads' scores on the same scans."""
    trainer, frames = loop.trainer, loop.held_out
    scores = score_model(segmenter, frames, loop.quiet, loop.group)
    turns = [2 * pi * n / headings for n in range(1, headings)]
    turned = [scores, *(score_model(segmenter, frames, True, loop.group, yaw) for yaw in turns)]

    def record() -> None:
        if loop.folder:
            heads = loop.final_heads or score_heads(trainer.model, frames, trainer.backend)
            if loop.tutor:
                heads = heads | loop.tutor.scores(trainer.average, trainer.backend)
            whole = score_record(scores, "valid", frames, segmenter) | {"heads": heads}
            whole["headings"] = [{"accuracy": s.accuracy, "iou": s.iou} for s in turned]
            loop.folder.write_scores(whole, frames)

    loop.group.on_main(record)
    return scores
