import numpy as np
import pytest
import torch

from lidarkd_edu.data.scan_files import write_labels
from lidarkd_edu.data.tree import find_frames
from lidarkd_edu.evaluation import score_predictions
from lidarkd_edu.metrics import confusion_matrix, score


def test_scores_equal_the_official_evaluators(real, tmp_path):
    frames = find_frames(real, [8])
    for frame in frames:
        rolled = np.roll(np.fromfile(frame.labels, "<u4"), 7)
        write_labels(frame.prediction(tmp_path / "sequences"), rolled)
    ours = score_predictions(tmp_path, frames)
    # What the benchmark's own evaluator gives for these files.
    official = (0.407407534, 0.909638502, 0.63016512, 0.010362694)
    actual = (ours.miou, ours.accuracy, ours.iou["car"], ours.iou["bicycle"])
    assert actual == pytest.approx(official, abs=1e-8)


def test_unlabeled_points_and_absent_classes():
    truth = torch.tensor([0, 0, 0, 1, 1, -1, -1])
    guess = torch.tensor([0, 1, -1, 1, 1, 0, 2])
    scores = score(confusion_matrix(truth, guess, 3), ["a", "b", "absent"], scans=1)
    assert scores.iou == pytest.approx({"a": 1 / 3, "b": 2 / 3, "absent": 0})
    assert scores.miou == pytest.approx(1 / 3)
    assert scores.accuracy == pytest.approx(3 / 4)
    assert scores.points == {"a": 3, "b": 2, "absent": 0}
