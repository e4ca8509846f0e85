"""The commands that run a trained student."""

import gc
import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lidarkd_edu.cli.options import (
    Columns,
    Data,
    Device,
    EngineOption,
    Model,
    PrecisionOption,
    SegmentsOption,
    Topic,
    Votes,
    path_argument,
    path_option,
)
from lidarkd_edu.support.choices import Split
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import Outputs

if TYPE_CHECKING:
    from lidarkd_edu.segmenter import Segmenter

SCANS = "A .bin, .pcd, .ply or .npy scan, a folder, a tree, a KITTI drive or a ROS recording."


def predict(
    source: Annotated[
        Path,
        path_argument(SCANS, metavar="INPUT"),
    ],
    out: Annotated[Path, path_option("Folder for the .label files.")],
    model: Model = None,
    split: Annotated[Split | None, Option(help="Part of a tree.", show_default="all")] = None,
    ply: Annotated[bool, Option("--ply", help="Also write coloured .labelled.ply files.")] = False,
    topic: Topic = None,
    columns: Columns = None,
    votes: Votes = 1,
    device: Device = None,
    engine: EngineOption = "auto",
    segments: SegmentsOption = "torch",
    precision: PrecisionOption = "auto",
) -> None:
    """Label scans: one raw id for each point, in input order."""
    from lidarkd_edu.cli.inputs import is_recording
    from lidarkd_edu.cli.prediction import predict_files, predict_recording
    from lidarkd_edu.support.terminal import counted

    load = partial(_load, model, device, engine, segments, precision, votes)
    if is_recording(source, topic) and not split:
        written = predict_recording(source, out, topic, ply, load)
    else:
        written = predict_files(source, out, split, columns, ply, load)
    print(f"Wrote {counted(written, 'label file')} to {out}")


def _load(*options: Any) -> "Segmenter":
    # Importing torch makes many objects and no garbage, and the collector would search them often.
    gc.disable()
    try:
        from lidarkd_edu.segmenter import Segmenter
    finally:
        gc.freeze()
        gc.enable()
    return Segmenter.load(*options)


def evaluate(
    data: Data,
    model: Model = None,
    predictions: Annotated[
        Path | None, path_option("Score these files, by the model's classes.")
    ] = None,
    split: Annotated[Split, Option(help="valid is 08, or the run's validate_on.")] = "valid",
    teachers: Annotated[
        bool, Option("--teachers", help="Score the teachers of the run in --model.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print only JSON, with fractions.")] = False,
    votes: Votes = 1,
    device: Device = None,
    engine: EngineOption = "auto",
    segments: SegmentsOption = "torch",
    precision: PrecisionOption = "auto",
) -> None:
    """Score a student, or files of predictions, as the SemanticKITTI benchmark does."""
    from lidarkd_edu.data.tree import (
        SPLITS,
        describe_sequences,
        describe_unlabelled,
        find_frames,
        left_out,
        require_frames,
        sequences_folder,
    )

    if teachers:
        if not model or predictions or split != "valid":
            raise LidarKDError(
                "--teachers needs --model RUN, and takes no --predictions or --split."
            )
        return _evaluate_teachers(model, data, device, as_json)
    sequences_folder(data)  # A wrong path is refused without waiting for torch.

    from lidarkd_edu import evaluation
    from lidarkd_edu.cli.scores import print_scores
    from lidarkd_edu.runtime import choose_device
    from lidarkd_edu.segmenter import Segmenter
    from lidarkd_edu.student import Student
    from lidarkd_edu.support.distributed import ProcessGroup
    from lidarkd_edu.support.terminal import say

    group, student = ProcessGroup.join(choose_device(device)), Student.load(model)
    own = student.history.get("config", {}).get("train", {}).get("validate_on")
    sequences = own if own and split == "valid" and not predictions else SPLITS[split]
    frames = require_frames(data, sequences, need_labels=True)
    if unscored := left_out(find_frames(data, sequences), frames):
        say(describe_unlabelled(unscored, "the scores"), quiet=not group.is_main)
    if predictions:
        scores = evaluation.score_predictions(
            predictions, frames, student.blueprint.classes, as_json
        )
        record = evaluation.score_record(scores, split, frames, None)
    else:
        segmenter = Segmenter(student, group.device, engine, segments, precision, votes)
        scores = evaluation.score_model(segmenter, frames, as_json, group)
        record = evaluation.score_record(scores, split, frames, segmenter)
    if group.is_main and as_json:
        print(json.dumps(record))
    elif group.is_main:
        print_scores(
            record, f"the {split} split ({describe_sequences(record['sequences'])}) of {data}"
        )


