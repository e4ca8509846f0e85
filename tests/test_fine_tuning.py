"""`--init` on a few scans."""

import numpy as np
import pytest

from lidarkd_edu import Segmenter, load_config, train
from lidarkd_edu.data.tree import find_frames
from lidarkd_edu.evaluation import score_model
from lidarkd_edu.training.trainer import Trainer
from tests.helpers import read_log, same_runs


def tuning(steps, **changes):
    settings = {"steps": steps, "init": "shipped", "batch_size": 1} | changes.pop("train", {})
    return load_config(train=settings, augmentation={"simulated_scans": 0, "paste": 0}, **changes)


def test_it_keeps_the_classes_that_the_new_place_lacks(tree):
    """The new scans have labels on nothing but the ground."""
    for frame in find_frames(tree, [0]):
        labels = np.fromfile(frame.labels, "<u4") & 0xFFFF
        (labels * np.isin(labels, [40, 44, 48, 72])).astype("<u4").tofile(frame.labels)
    before = score_model(Segmenter.load(), find_frames(tree, [8]), quiet=True).miou
    kept, free = (
        train(tuning(25, teachers="none", train=keep), tree, quiet=True).scores.miou
        for keep in ({}, {"keep": 0})
    )
    assert kept > before - 0.03 and free < before - 0.2


def test_new_classes_that_join_old_ones_are_known_before_the_first_step(sample):
    classes = [
        {"name": "ground", "raw_ids": [40, 44, 48, 49, 60, 72]},
        {"name": "vehicle", "raw_ids": [10, 13, 18, 20, 252]},
        {"name": "obstacle", "raw_ids": [50, 51, 70, 71, 80, 81]},
    ]
    assert train(tuning(0, classes=classes), sample, quiet=True).scores.miou > 0.85


def test_it_resumes_bit_for_bit(sample, tmp_path, monkeypatch):
    config, step = tuning(3, train={"sequences": [8]}), Trainer.step
    train(config, sample, tmp_path / "whole", quiet=True)
    assert read_log(tmp_path / "whole")[-1]["distill_start"] > 0

    def failing(trainer, *args):
        if trainer.steps == 2:
            raise OSError
        return step(trainer, *args)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(Trainer, "step", failing)
        train(config, sample, tmp_path / "broken", quiet=True)
    train(config, sample, tmp_path / "broken", resume=True, quiet=True)
    assert same_runs(tmp_path / "whole", tmp_path / "broken")
