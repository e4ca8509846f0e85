"""What fine-tuning the shipped student gains on a new place, and what it forgets of others.

    python scripts/measure_fine_tuning.py KITTI

The only real places that it has never seen are the two of sequence 08. So it learns from two scans
of one, and is scored on a later scan of that place, on the other place, and on those that it knew.
"""

import json
from math import pi
from pathlib import Path
from shutil import copy
from statistics import mean
from tempfile import TemporaryDirectory

import typer

from lidarkd_edu import Segmenter, load_config, train
from lidarkd_edu.data.tree import SPLITS, Frame, find_frames
from lidarkd_edu.evaluation import score_model

RESULT = Path(__file__).parents[1] / "lidarkd_edu/results/fine_tuning.json"
STEPS = 600


def miou(segmenter: Segmenter, frames: list[Frame]) -> float:
    return mean(score_model(segmenter, frames, True, yaw=pi * n / 2).miou for n in range(4))


def tuned(frames: list[Frame], **changes: float) -> Segmenter:
    with TemporaryDirectory() as tree:
        for file in [file for frame in frames for file in (frame.scan, frame.labels)]:
            (folder := Path(tree, "sequences/00", file.parent.name)).mkdir(
                parents=True, exist_ok=True
            )
            copy(file, folder)
        config = load_config(train={"init": "shipped", "steps": STEPS, **changes})
        return Segmenter(train(config, tree).student)


def main(kitti: Path) -> None:
    valid = find_frames(kitti, SPLITS["valid"])
    places = {
        "new": valid[3:4],
        "other": valid[4:],
        "known": find_frames(kitti, SPLITS["train"])[::4],
    }
    students = {
        "shipped": Segmenter.load(),
        "default": tuned(valid[:2]),
        "free": tuned(valid[:2], keep=0),
    }
    scores = {
        name: {place: miou(student, frames) for place, frames in places.items()}
        for name, student in students.items()
    }
    RESULT.write_text(json.dumps({"steps": STEPS, "scores": scores}, indent=1))


if __name__ == "__main__":
    typer.run(main)
