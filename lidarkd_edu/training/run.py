"""A whole run: from a config and a folder of scans to a student's file and its scores."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from lidarkd_edu.choices import Engine, Precision, Segments
from lidarkd_edu.config import Config
from lidarkd_edu.curves import Curve
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.evaluation import score_model, statement
from lidarkd_edu.fusion import MakeFusion
from lidarkd_edu.losses import Distill
from lidarkd_edu.metrics import Scores
from lidarkd_edu.pooling import Pool
from lidarkd_edu.report import counted, say
from lidarkd_edu.runtime import choose_backend, choose_device
from lidarkd_edu.segmenter import Segmenter
from lidarkd_edu.student import Student
from lidarkd_edu.team import Team
from lidarkd_edu.training.folder import RunFolder
from lidarkd_edu.training.identity import identify
from lidarkd_edu.training.loop import Loop
from lidarkd_edu.training.setup import Parts, Scans, new_trainer, starting_point


@dataclass(frozen=True)
class Run:
    """What training leaves."""

    student: Student
    steps: int
    scores: Scores | None
    """On sequence 08, if the data has labelled scans of it and training left them out."""


def train(
    config: Config,
    data: Path | str | None = None,
    out: Path | str | None = None,
    *,
    resume: bool = False,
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

    The run is written to the folder `out`, if given. With `resume`, a run that is there goes on.
    `pool`, `curves`, `fusion` and `distill` replace the library's own parts with yours.
    """
    team = Team.join(choose_device(device))
    quiet, parts = quiet or not team.is_main, Parts(pool, curves, fusion, distill)
    backend = choose_backend(engine, segments, team.device, training=True, precision=precision)
    if len(choices := set(team.gather(str(backend)))) > 1:
        raise LidarKDError(f"The processes chose {sorted(choices)}. Give --engine and --precision.")
    folder = None if out is None else RunFolder(out)
    checkpoint = folder.checkpoint if folder and resume and folder.checkpoint.exists() else None
    config, start = starting_point(config, checkpoint)
    scans = team.together(lambda: Scans.find(data, config))

    with ExitStack() as held:
        if folder:
            identity = identify(config, scans.train, team.size, parts.by_name())
            team.on_main(lambda: folder.claim(held, identity, resume))
        batches = TrainingBatches(scans.train, config)
        trainer = new_trainer(batches, scans.folder, parts, backend, team, start)
        if folder:
            folder.restore(trainer)
            team.on_main(lambda: folder.begin(config, parts.given(), trainer.steps))

        source = "the simulated sample" if data is None else data
        camera = f", {batches.n_images:,} with an image" if config.uses_image else ""
        devices = team.device if team.size == 1 else f"{team.size} x {team.device.type}"
        say(f"Training on {counted(len(scans.train), 'scan')} of {source}{camera}.", quiet)
        say(f"Teachers: {config.teachers}. Device: {devices}. Engine: {backend}.", quiet)
        say(f"Resuming after step {trainer.steps}.", quiet or not trainer.steps)
        for note in scans.notes + batches.notes:
            say(note, quiet)
        Loop(trainer, batches, scans.held_out, folder if team.is_main else None, quiet).run()

        scores = None
        if scans.held_out:
            segmenter = Segmenter(trainer.average, team.device, engine, segments, precision)
            scores = score_model(segmenter, scans.held_out, quiet, team)
            if folder:
                stated = statement(scores, "valid", segmenter)
                team.on_main(lambda: folder.write_scores(stated, scans.held_out))
    return Run(trainer.average, trainer.steps, scores)
