"""Does distillation help? Several recipes, each trained with several seeds for equal steps."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from time import perf_counter
from typing import Any

from lidarkd_edu.choices import Engine, Precision, Segments
from lidarkd_edu.config import AS_WRITTEN, Config, change_config
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.files import Outputs
from lidarkd_edu.report import counted, duration, markdown_table, print_table, say
from lidarkd_edu.runtime import choose_backend, choose_device
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.team import Team
from lidarkd_edu.training import comparison
from lidarkd_edu.training.folder import RunFolder
from lidarkd_edu.training.identity import identify
from lidarkd_edu.training.run import train
from lidarkd_edu.training.setup import Parts, Scans, new_trainer, starting_point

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
    """Train each arm with seeds 0, 1, ... in `out`/arm/seed-N, and compare them on sequence 08.

    `arms` are names from ARMS or YAML files, or else a dict of `Arm`s. Finished runs are reused
    and broken ones resumed. Returns what is also written to results.json.
    """
    team, out = Team.join(choose_device(device)), Path(out).expanduser()
    backend = choose_backend(engine, segments, team.device, training=True, precision=precision)
    quiet, arms = quiet or not team.is_main, _by_name(ARMS if arms is None else arms)
    team.on_main(lambda: Outputs(out).require_replaceable(*(out / name for name in RESULTS)))
    scans = Scans.unchecked(data, config)  # Each arm has its own teachers, and is checked below.
    if not scans.held_out:
        raise LidarKDError(
            f"{scans.folder} has no labelled scans of sequence 08 that training leaves out, "
            "so the arms cannot be compared. Add some."
        )
    steps = config.train.total_steps(len(scans.train), team.size)
    steps = DEFAULT_STEPS if config.train.time_limit else steps

    def settings(arm: Arm, seed: int) -> Config:
        own = change_config(config, arm.file, **arm.changes)
        return change_config(own, train={"steps": steps, "seed": seed})

    folders = {name: [RunFolder(out / name / f"seed-{s}") for s in range(seeds)] for name in arms}
    waiting, seconds = [], 0.0
    for name, arm in arms.items():
        frames = Scans.find(data, starting_point(settings(arm, 0), None)[0]).train
        for seed, folder in enumerate(folders[name]):
            own, _ = starting_point(settings(arm, seed), None)
            folder.require_same(identify(own, frames, team.size, arm.by_name()))
        # A finished run that was scored on other scans is only scored again.
        left = [s for s, f in enumerate(folders[name]) if not f.was_scored_on(scans.held_out)]
        left = team.gather(left)[0]
        waiting += [(seed, name) for seed in left]
        if left and not quiet:
            seconds += (
                len(left) * steps * _pace(settings(arm, 0), arm, scans, backend, Team(team.device))
            )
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
        train(
            settings(arms[name], seed),
            data,
            folders[name][seed].path,
            resume=True,
            **arms[name].by_name(),
            device=device,
            engine=engine,
            segments=segments,
            precision=precision,
            quiet=quiet,
        )

    # The folders may be on the first process's disk alone.
    results = team.gather(comparison.collect(folders, steps) if team.is_main else {})[0]
    if team.is_main:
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
    file = Path(name).expanduser()
    if not file.is_file():
        raise LidarKDError(f"There is no arm '{name}'. Give a YAML file, or {', '.join(ARMS)}.")
    return file.stem, Arm(file=file)


def _pace(config: Config, parts: Parts, scans: Scans, backend: Backend, team: Team) -> float:
    """Seconds for a step. Of two rounds over a few batches, the first only warms up."""
    config, start = starting_point(config, None)
    batches = TrainingBatches(scans.train, config)
    trainer = new_trainer(batches, scans.folder, parts, backend, team, start)
    for _ in range(2):
        started = perf_counter()
        for number in range(TRIAL_BATCHES):
            trainer.step(batches[number].to(team.device), progress=0.5)
    return config.train.accumulate * (perf_counter() - started) / TRIAL_BATCHES


def _report(results: dict[str, Any], out: Path, quiet: bool) -> None:
    from lidarkd_edu.plots.ablation import ablation_figure  # Only now is matplotlib needed.

    headings, rows = comparison.table(results)
    figure = ablation_figure(comparison.scores_by_arm(results), comparison.caption(results))
    figure.savefig(plot := BytesIO(), format="png")
    texts = json.dumps(results, indent=1), markdown_table(headings, rows)
    outputs = Outputs(out)
    for name, content in zip(RESULTS, [*map(str.encode, texts), plot.getvalue()], strict=True):
        with outputs.writing(out / name) as draft:
            draft.write_bytes(content)
    if not quiet:
        print_table(headings, rows)
        print(f"{comparison.caption(results)}. The table and a plot are in {out}")
