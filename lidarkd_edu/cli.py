"""The `lidarkd` command: it parses arguments and calls the library.

Each command imports what it needs, so that `--help` answers at once.
"""

import gc
import json
import sys
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from lidarkd_edu.choices import Engine, Precision, Preset, Segments, Split, Teachers
from lidarkd_edu.errors import LidarKDError

app = Typer(
    help="LiDAR semantic segmentation with knowledge distillation. Start with `lidarkd demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

TREE = "A SemanticKITTI tree: sequences/, the folder that holds it, or that folder's parent."
Model = Annotated[
    Path | None,
    Option(help="A run folder or its student.safetensors.", show_default="the shipped student"),
]
Device = Annotated[
    str | None, Option(help="cpu, cuda, cuda:1 or mps.", show_default="cuda if there, else cpu")
]
EngineOption = Annotated[Engine, Option(help="What runs the sparse convolutions.")]
SegmentsOption = Annotated[Segments, Option(help="What runs the reductions over cells.")]
PrecisionOption = Annotated[Precision, Option(help="The arithmetic of the sparse convolutions.")]


@app.command()
def demo(
    out: Annotated[
        Path | None, Option(help="Folder for the run and its page.", show_default="lidarkd-demo")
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


@app.command()
def simulate(
    out: Annotated[Path, Option(help="Folder to write.")],
    scans: Annotated[int, Option(help="How many; a quarter go to sequence 08.")] = 8,
    seed: Annotated[int, Option(help="The same seed gives the same streets.")] = 0,
) -> None:
    """Write simulated scans, labels and images in the SemanticKITTI layout."""
    from lidarkd_edu.data import simulator

    simulator.simulate(out, scans, seed)
    print(f"Wrote {scans} simulated scan{'s' * (scans != 1)} to {out}")


@app.command()
def download(out: Annotated[Path, Option(help="Folder to fill; run again to resume.")]) -> None:
    """Fetch 45 real labelled scans and the ResNet34 weights (234 MB), to then work offline."""
    from lidarkd_edu.data import download
    from lidarkd_edu.training.report import progress_bar

    print(download.LICENCE, flush=True)
    with progress_bar("Downloading", quiet=False) as show:
        fetched = download.download(out, show)
    print(f"{out} is complete, and every hash is right. Files fetched now: {fetched}.")


@app.command()
def train(
    out: Annotated[Path, Option(help="A new folder for the run.")],
    data: Annotated[Path | None, Argument(help=TREE, show_default="the simulated sample")] = None,
    preset: Annotated[Preset, Option(help="The sizes and the recipe.")] = "laptop",
    config: Annotated[Path | None, Option(help="A YAML file of changes to the preset.")] = None,
    steps: Annotated[int | None, Option(min=0, help="Train for this many steps.")] = None,
    minutes: Annotated[float | None, Option(help="Or for this long.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Seeds the weights and the batches.")] = None,
    teachers: Annotated[Teachers | None, Option(help="Who teaches.", show_default="both")] = None,
    device: Device = None,
    engine: EngineOption = "auto",
    segments: SegmentsOption = "torch",
    precision: PrecisionOption = "auto",
) -> None:
    """Train a student with its teachers, then score it on sequence 08."""
    from lidarkd_edu.config import load_config

    if steps is not None and minutes is not None:
        raise LidarKDError("--steps and --minutes both set the length. Give one of them.")
    changes = _given(teachers=teachers, train=_given(steps=steps, minutes=minutes, seed=seed))
    settings = load_config(preset, config, **changes)

    from lidarkd_edu.training import loop, report

    run = loop.train(
        settings, data, out, device=device, engine=engine, segments=segments, precision=precision
    )
    if run.scores:
        report.print_scores(run.scores, f"sequence 08 of {data or 'the simulated sample'}")


@app.command()
def predict(
    source: Annotated[
        Path, Argument(metavar="INPUT", help="A .bin scan, a folder of them, or a tree.")
    ],
    out: Annotated[Path, Option(help="Folder for the .label files.")],
    model: Model = None,
    split: Annotated[Split | None, Option(help="Part of a tree.", show_default="all")] = None,
    device: Device = None,
    engine: EngineOption = "auto",
    segments: SegmentsOption = "torch",
    precision: PrecisionOption = "auto",
) -> None:
    """Label scans: one raw SemanticKITTI id for each point, in input order."""
    from lidarkd_edu.data.tree import prediction_targets

    targets = prediction_targets(source, out, split)

    from lidarkd_edu.segmenter import Segmenter
    from lidarkd_edu.training.evaluation import write_predictions

    write_predictions(Segmenter.load(model, device, engine, segments, precision), targets)
    print(f"Wrote {len(targets)} label file{'s' * (len(targets) != 1)} to {out}")


@app.command()
def evaluate(
    data: Annotated[Path, Argument(help=TREE)],
    model: Model = None,
    predictions: Annotated[
        Path | None, Option(help="Score these files, by the model's classes.")
    ] = None,
    split: Annotated[Split, Option(help="valid is sequence 08.")] = "valid",
    as_json: Annotated[bool, Option("--json", help="Print only JSON, with fractions.")] = False,
    device: Device = None,
    engine: EngineOption = "auto",
    segments: SegmentsOption = "torch",
    precision: PrecisionOption = "auto",
) -> None:
    """Score a student, or files of predictions, as the SemanticKITTI benchmark does."""
    from lidarkd_edu.data.tree import SPLITS, require_frames

    frames = require_frames(data, SPLITS[split], need_labels=True)

    from lidarkd_edu.segmenter import Segmenter
    from lidarkd_edu.student import Student
    from lidarkd_edu.training import evaluation, report

    if predictions:
        classes = Student.load(model).blueprint.classes
        scores = evaluation.score_predictions(predictions, frames, classes, quiet=as_json)
    else:
        segmenter = Segmenter.load(model, device, engine, segments, precision)
        scores = evaluation.score_model(segmenter, frames, quiet=as_json)
    if as_json:
        print(json.dumps(asdict(scores) | {"split": split}))
    else:
        report.print_scores(scores, f"the {split} split of {data}")


@app.command()
def show(
    scan: Annotated[Path, Argument(help="A .bin scan.")],
    out: Annotated[Path, Option(help="The .html page. A still picture is put beside it.")],
    model: Model = None,
    labels: Annotated[
        Path | None, Option(help="The true labels.", show_default="those in the scan's tree")
    ] = None,
    device: Device = None,
    engine: EngineOption = "auto",
) -> None:
    """Draw a scan's truth, prediction and errors in a page that works offline."""
    from lidarkd_edu.data.scan_files import read_labels, read_scan
    from lidarkd_edu.data.tree import Frame

    if out.suffix.lower() not in (".html", ".htm"):
        raise LidarKDError(f"{out} is not the name of a page. Give --out a name ending in .html.")
    points, frame = read_scan(scan), Frame(scan.absolute())
    if labels is None and scan.absolute().parent.name == "velodyne" and frame.labels.exists():
        labels = frame.labels
    truth = read_labels(labels, scan) if labels else None

    from lidarkd_edu.plots.scene import write_page
    from lidarkd_edu.plots.still import write_picture
    from lidarkd_edu.plots.views import compose
    from lidarkd_edu.segmenter import Segmenter

    segmenter = Segmenter.load(model, device, engine)
    scene = compose(points, segmenter(points).labels, truth, segmenter.classes)
    title = f"{out.stem}: {scan.name}"
    out.parent.mkdir(parents=True, exist_ok=True)
    write_page(out, scene, title)
    write_picture(out.with_suffix(".preview.png"), scene, title)
    print(f"Open {out} in a browser.")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def main() -> None:
    """Run the program. A user's mistake ends in one message and no traceback."""
    try:
        app(prog_name="lidarkd")
    except LidarKDError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error}. Check that path, its permissions and the disk's free space.")
    finally:
        gc.freeze()  # Spares the exit a pointless search for garbage among all of torch's objects.
