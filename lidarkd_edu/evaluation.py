"""Scoring many scans, one at a time, so that memory stays flat."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lidarkd_edu.choices import Split
from lidarkd_edu.data.classes import SEMANTIC_KITTI, Classes, to_indices
from lidarkd_edu.data.scan_files import read_indices, read_scan
from lidarkd_edu.data.tree import Frame, sequences_folder
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.metrics import Scores, confusion_matrix, score
from lidarkd_edu.report import progress_bar
from lidarkd_edu.segmenter import Segmenter
from lidarkd_edu.team import Team

Predict = Callable[[Frame], tuple[np.ndarray, set[int]]]
"""Gives a frame's predicted class indices (N,), and any raw ids among them that have no class."""


def score_model(
    segmenter: Segmenter, frames: list[Frame], quiet: bool = False, team: Team | None = None
) -> Scores:
    """Score a student on labelled frames. A `team` shares them out, each to one process."""

    def predict(frame: Frame) -> tuple[np.ndarray, set[int]]:
        return segmenter(read_scan(frame.scan)).indices, set()

    return _score(predict, frames, segmenter.classes, quiet, team)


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
    return _score(
        lambda f: read_indices(f.prediction(sequences), f.scan, classes), frames, classes, quiet
    )


def score_arrays(segmenter: Segmenter, scans: Iterable[tuple[np.ndarray, np.ndarray]]) -> Scores:
    """Score scans that are in memory: pairs of points (N, 4) and their true raw ids (N,)."""
    classes, confusions = segmenter.classes, []
    for points, raw_ids in scans:
        truth = torch.from_numpy(to_indices(raw_ids, classes))
        predicted = torch.from_numpy(segmenter(points).indices)
        confusions.append(confusion_matrix(truth, predicted, len(classes)))
    return score(torch.stack(confusions).sum(0), [c.name for c in classes], len(confusions))


def statement(scores: Scores, split: Split, segmenter: Segmenter | None) -> dict[str, Any]:
    """Return the scores with all that is needed to compare them. What is not known is None."""
    history = segmenter.student.history if segmenter else {}
    return asdict(scores) | {
        "split": split,
        "votes": segmenter.votes if segmenter else None,
        "seed": history.get("seed"),
        "steps": history.get("steps"),
        "trained_on": history.get("sequences"),
        "config": history.get("config"),
    }


def _score(
    predict: Predict, frames: list[Frame], classes: Classes, quiet: bool, team: Team | None = None
) -> Scores:
    team, K = team or Team(torch.device("cpu")), len(classes)
    own = frames[team.rank :: team.size]

    def count() -> tuple[np.ndarray, set[int]]:
        confusion, unmapped = torch.zeros(K + 1, K + 1, dtype=torch.int64), set()
        with progress_bar("Scoring", quiet or not team.is_main) as show:
            for done, frame in enumerate(own, start=1):
                predicted, in_prediction = predict(frame)
                truth, in_truth = read_indices(frame.labels, frame.scan, classes, len(predicted))
                confusion += confusion_matrix(
                    torch.from_numpy(truth), torch.from_numpy(predicted), K
                )
                unmapped |= in_prediction | in_truth
                show(done / len(own), f"scan {done} of {len(own)}")
        return confusion.numpy(), unmapped

    confusions, unmapped = zip(*team.gather(team.together(count)), strict=True)
    scores = score(torch.from_numpy(sum(confusions)), [c.name for c in classes], len(frames))
    return replace(scores, unmapped=tuple(sorted(set().union(*unmapped))))
