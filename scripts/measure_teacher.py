"""Why the camera teacher is fitted first: heads that learn from the same clicks in other ways.

    python scripts/measure_teacher.py KITTI ABLATION    # after `lidarkd ablate --clicks 10`

Each is scored on the points of sequence 08 that a photograph shows, beside the student that had
those clicks alone. The means over the seeds go to lidarkd_edu/results/teacher.json.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import typer
from torch import Tensor

from lidarkd_edu import load_config
from lidarkd_edu.data.clicks import spread_clicks
from lidarkd_edu.data.sample import collate, read_sample
from lidarkd_edu.data.tree import Frame
from lidarkd_edu.few_labels.camera import CLICK_RADIUS, CameraTeacher, Sight
from lidarkd_edu.few_labels.features import Features
from lidarkd_edu.few_labels.head import STIFF, logistic_regression
from lidarkd_edu.metrics import confusion_matrix, score
from lidarkd_edu.runtime import Runtime
from lidarkd_edu.student import Student
from lidarkd_edu.training.scans import Scans
from lidarkd_edu.training.setup import local_weights

CONFIG = load_config()
NAMES = [c.name for c in CONFIG.classes]
RESULT = Path(__file__).parents[1] / "lidarkd_edu/results/teacher.json"


def sights(frames: list[Frame], labelled: bool = True) -> list[Sight]:
    return [
        Sight.of(read_sample(frame, CONFIG, True, labelled=labelled), frame.image, CONFIG)
        for frame in frames
        if frame.image.exists()
    ]


@torch.no_grad()
def examples(
    scans: list[Sight], features: Features, student: Student
) -> tuple[Tensor, Tensor, Tensor]:
    """F_r (M, C), the student's own F_v (M, 32) and the labels (M,) of labelled points in view."""
    columns = []
    for sight in scans:
        sample, seen = sight.sample, sight.view.seen
        y = spread_clicks(sample.points[:, :3], sample.labels, CLICK_RADIUS)[seen]
        rows = np.flatnonzero(y >= 0)
        ((F_v, _), *_), voxel = student.features(collate([sample]))
        F_r = sight.view.read(features(sight.image), rows)
        columns.append((F_r, F_v[voxel[seen[rows]]], torch.from_numpy(y[rows])))
    return tuple(map(torch.cat, zip(*columns, strict=True)))


def answers(
    clicked: list[Sight], more: list[Sight], exam: list[Sight], features: Features, student: Student
) -> Iterator[tuple[str, Tensor]]:
    """The class (M,) that the student and each head give to the labelled points of `exam`."""
    (F_r, F_v, y), (exam_r, exam_v, _) = (examples(s, features, student) for s in (clicked, exam))
    yield "student", (exam_v @ student.head.weight[0] + student.head.bias).argmax(1)
    # Fusion brings both streams to one width, so there the student's counts as much as the image's.
    balance = (F_r.shape[1] / F_v.shape[1]) ** 0.5
    for name, weight, penalty in [("joint", balance, 0), ("image", 0, 0), ("stiff", 0, STIFF)]:
        X, X_exam = torch.cat([F_r, F_v], dim=1), torch.cat([exam_r, exam_v], dim=1)
        mean, scale = X.mean(0), 1 / X.std(0).clamp(min=1e-2)
        scale[F_r.shape[1] :] *= weight
        head = logistic_regression((X - mean) * scale, y, len(NAMES), penalty)
        yield name, head((X_exam - mean) * scale).argmax(1)
    teacher = CameraTeacher.fit(clicked + more, features, len(NAMES))
    yield "ours", torch.cat([teacher(s)[s.sample.labels[s.view.seen] >= 0] for s in exam]).argmax(1)


def main(kitti: Path, ablation: Path) -> None:
    scans, weights = (
        Scans.find(kitti, CONFIG.train),
        local_weights(kitti, CONFIG.few_labels.encoder),
    )
    features = Features(CONFIG.few_labels, Runtime(torch.device("cpu")), weights)
    exam, more = sights(scans.held_out), sights(scans.unlabelled, labelled=False)
    truth = torch.from_numpy(np.concatenate([s.sample.labels[s.view.seen] for s in exam]))
    truth, found = truth[truth >= 0], defaultdict(list)
    results = json.loads((ablation / "results.json").read_bytes())
    for seed in range(len(results["arms"]["alone"])):
        student = Student.load(ablation / f"alone/seed-{seed}")
        with TemporaryDirectory() as folder:
            drawn = scans.clicked(CONFIG.classes, results["clicks"], seed, Path(folder))
            given = dict(answers(sights(drawn.train), more, exam, features, student))
        wrong = given["student"] != truth
        for name, answer in given.items():
            miou = score(confusion_matrix(truth, answer, len(NAMES)), NAMES, 0).miou
            found[name].append([miou, (answer == truth)[wrong].float().mean().item()])
    means = {name: np.mean(rows, axis=0) for name, rows in found.items()}
    record = {name: {"miou": miou, "corrects": share} for name, (miou, share) in means.items()}
    RESULT.write_text(json.dumps(record, indent=1))


if __name__ == "__main__":
    typer.run(main)
