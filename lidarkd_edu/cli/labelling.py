"""The commands that run a trained student."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from lidarkd_edu.cli.options import (
    Columns,
    Data,
    Device,
    EngineOption,
    Model,
    PrecisionOption,
    SegmentsOption,
    Votes,
    path_argument,
    path_option,
)
from lidarkd_edu.support.choices import Split
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import Outputs


def predict(
    source: Annotated[
        Path,
        path_argument(
            "A .bin, .pcd, .ply or .npy scan, a folder, a tree or a KITTI drive.", metavar="INPUT"
        ),
    ],
    out: Annotated[Path, path_option("Folder for the .label files.")],
    model: Model = None,
    split: Annotated[Split | None, Option(help="Part of a tree.", show_default="all")] = None,
    ply: Annotated[bool, Option("--ply", help="Also write coloured .labelled.ply files.")] = False,
    columns: Columns = None,
    votes: Votes = 1,
    device: Device = None,
    engine: EngineOption = "auto",
    segments: SegmentsOption = "torch",
    precision: PrecisionOption = "auto",
) -> None:
    """Label scans: one raw id for each point, in input order."""
    from lidarkd_edu.cli.prediction import prediction_targets, write_predictions
    from lidarkd_edu.data.scan_files import read_scan
    from lidarkd_edu.support.terminal import counted

    targets = prediction_targets(source, out, split, ply)
    if source.is_file():
        read_scan(source, columns)  # A bad file is refused without waiting for torch.

    from lidarkd_edu.segmenter import Segmenter

    segmenter = Segmenter.load(model, device, engine, segments, precision, votes)
    write_predictions(segmenter, targets, out, columns, ply)
    print(f"Wrote {counted(len(targets), 'label file')} to {out}")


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
    scan: Annotated[Path, path_argument("A .bin, .pcd, .ply or .npy scan.")],
    out: Annotated[Path, path_option("The .html page. A still picture is put beside it.")],
    model: Model = None,
    labels: Annotated[
        Path | None, path_option("The true labels.", show_default="those in the scan's tree")
    ] = None,
    columns: Columns = None,
    device: Device = None,
    engine: EngineOption = "auto",
) -> None:
    """Draw a scan's truth, prediction and errors, and its points on its photograph, offline."""
    from lidarkd_edu.data.camera import Shot
    from lidarkd_edu.data.classes import describe_unmapped, to_raw_ids
    from lidarkd_edu.data.scan_files import check_labels, read_indices, read_scan
    from lidarkd_edu.data.tree import frame_of
    from lidarkd_edu.support.terminal import say

    if out.suffix.lower() not in (".html", ".htm"):
        raise LidarKDError(f"{out} is not the name of a page. Give --out a name ending in .html.")
    outputs, preview = Outputs(out.parent), out.with_suffix(".preview.png")
    outputs.require_replaceable(out, preview)
    points, frame, shot, truth = read_scan(scan, columns), frame_of(scan), None, None
    if labels is None and frame and frame.labels.exists():
        labels = frame.labels
    if labels:
        check_labels(labels, scan, len(points))  # A bad file is refused without waiting for torch.
    if frame and frame.image.exists():
        try:
            shot = Shot.read(frame, points)
        except LidarKDError as error:  # The scan can be drawn all the same.
            say(f"The photograph is left out: {error}")
    if frame and shot and (cause := shot.mismatch()):
        say(f"{frame.calibration} does not fit {frame.image}: {cause}.")

    from lidarkd_edu.plots.scene import write_page
    from lidarkd_edu.plots.still import write_picture
    from lidarkd_edu.plots.views import compose
    from lidarkd_edu.segmenter import Segmenter

    segmenter = Segmenter.load(model, device, engine)
    if labels:
        indices, unmapped = read_indices(labels, scan, segmenter.classes, len(points))
        truth = to_raw_ids(indices, segmenter.classes)
        say(describe_unmapped(unmapped), quiet=not unmapped)
    scene = compose(points, segmenter(points).labels, truth, segmenter.classes, shot)
    title = f"{out.stem}: {scan.name}"
    with outputs.writing(preview) as still, outputs.writing(out) as page:
        write_page(page, scene, title)
        write_picture(still, scene, title)
    print(f"Open {out} in a browser.")