def _evaluate_teachers(run: Path, data: Path, device: str | None, as_json: bool) -> None:
    from lidarkd_edu.cli.scores import print_heads
    from lidarkd_edu.training.teachers import score_teachers

    heads = score_teachers(run, data, device)
    if as_json:
        print(json.dumps(heads))
    else:
        print_heads(heads)


def submit(
    data: Data,
    out: Annotated[Path, path_option("A new .zip file.")],
    model: Model = None,
    predictions: Annotated[Path | None, path_option("Or pack the labels in this tree.")] = None,
    votes: Votes = 1,
    device: Device = None,
    engine: EngineOption = "auto",
    segments: SegmentsOption = "torch",
    precision: PrecisionOption = "auto",
) -> None:
    """Write the zip for the SemanticKITTI test server, or list what is missing."""
    from lidarkd_edu import submission

    if model and predictions:
        raise LidarKDError("--model and --predictions both supply the labels. Give one of them.")
    if out.suffix.lower() != ".zip" or out.exists():
        raise LidarKDError(f"{out} exists or is not a zip's name. Give --out a new name.zip.")
    frames = submission.official_test_frames(data)
    if predictions:
        label = submission.from_files(predictions, frames)
    else:
        from lidarkd_edu.segmenter import Segmenter

        label = submission.from_student(
            Segmenter.load(model, device, engine, segments, precision, votes)
        )
    submission.write_submission(out, frames, label)
    print(f"Wrote labels for {len(frames):,} scans to {out}. Upload it at {submission.SERVER}")


def show(
    source: Annotated[Path, path_argument(SCANS, metavar="INPUT")],
    out: Annotated[Path, path_option("The .html page. A still picture is put beside it.")],
    model: Model = None,
    labels: Annotated[
        Path | None, path_option("One scan's true labels.", show_default="those in its tree")
    ] = None,
    topic: Topic = None,
    frames: Annotated[
        int, Option(min=1, max=500, help="Play at most so many scans, evenly spaced.")
    ] = 100,
    columns: Columns = None,
    device: Device = None,
    engine: EngineOption = "auto",
) -> None:
    """Draw a scan's truth, prediction, errors and confidence, or play many, in an offline page."""
    from concurrent.futures import ThreadPoolExecutor

    from lidarkd_edu.cli.inputs import is_recording
    from lidarkd_edu.cli.showing import draw_scan, play_folder, play_recording
    from lidarkd_edu.plots.scene import write_page
    from lidarkd_edu.plots.still import write_picture

    if out.suffix.lower() not in (".html", ".htm"):
        raise LidarKDError(f"{out} is not the name of a page. Give --out a name ending in .html.")
    outputs, preview = Outputs(out.parent), out.with_suffix(".preview.png")
    outputs.require_replaceable(out, preview)
    load, recorded = partial(_load, model, device, engine), is_recording(source, topic)
    if source.is_file() and not recorded:
        scenes, faults = draw_scan(source, labels, columns, load)
    elif labels:
        raise LidarKDError(f"--labels is for one scan, and {source} is not one. Leave it out.")
    elif recorded:
        scenes, faults = play_recording(source, topic, frames, load)
    else:
        scenes, faults = play_folder(source, frames, columns, load)
    if scenes:
        title, names = f"{out.stem}: {source.absolute().name}", list(scenes)
        middle = names[len(names) // 2]
        with (
            outputs.writing(preview) as still,
            outputs.writing(out) as page,
            ThreadPoolExecutor(1) as beside,  # NumPy and Pillow let another thread run.
        ):
            caption = title + f", {middle}" * (len(names) > 1)
            painted = beside.submit(write_picture, still, scenes[middle], caption)
            write_page(page, scenes, title)
            painted.result()
        print(f"Open {out} in a browser.")
    if faults:
        raise LidarKDError("\n".join(faults))
