"""Does distillation help? Several recipes, each trained with several seeds, equally long."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch

from lidarkd_edu.classes import Classes
from lidarkd_edu.config import AS_WRITTEN, Config, change_config, find_config
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.runtime import Runtime, choose_device
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.student import Student
from lidarkd_edu.support.choices import Engine, Precision, Segments
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import Outputs
from lidarkd_edu.support.terminal import counted, duration, markdown_table, print_table, say
from lidarkd_edu.training import comparison
from lidarkd_edu.training.folder import RunFolder
from lidarkd_edu.training.identity import identify
from lidarkd_edu.training.parts import Parts
from lidarkd_edu.training.run import run_training, with_unlabelled
from lidarkd_edu.training.scans import Scans
from lidarkd_edu.training.setup import new_trainer, settle, starting_point

DEFAULT_STEPS = 1000
"""Replaces a length in minutes, which would give the cheaper arms more steps."""
CLICK_MINUTES = 3.0
"""With clicks, a teacher must pay for its time, so each arm gets the same minutes instead."""
HEADINGS, TURNED_SCANS = 8, 64
"""Up to so many scans are scored at so many headings, since a few scans' scores are noisy."""
TRIAL_BATCHES = 4
RESULTS = ("results.json", "results.md", "results.png")


@dataclass(frozen=True)
class Arm(Parts):
    """One recipe: a YAML `file` or `changes` to the common config, and any parts of your own."""

    changes: Mapping[str, Any] = field(default_factory=dict)
    file: Path | str | None = None


def _both(pooling: str, **changes: Any) -> dict[str, Any]:
    return {"teachers": "both", "sequence": {"pooling": pooling}, **changes}


ARMS = {
    "alone": Arm(changes={"teachers": "none"}),
    "no-kd": Arm(changes=_both("dynamic", loss={"alpha": 0})),
    "image": Arm(changes={"teachers": "image"}),
    "gridpool": Arm(changes=_both("grid")),
    "d-gridpool": Arm(changes=_both("dynamic")),
    "range-d-gridpool": Arm(changes=_both("dynamic-range")),
    "as-written": Arm(changes=_both("dynamic"), file=AS_WRITTEN),
}
CLICK_ARMS = {
    "alone": ARMS["alone"],
    "self-training": Arm(changes={"teachers": "self"}),
    "distilled": Arm(changes={"teachers": "camera"}),
}
NAMED = ARMS | CLICK_ARMS


