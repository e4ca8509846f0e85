"""Scoring many scans, one at a time, so that memory stays flat."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lidarkd_edu.classes import SEMANTIC_KITTI, Classes
from lidarkd_edu.data.classes import to_indices
from lidarkd_edu.data.sample import Sample
from lidarkd_edu.data.scan_files import read_indices, read_points
from lidarkd_edu.data.tree import Frame, sequence_numbers, sequences_folder
from lidarkd_edu.metrics import Scores, score
from lidarkd_edu.segmenter import Segmenter
from lidarkd_edu.support.choices import Split
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.terminal import track

DISTANCES = (10, 20, 30, 50)
"""Metres. The borders of the bands that are scored apart."""
BANDS = [f"{a}-{b} m" for a, b in pairwise((0, *DISTANCES))] + [f"over {DISTANCES[-1]} m"]


@dataclass(frozen=True)
class Answer:
    """One scan's true and predicted class indices (N,), and its points (N, 4) if they were read."""

    truth: np.ndarray
    predicted: np.ndarray
    points: np.ndarray | None
    unmapped: set[int]


def score_model(
    segmenter: Segmenter,
    frames: list[Frame],
    quiet: bool = False,
    group: ProcessGroup | None = None,
    yaw: float = 0.0,
) -> Scores:
    """Score a student on labelled frames. A `group` shares them out, each to one process.

    Each scan is first turned by `yaw` radians, which makes it fall differently into the voxels.
    """

    def answer(frame: Frame) -> Answer:
        points = read_points(frame.scan)  # The segmenter refuses a cloud that is no sweep.
        truth, unmapped = read_indices(frame.labels, frame.scan, segmenter.classes, len(points))
        if yaw:
            points = Sample.without_camera(points, truth).turned(yaw).points
        return Answer(truth, segmenter(points, frame.scan).indices, points, unmapped)

    own = frames[group.rank :: group.size] if group else frames
    quiet = quiet or bool(group and not group.is_main)
    return _score(map(answer, track(own, "Scoring", quiet)), segmenter.classes, group)


def score_predictions(
    folder: Path, frames: list[Frame], classes: Classes = SEMANTIC_KITTI, quiet: bool = False
) -> Scores:
    """Score the label files that `predict`, or any other method, wrote under `folder`."""
    sequences = sequences_folder(folder)
    for frame in frames:
        if not frame.prediction(sequences).is_file():
            raise LidarKDError(
                f"{frame.prediction(sequences)} is missing, but {frame.scan} has labels. "
                "Run `lidarkd predict` on the same data and split."
            )

    def answer(frame: Frame) -> Answer:
        predicted, in_prediction = read_indices(frame.prediction(sequences), frame.scan, classes)
        truth, in_truth = read_indices(frame.labels, frame.scan, classes, len(predicted))
        return Answer(truth, predicted, None, in_prediction | in_truth)

    return _score(map(answer, track(frames, "Scoring", quiet)), classes)


def score_arrays(segmenter: Segmenter, scans: Iterable[tuple[np.ndarray, np.ndarray]]) -> Scores:
    """Score scans that are in memory: pairs of points (N, 4) and their true raw ids (N,)."""
    answers = (
        Answer(to_indices(raw_ids, segmenter.classes), segmenter(points).indices, points, set())
        for points, raw_ids in scans
    )
    return _score(answers, segmenter.classes)


def score_record(
    scores: Scores, split: Split, frames: list[Frame], segmenter: Segmenter | None
) -> dict[str, Any]:
    """Return the scores with all that is needed to compare them. What is not known is None."""
    history = segmenter.student.history if segmenter else {}
    return asdict(scores) | {
        "split": split,
        "sequences": sequence_numbers(frames),
        "votes": segmenter.votes if segmenter else None,
        "seed": history.get("seed"),
        "steps": history.get("steps"),
        "trained_on": history.get("sequences"),
        "config": history.get("config"),
    }


def _score(
    answers: Iterable[Answer], classes: Classes, group: ProcessGroup | None = None
) -> Scores:
    group, names = group or ProcessGroup(torch.device("cpu")), [c.name for c in classes]
    side = len(names) + 1

    def count() -> tuple[np.ndarray, set[int], int, bool]:
        """A confusion matrix for each band, the unmapped ids, the scans, and if all had points."""
        counts, unmapped, scans, located = np.zeros(len(BANDS) * side**2, int), set(), 0, True
        for answer in answers:
            cell = (answer.truth + 1) * side + answer.predicted + 1
            if answer.points is not None:
                cell += side**2 * _band(answer.points)
            counts += np.bincount(cell, minlength=len(counts))
            unmapped |= answer.unmapped
            scans, located = scans + 1, located and answer.points is not None
        return counts.reshape(-1, side, side), unmapped, scans, located

    counts, unmapped, scans, located = zip(*group.gather(group.on_all(count)), strict=True)
    confusions = torch.from_numpy(sum(counts))
    bands = {band: score(matrix, names, 0) for band, matrix in zip(BANDS, confusions, strict=True)}
    by_distance = {b: {n: s.iou[n] for n in names if s.points[n]} for b, s in bands.items()}
    return replace(
        score(confusions.sum(0), names, sum(scans)),
        unmapped=tuple(sorted(set().union(*unmapped))),
        by_distance=by_distance if all(located) else None,
    )


def _band(points: np.ndarray) -> np.ndarray:
    """Each point's place (N,) in BANDS, by its distance along the ground."""
    distance = np.hypot(*np.asarray(points)[:, :2].T)
    return np.sum([distance >= border for border in DISTANCES], axis=0)
