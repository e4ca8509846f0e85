"""A whole run: from a config and a folder of scans to a student's file and its scores."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from lidarkd_edu.branches.encoders import MakeEncoder
from lidarkd_edu.config import Config, change_config
from lidarkd_edu.curves import Curve
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.evaluation import score_model, score_record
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
from lidarkd_edu.training.setup import Scans, new_trainer, starting_point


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
    device: str | None = None,
    engine: Engine = "auto",
    segments: Segments = "torch",
    precision: Precision = "auto",
    quiet: bool = False,
) -> Run:
    """Train on the SemanticKITTI tree `data`, or by default on the simulated sample.

    The run is written to the folder `out`, if given. With `resume`, a run that is there goes on.
    `pool`, `curves`, `fusion`, `distill`, `encoder` and `trunk` replace the library's own parts
    with yours, and `feature_loss` adds one. `validate_on` sets `train.validate_on`.
    """
    if validate_on is not None:
        config = change_config(config, train={"validate_on": validate_on})
    parts = Parts(
        pool, curves, fusion, distill, encoder=encoder, trunk=trunk, feature_loss=feature_loss
    )
    runtime = Runtime(choose_device(device), engine, segments, precision)
    folder = None if out is None else RunFolder(out)
    return run_training(config, data, folder, resume, parts, runtime, quiet)


def run_training(
    config: Config,
    data: Path | str | None,
    folder: RunFolder | None,
    resume: bool,
    parts: Parts,
    runtime: Runtime,
    quiet: bool,
) -> Run:
    """`train`, with its keywords gathered up."""
    parts.check(config.teachers)
    group = ProcessGroup.join(runtime.device)
    quiet, runtime = quiet or not group.is_main, runtime._replace(device=group.device)
    backend = runtime.backend(training=True)
    if len(choices := set(group.gather(str(backend)))) > 1:
        raise LidarKDError(f"The processes chose {sorted(choices)}. Give --engine and --precision.")
    checkpoint = folder.checkpoint if folder and resume and folder.checkpoint.exists() else None
    config, start = starting_point(config, checkpoint, parts.trunk)
    scans = group.on_all(
        lambda: Scans.find(data, config.train).checked(config.classes, config.uses_image)
    )

    with ExitStack() as held:
        if folder:
            identity = identify(config, scans.train, group.size, parts)
            group.on_main(lambda: folder.claim(held, identity, resume))
        batches = TrainingBatches(scans.train, config)
        trainer = new_trainer(batches, scans.folder, parts, backend, group, start)
        if folder:
            folder.restore(trainer)
            group.on_main(lambda: folder.begin(config, list(parts.given()), trainer.steps))

        source = "the simulated sample" if data is None else data
        camera = f", {batches.n_images:,} with an image" if config.uses_image else ""
        devices = group.device if group.size == 1 else f"{group.size} x {group.device.type}"
        say(f"Training on {counted(len(scans.train), 'scan')} of {source}{camera}.", quiet)
        say(f"Teachers: {config.teachers}. Device: {devices}. Engine: {backend}.", quiet)
        say(f"Resuming after step {trainer.steps}.", quiet or not trainer.steps)
        for note in scans.notes + batches.notes:
            say(note, quiet)
        loop = Loop(trainer, batches, scans.held_out, folder if group.is_main else None, quiet)
        loop.run()
        scores = _score(loop, Segmenter(trainer.average, *runtime)) if scans.held_out else None
    return Run(trainer.average, trainer.steps, scores)


def _score(loop: Loop, segmenter: Segmenter) -> Scores:
    """Score the finished student, and record that with its heads' scores on the same scans."""
    trainer, frames = loop.trainer, loop.held_out
    scores = score_model(segmenter, frames, loop.quiet, loop.group)

    def record() -> None:
        if loop.folder:
            heads = loop.final_heads or score_heads(trainer.model, frames, trainer.backend)
            whole = score_record(scores, "valid", frames, segmenter) | {"heads": heads}
            loop.folder.write_scores(whole, frames)

    loop.group.on_main(record)
    return scores
