"""The commands that train."""

import os
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from lidarkd_edu.cli.labelling import show
from lidarkd_edu.cli.options import (
    TREE,
    ConfigFile,
    Data,
    Device,
    EngineOption,
    PrecisionOption,
    SegmentsOption,
    path_argument,
    path_option,
)
from lidarkd_edu.support.choices import Preset, Teachers
from lidarkd_edu.support.errors import LidarKDError

Unlabelled = Annotated[
    list[Path] | None,
    Option(help="More scans, with no labels: trees, KITTI drives or object frames. Repeatable."),
]


def demo(
    out: Annotated[
        Path | None, path_option("Folder for the run and its page.", show_default="lidarkd-demo")
    ] = None,
    device: Device = None,
    engine: EngineOption = "auto",
) -> None:
    """Distil a tiny student on the simulated sample, score it, and draw its labels."""
    from lidarkd_edu.data.simulator import sample_folder
    from lidarkd_edu.data.tree import SPLITS, find_frames

    names = (Path("lidarkd-demo" + f"-{n}" * (n > 1)) for n in count(1))
    out = out or next(name for name in names if not name.exists())
    train(out=out, preset="tiny", device=device, engine=engine)
    scan = find_frames(sample_folder(), SPLITS["valid"])[0].scan
    show(scan, out / "simulated_scan.html", model=out, device=device, engine=engine)


def train(
    out: Annotated[Path, path_option("The run's folder.")],
    data: Annotated[Path | None, path_argument(TREE, show_default="the simulated sample")] = None,
    preset: Annotated[
        Preset | None, Option(help="The sizes and the recipe.", show_default="laptop")
    ] = None,
    config: ConfigFile = None,
    steps: Annotated[int | None, Option(min=0, help="Train for this many steps.")] = None,
    minutes: Annotated[float | None, Option(help="Or for this long.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Seeds the weights and the batches.")] = None,
    teachers: Annotated[
        Teachers | None, Option(help="Who teaches.", show_default="auto for laptop, else both")
    ] = None,
    unlabelled: Unlabelled = None,
    init: Annotated[
        str | None,
        Option(metavar="[MODEL]", help="Fine-tune this student; with no name, the shipped one."),
    ] = None,
    with_valid: Annotated[
        bool, Option("--with-valid", help="Train on sequence 08 too, for a submission.")
    ] = False,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    device: Device = None,
    engine: EngineOption = "auto",
    segments: SegmentsOption = "torch",
    precision: PrecisionOption = "auto",
) -> None:
    """Train a student on whole scans, scribbles or clicks, then score it on sequence 08."""
    from lidarkd_edu.config import change_config, load_config
    from lidarkd_edu.data.tree import SPLITS, describe_sequences

    sequences = sorted(SPLITS["train"] + SPLITS["valid"]) if with_valid else None
    given = _length(steps, minutes) | _given(seed=seed, init=init, sequences=sequences)
    # A run that goes on needs none of its options again.
    stored = (
        out / "config.yaml" if resume and not preset and (out / "config.yaml").exists() else None
    )
    base = load_config(preset or "laptop", stored)
    settings = change_config(base, config, **_given(teachers=teachers, train=given))

    from lidarkd_edu.cli.scores import print_scores
    from lidarkd_edu.training import run
    from lidarkd_edu.training.folder import RunFolder

    result = run.train(
        settings,
        data,
        out,
        resume=resume,
        unlabelled=unlabelled or (),
        device=device,
        engine=engine,
        segments=segments,
        precision=precision,
    )
    if result.scores and os.environ.get("RANK", "0") == "0":
        scores = RunFolder(out).read_scores()
        where = describe_sequences(scores["sequences"])
        print_scores(scores, f"{where} of {data or 'the simulated sample'}")


def ablate(
    data: Data,
    out: Annotated[Path, path_option("Folder for the runs, the table and the plot.")],
    preset: Annotated[Preset, Option(help="The sizes and the recipe.")] = "laptop",
    config: ConfigFile = None,
    arms: Annotated[
        str | None,
        Option(
            help="With commas: alone, no-kd, image, gridpool, d-gridpool, range-d-gridpool, "
            "as-written, self-training, distilled, or YAML files of your own changes.",
            show_default="the first seven; with --clicks, alone and the last two",
        ),
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Runs for each arm.")] = 3,
    steps: Annotated[
        int | None, Option(min=1, help="Steps of each run.", show_default="the preset's, or 1000")
    ] = None,
    minutes: Annotated[
        float | None, Option(help="Or give each this long.", show_default="3 with --clicks")
    ] = None,
    clicks: Annotated[
        int | None, Option(min=1, help="Hide all but so many labelled points of each class.")
    ] = None,
    unlabelled: Unlabelled = None,
    device: Device = None,
    engine: EngineOption = "auto",
    segments: SegmentsOption = "torch",
    precision: PrecisionOption = "auto",
) -> None:
    """Compare the student alone, the paper's variants and your own. Finished runs are reused."""
    from lidarkd_edu.config import load_config

    settings = load_config(preset, config, **_given(train=_length(steps, minutes) or None))

    from lidarkd_edu.training import ablation

    names = [name.strip() for name in arms.split(",")] if arms is not None else None
    ablation.ablate(
        settings,
        data,
        out,
        names,
        seeds,
        clicks=clicks,
        minutes=minutes,
        unlabelled=unlabelled or (),
        device=device,
        engine=engine,
        segments=segments,
        precision=precision,
    )


def _length(steps: int | None, minutes: float | None) -> dict[str, Any]:
    if steps is not None and minutes is not None:
        raise LidarKDError("--steps and --minutes both set the length. Give one of them.")
    return _given(steps=steps, minutes=minutes)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