def ablate(
    config: Config,
    data: Path | str | None,
    out: Path | str,
    arms: Sequence[str] | Mapping[str, Arm] | None = None,
    seeds: int = 3,
    *,
    clicks: int | None = None,
    minutes: float | None = None,
    unlabelled: Sequence[Path | str] | Path | str = (),
    device: str | None = None,
    engine: Engine = "auto",
    segments: Segments = "torch",
    precision: Precision = "auto",
    quiet: bool = False,
) -> dict[str, Any]:
    """Train each arm with seeds 0, 1, ... in `out`/arm/seed-N, and compare their scores.

    `arms` are names from NAMED or YAML files, or else a dict of `Arm`s. `clicks` hides all but so
    many labels of each class, drawn by the seed. With those or with `minutes`, arms get equal time
    in place of equal steps. Finished runs are reused and broken ones resumed. Returns what is also
    written to results.json.
    """
    group, out = ProcessGroup.join(choose_device(device)), Path(out).expanduser()
    runtime = Runtime(group.device, engine, segments, precision)
    backend, config = runtime.backend(training=True), with_unlabelled(config, unlabelled)
    if clicks is not None and clicks < 1:
        raise LidarKDError(f"There cannot be {clicks} clicks. Give 1 or more.")
    quiet = quiet or not group.is_main
    arms = _by_name((CLICK_ARMS if clicks else ARMS) if arms is None else arms)
    group.on_main(lambda: Outputs(out).require_replaceable(*(out / name for name in RESULTS)))
    scans = Scans.find(data, config.train)  # Each arm has its own teachers, and is checked below.
    if not scans.held_out:
        raise LidarKDError(
            f"{scans.folder} has no labelled scans of sequence 08 that training leaves out, "
            "so the arms cannot be compared. Add some."
        )
    minutes = minutes or (CLICK_MINUTES if clicks and config.train.time_limit else None)
    steps = config.train.total_steps(len(scans.train), group.size)
    steps = DEFAULT_STEPS if config.train.time_limit else steps
    if not (steps or minutes):
        raise LidarKDError("With 0 steps, no arm learns anything. Set train.steps to 1 or more.")
    length: dict[str, Any] = {"minutes": minutes} if minutes else {"steps": steps}
    headings = HEADINGS if len(scans.held_out) <= TURNED_SCANS else 1

    folders = {name: [RunFolder(out / name / f"seed-{s}") for s in range(seeds)] for name in arms}
    with ExitStack() as held:

        @cache
        def found(sequences: tuple[int, ...] | None) -> Scans:
            return Scans.find(data, config.train.model_copy(update={"sequences": sequences}))

        @cache
        def scans_of(sequences: tuple[int, ...] | None, classes: Classes, seed: int) -> Scans:
            """Every arm gets the same clicks, since those are drawn by the seed alone."""
            if not clicks:
                return found(sequences).counted(classes)
            folder = Path(held.enter_context(TemporaryDirectory()))
            return found(sequences).clicked(classes, clicks, seed, folder).counted(classes)

        waiting: list[tuple[int, str, Config, Scans]] = []
        seconds_of: dict[str, float] = {}  # One run of each arm.
        for (name, arm), seed in product(arms.items(), range(seeds)):
            shared = config.train.model_dump(include={"validate_on", "unlabelled"})
            asked = change_config(config, arm.file, **arm.changes)
            asked = change_config(asked, train=length | shared | {"seed": seed})
            own, start = starting_point(asked, None, arm.trunk)
            its_scans = scans_of(own.train.sequences, own.classes, seed if clicks else 0)
            own, its_scans = settle(own, its_scans, arm, None, quiet=True)
            folders[name][seed].require_same(identify(own, its_scans, group.size, arm))
            # A finished run that was scored on other scans is only scored again.
            if group.gather(folders[name][seed].was_scored_on(scans.held_out, headings))[0]:
                continue
            if minutes:
                seconds_of[name] = 60 * minutes
            elif not quiet and name not in seconds_of:
                seconds_of[name] = steps * _pace(own, its_scans, arm, backend, group.device, start)
            waiting.append((seed, name, asked, its_scans))
        seconds = sum(seconds_of.get(name, 0) for _, name, *_ in waiting)
        say(
            f"{counted(len(waiting), 'run')} of {comparison.describe_length(length)} to do, and "
            f"{len(arms) * seeds - len(waiting)} to reuse. Expect {duration(seconds)} of training.",
            quiet,
        )
        # Seed by seed, so that an ablation that is cut short has already compared every arm once.
        waiting.sort(key=lambda run: run[0])
        for number, (seed, name, asked, its_scans) in enumerate(waiting, start=1):
            say(f"Run {number} of {len(waiting)}: {name}, seed {seed}.", quiet)
            folder, arm = folders[name][seed], arms[name]
            run_training(asked, data, folder, True, arm, runtime, quiet, its_scans, headings)
    for note in scans.notes(change_config(config, teachers="self" if clicks else "none")):
        say(note, quiet or bool(waiting))  # Each run has said so too.

    # The folders may be on the first process's disk alone.
    trial = {"steps": None, "minutes": None, "clicks": clicks} | length
    results = group.gather(trial | comparison.collect(folders) if group.is_main else {})[0]
    if group.is_main:
        _report(results, out, quiet)
    return results


def _by_name(arms: Sequence[str] | Mapping[str, Arm]) -> dict[str, Arm]:
    if isinstance(arms, Mapping):
        pairs = list(arms.items())
    else:
        pairs = [(name, NAMED[name]) if name in NAMED else _from_file(name) for name in arms]
    names = [name for name, _ in pairs]
    if (
        not names
        or len(set(names)) < len(names)
        or any(Path(n).name != n or n in ("", "..") for n in names)
    ):
        raise LidarKDError(
            f"The arms are {names}. Give each a name of its own that suits a folder."
        )
    return dict(pairs)


def _from_file(name: str) -> tuple[str, Arm]:
    file = find_config(name)
    if not file.is_file():
        raise LidarKDError(f"There is no arm '{name}'. Give a YAML file, or {', '.join(NAMED)}.")
    return file.stem, Arm(file=file)


def _pace(
    config: Config,
    scans: Scans,
    arm: Arm,
    backend: Backend,
    device: torch.device,
    start: Student | None,
) -> float:
    """Seconds for a step. Of two rounds over a few batches, the first only warms up."""
    batches = TrainingBatches(scans.train, config)
    trainer = new_trainer(batches, scans.folder, arm, backend, ProcessGroup(device), start)
    for _ in range(2):
        started = perf_counter()
        for number in range(TRIAL_BATCHES):
            trainer.step(batches[number].to(trainer.group.device), progress=0.5)
    return trainer.config.accumulate * (perf_counter() - started) / TRIAL_BATCHES


def _report(results: dict[str, Any], out: Path, quiet: bool) -> None:
    from lidarkd_edu.plots.ablation import ablation_figure  # Only now is matplotlib needed.
    from lidarkd_edu.plots.scores import as_png

    headings, rows = comparison.table(results)
    figure = ablation_figure(comparison.scores_by_arm(results), comparison.caption(results))
    texts = json.dumps(results, indent=1), markdown_table(headings, rows)
    outputs = Outputs(out)
    for name, content in zip(RESULTS, [*map(str.encode, texts), as_png(figure)], strict=True):
        with outputs.writing(out / name) as draft:
            draft.write_bytes(content)
    if not quiet:
        print_table(headings, rows)
        print(f"{comparison.caption(results)}. The table and a plot are in {out}")
