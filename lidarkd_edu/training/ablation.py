"""Does distillation help? Several recipes, each trained with several seeds for equal steps."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

from lidarkd_edu.config import AS_WRITTEN, Config, change_config, find_config
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.runtime import Runtime, choose_device
from lidarkd_edu.support.choices import Engine, Precision, Segments
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import Outputs
from lidarkd_edu.support.terminal import counted, duration, markdown_table, print_table, say
from lidarkd_edu.training import comparison
from lidarkd_edu.training.folder import RunFolder
from lidarkd_edu.training.identity import identify
from lidarkd_edu.training.parts import Parts
from lidarkd_edu.training.run import run_training
from lidarkd_edu.training.setup import Scans, new_trainer, starting_point
from lidarkd_edu.training.trainer import Trainer

DEFAULT_STEPS = 1000
"""Replaces a length in minutes, which would give the cheaper arms more steps."""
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


def ablate(
    config: Config,
    data: Path | str | None,
    out: Path | str,
    arms: Sequence[str] | Mapping[str, Arm] | None = None,
    seeds: int = 3,
    *,
    device: str | None = None,
    engine: Engine = "auto",
    segments: Segments = "torch",
    precision: Precision = "auto",
    quiet: bool = False,
) -> dict[str, Any]:
    """Train each arm with seeds 0, 1, ... in `out`/arm/seed-N, and compare their scores.

    `arms` are names from ARMS or YAML files, or else a dict of `Arm`s. Finished runs are reused
    and broken ones resumed. Returns what is also written to results.json.
    """
    group, out = ProcessGroup.join(choose_device(device)), Path(out).expanduser()
    runtime = Runtime(group.device, engine, segments, precision)
    backend = runtime.backend(training=True)
    quiet, arms = quiet or not group.is_main, _by_name(ARMS if arms is None else arms)
    group.on_main(lambda: Outputs(out).require_replaceable(*(out / name for name in RESULTS)))
    scans = Scans.find(data, config.train)  # Each arm has its own teachers, and is checked below.
    if not scans.held_out:
        raise LidarKDError(
            f"{scans.folder} has no labelled scans of sequence 08 that training leaves out, "
            "so the arms cannot be compared. Add some."
        )
    steps = config.train.total_steps(len(scans.train), group.size)
    steps = DEFAULT_STEPS if config.train.time_limit else steps

    def settings(arm: Arm, seed: int) -> Config:
        own = change_config(config, arm.file, **arm.changes)
        return change_config(
            own, train={"steps": steps, "seed": seed, "validate_on": config.train.validate_on}
        )

    folders = {name: [RunFolder(out / name / f"seed-{s}") for s in range(seeds)] for name in arms}
    waiting, seconds = [], 0.0
    for name, arm in arms.items():
        own, start = starting_point(settings(arm, 0), None, arm.trunk)
        arm.check(own.teachers)
        its_scans = Scans.find(data, own.train).checked(own.classes, own.uses_image)
        for seed, folder in enumerate(folders[name]):
            seeded = change_config(own, train={"seed": seed})
            folder.require_same(identify(seeded, its_scans.train, group.size, arm))
        # A finished run that was scored on other scans is only scored again.
        left = [s for s, f in enumerate(folders[name]) if not f.was_scored_on(scans.held_out)]
        left = group.gather(left)[0]
        waiting += [(seed, name) for seed in left]
        if left and not quiet:
            batches = TrainingBatches(its_scans.train, own)
            trial = new_trainer(
                batches, scans.folder, arm, backend, ProcessGroup(group.device), start
            )
            seconds += len(left) * steps * _pace(trial, batches)
            del trial  # A GPU has no room for it beside the real runs.
    say(
        f"{counted(len(waiting), 'run')} of {counted(steps, 'step')} to do, and "
        f"{len(arms) * seeds - len(waiting)} to reuse. Expect {duration(seconds)} of training.",
        quiet,
    )
    for note in scans.notes:
        say(note, quiet or bool(waiting))  # Each run says so too.
    # Seed by seed, so that an ablation that is cut short has already compared every arm once.
    for number, (seed, name) in enumerate(sorted(waiting, key=lambda run: run[0]), start=1):
        say(f"Run {number} of {len(waiting)}: {name}, seed {seed}.", quiet)
        run_training(
            settings(arms[name], seed), data, folders[name][seed], True, arms[name], runtime, quiet
        )

    # The folders may be on the first process's disk alone.
    results = group.gather(comparison.collect(folders, steps) if group.is_main else {})[0]
    if group.is_main:
        _report(results, out, quiet)
    return results


def _by_name(arms: Sequence[str] | Mapping[str, Arm]) -> dict[str, Arm]:
    if isinstance(arms, Mapping):
        pairs = list(arms.items())
    else:
        pairs = [(name, ARMS[name]) if name in ARMS else _from_file(name) for name in arms]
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
        raise LidarKDError(f"There is no arm '{name}'. Give a YAML file, or {', '.join(ARMS)}.")
    return file.stem, Arm(file=file)


def _pace(trainer: Trainer, batches: TrainingBatches) -> float:
    """Seconds for a step. Of two rounds over a few batches, the first only warms up."""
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
