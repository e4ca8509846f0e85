"""Write a tree of true and model-labelled scans, for `lidarkd train`.

    python -m scripts.shipped.label KITTI UNLABELLED --teacher RUN --camera camera --out tree

The teacher's answer is the product of a LiDAR network's probabilities and the camera's.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from torch import Tensor

from lidarkd_edu import Segmenter, read_scan
from lidarkd_edu.batch import Batch
from lidarkd_edu.data.classes import UNLABELED, to_raw_ids
from lidarkd_edu.data.preparation import prepare_scan
from lidarkd_edu.data.scan_files import read_indices, write_labels
from lidarkd_edu.data.tree import SPLITS, Frame, find_frames, unlabelled_frames
from lidarkd_edu.metrics import confusion_matrix, score
from lidarkd_edu.segmenter import GOLDEN_ANGLE
from lidarkd_edu.support.files import write_whole
from scripts.shipped.answers import load_answers
from scripts.shipped.boxes import label_boxes

VOTES, SURE = 6, 0.7
"""Turned copies of each scan. A point whose best class is less likely than SURE gets no label."""
DOUBT = 0.01
"""Added to the network's probabilities. It is often sure and wrong, and must not have a veto."""
MODEL_LABELLED, TRUE_AGAIN = "30", ("31", "32")
"""Sequences of the new tree. The true scans stand there three times, to make up half of it."""


@torch.inference_mode()
def lidar_answers(teacher: Segmenter, raw: np.ndarray) -> Tensor:
    """Return P (N, K) for a raw scan (N, 4). It is 0 where no network can know."""
    scan = prepare_scan(torch.from_numpy(raw), teacher.student.blueprint.preparation)
    x, y, z, intensity = scan.points.to(teacher.device).T
    total = x.new_zeros(len(x), len(teacher.classes))
    for vote in range(VOTES):
        turned = torch.complex(x, (-1) ** vote * y) * complex(np.exp(1j * GOLDEN_ANGLE * vote))
        copy = torch.stack([turned.real, turned.imag, z, intensity], dim=1)
        with teacher.backend.active():
            logits, voxel = teacher.student(Batch.of_points(copy))
        total += logits.float().softmax(1)[voxel]
    return total.cpu()[scan.row] * (scan.row >= 0)[:, None] / VOTES


def joint(P_lidar: Tensor, log_P_camera: Tensor) -> Tensor:
    """Two opinions (M, K) that err independently multiply."""
    return ((P_lidar + DOUBT).log() + log_P_camera).softmax(1)


def score_in_view(teacher: Segmenter, frames: list[Frame], camera: Path) -> dict[str, float]:
    """The mIoU of each opinion, on the points of labelled `frames` that the camera sees."""
    names, confusion = [c.name for c in teacher.classes], {}
    for frame in frames:
        if answers := load_answers(camera, frame):
            index, log_P = answers
            P = lidar_answers(teacher, read_scan(frame.scan))[index]
            truth = torch.from_numpy(read_indices(frame.labels, frame.scan, teacher.classes)[0])
            for name, opinion in {"lidar": P, "camera": log_P, "both": joint(P, log_P)}.items():
                counts = confusion_matrix(truth[index], opinion.argmax(1), len(names))
                confusion[name] = confusion.get(name, 0) + counts
    return {name: score(counts, names, len(frames)).miou for name, counts in confusion.items()}


def main(
    kitti: Path,
    unlabelled: Path,
    teacher: Annotated[str, typer.Option(help="A run folder or a student's file.")],
    camera: Annotated[Path, typer.Option(help="What scripts.shipped.camera wrote.")],
    out: Annotated[Path, typer.Option()],
    only_in_view: Annotated[bool, typer.Option(help="Label only what the camera sees.")] = False,
    blind: Annotated[bool, typer.Option(help="The control: ignore the camera's opinion.")] = False,
) -> None:
    segmenter, valid = Segmenter.load(teacher), find_frames(kitti, SPLITS["valid"])
    print("mIoU in view on sequence 08:", score_in_view(segmenter, valid, camera))
    for frame in valid:
        _link(frame, out / "sequences" / frame.sequence.name, frame.scan.stem)
    for frame in find_frames(kitti, SPLITS["train"]):
        for sequence in (frame.sequence.name, *TRUE_AGAIN):
            _link(frame, out / "sequences" / sequence, frame.sequence.name + frame.scan.stem)

    folder = out / "sequences" / MODEL_LABELLED
    for number, frame in enumerate(unlabelled_frames(unlabelled)):
        answers = load_answers(camera, frame)
        if only_in_view and not answers:
            continue
        raw = read_scan(frame.scan)
        P = lidar_answers(segmenter, raw)
        if answers:
            index, log_P = answers
            in_view = P[index] if blind else joint(P[index], log_P)
            P = (P * (not only_in_view)).index_copy(0, index, in_view)
        confidence, best = P.max(1)
        raw_ids = to_raw_ids(best.where(confidence >= SURE, UNLABELED).numpy(), segmenter.classes)
        label_boxes(frame, raw[:, :3], raw_ids)
        write_whole(folder / "velodyne" / f"{number:06d}.bin", raw.tobytes())
        write_labels(folder / "labels" / f"{number:06d}.label", raw_ids)


def _link(frame: Frame, sequence: Path, name: str) -> None:
    for file in (frame.scan, frame.labels):
        link = sequence / file.parent.name / (name + file.suffix)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file.resolve())


if __name__ == "__main__":
    typer.run(main)
