"""Predicting and scoring many scans, one at a time, so that memory stays flat."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from lidarkd_edu.data.classes import SEMANTIC_KITTI, Classes, to_indices
from lidarkd_edu.data.scan_files import count_points, read_labels, read_scan, write_labels
from lidarkd_edu.data.tree import Frame, sequences_folder
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.metrics import Scores, confusion_matrix, score
from lidarkd_edu.segmenter import Segmenter
from lidarkd_edu.training.report import progress_bar


def write_predictions(segmenter: Segmenter, targets: dict[Path, Path], quiet: bool = False) -> None:
    """Label each scan file in `targets`, and write the label file that it maps to."""
    for scan, target in targets.items():
        count_points(scan)
        folder = target.parent.resolve()
        if target.exists() and (folder.name == "labels" or folder == scan.parent.resolve()):
            raise LidarKDError(f"{target} exists and may be ground truth. Choose another --out.")
    with progress_bar("Predicting", quiet) as show:
        for done, (scan, target) in enumerate(targets.items(), start=1):
            write_labels(target, segmenter(read_scan(scan)).labels)
            show(done / len(targets), f"scan {done} of {len(targets)}")


def score_model(segmenter: Segmenter, frames: list[Frame], quiet: bool = False) -> Scores:
    """Score a student on labelled frames."""
    return _score(lambda f: segmenter(read_scan(f.scan)).indices, frames, segmenter.classes, quiet)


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

    def read(frame: Frame) -> np.ndarray:
        return to_indices(read_labels(frame.prediction(sequences), frame.scan), classes)

    return _score(read, frames, classes, quiet)


def _score(
    predict: Callable[[Frame], np.ndarray], frames: list[Frame], classes: Classes, quiet: bool
) -> Scores:
    confusion = torch.zeros(len(classes) + 1, len(classes) + 1, dtype=torch.int64)
    with progress_bar("Scoring", quiet) as show:
        for done, frame in enumerate(frames, start=1):
            truth = torch.from_numpy(to_indices(read_labels(frame.labels, frame.scan), classes))
            confusion += confusion_matrix(truth, torch.from_numpy(predict(frame)), len(classes))
            show(done / len(frames), f"scan {done} of {len(frames)}")
    return score(confusion, [c.name for c in classes], len(frames))
