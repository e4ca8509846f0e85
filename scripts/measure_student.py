"""Measure the shipped student for its model card.

    python scripts/measure_student.py KITTI NUSCENES --compare without_camera=RUN

NUSCENES is a folder of labelled sweeps as .npy: 32 x 1024 x (x, y, z, intensity, range, label).
"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from lidarkd_edu import Segmenter, read_scan
from lidarkd_edu.data.other_sensors import beam_numbers
from lidarkd_edu.data.scan_files import read_labels
from lidarkd_edu.data.simulator import simulate_scan
from lidarkd_edu.data.tree import SPLITS, require_frames
from lidarkd_edu.evaluation import score_arrays
from lidarkd_edu.student import SHIPPED

Scans = list[tuple[np.ndarray, np.ndarray]]
OUT = SHIPPED.parents[1] / "results" / "student.json"
HEIGHTS = (1.73, 1.0, 2.5)
GROUPS = {
    "road": ([0], [40, 44]),
    "sidewalk": ([1], [48, 49]),
    "man-made": ([2, 3], [50, 51, 80, 81]),
    "vegetation": ([4], [70, 71, 72]),
    "vehicle": ([7, 8, 9], [10, 18, 20]),
}
"""What both datasets label: the sweeps' labels, and our raw ids."""
NUSCENES_IGNORED = 10


def other_sensors(scans: Scans) -> Iterator[tuple[str, Scans]]:
    """The same scans, as other sensors might have recorded them."""

    def beams(step: int) -> Scans:
        keep = [beam_numbers(points) % step == 0 for points, _ in scans]
        return [(points[k], ids[k]) for (points, ids), k in zip(scans, keep, strict=True)]

    yield "intensity x 255", [(p * [1, 1, 1, 255], ids) for p, ids in scans]
    yield "intensity squared", [(np.c_[p[:, :3], p[:, 3] ** 2], ids) for p, ids in scans]
    yield "no intensity", [(p[:, :3], ids) for p, ids in scans]
    yield "32 beams", beams(2)
    yield "16 beams", beams(4)
    yield "16 beams and no intensity", [(p[:, :3], ids) for p, ids in beams(4)]
    for dz in (-2, 2):
        yield f"z shifted by {dz:+} m", [(p + np.float32([0, 0, dz, 0]), ids) for p, ids in scans]


def turned(scans: Scans, degrees: float) -> Scans:
    """The same scans with the sensor facing another way, so that the voxels fall differently."""
    cos, sin, turn = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), np.eye(4)
    turn[:2, :2] = [[cos, sin], [-sin, cos]]
    return [(points @ turn, ids) for points, ids in scans]


def nuscenes_iou(segmenter: Segmenter, folder: Path) -> dict[str, float]:
    """The IoU of each group on a real 32-beam sensor."""
    sweeps = [np.load(file).reshape(-1, 6) for file in sorted(folder.glob("*.npy"))]
    sweeps = [sweep[sweep[:, 4] > 0] for sweep in sweeps]
    truth = np.concatenate([sweep[:, 5] for sweep in sweeps])
    guess = np.concatenate([segmenter(sweep[:, :4]).labels for sweep in sweeps])
    truth, guess = (labels[truth != NUSCENES_IGNORED] for labels in (truth, guess))
    members = {name: (np.isin(truth, a), np.isin(guess, b)) for name, (a, b) in GROUPS.items()}
    return {name: float((a & b).sum() / (a | b).sum()) for name, (a, b) in members.items()}


def kept_by_mid_360(segmenter: Segmenter, points: np.ndarray) -> float:
    """The share of labels that stay when a scan is cut down to the view of a Livox Mid-360."""
    distance = np.linalg.norm(points[:, :3], axis=1)
    in_view = (distance < 40) & (points[:, 2] > distance * np.sin(np.radians(-7)))
    rows = np.sort(np.random.default_rng(0).choice(np.flatnonzero(in_view), 20_000, replace=False))
    return float(np.mean(segmenter(points[rows]).labels == segmenter(points).labels[rows]))


def summary(model: str | None, scans: Scans, nuscenes: Path) -> dict[str, Any]:
    """The figures by which students are compared."""
    segmenter, heights = Segmenter.load(model, "cpu"), {}
    for height in HEIGHTS:
        streets = [simulate_scan(2 * 10**6 + number, height=height) for number in range(8)]
        heights[height] = score_arrays(segmenter, [(s.points, s.labels) for s in streets]).miou
    headings = [score_arrays(segmenter, turned(scans, 45.4 * i)) for i in range(8)]
    return {
        **{key: segmenter.student.history[key] for key in ("steps", "seed")},
        "turned": [scores.miou for scores in headings],
        "accuracy": float(np.mean([scores.accuracy for scores in headings])),
        "iou": {c: float(np.mean([s.iou[c] for s in headings])) for c in headings[0].iou},
        "nuscenes": nuscenes_iou(segmenter, nuscenes),
        "mid_360": kept_by_mid_360(segmenter, scans[0][0]),
        "simulated_heights": heights,
    }


def main(
    kitti: Path,
    nuscenes: Path,
    compare: Annotated[list[str] | None, typer.Option(help="NAME=RUN: another student.")] = None,
) -> None:
    frames = require_frames(kitti, SPLITS["valid"], need_labels=True)
    scans = [(read_scan(f.scan), read_labels(f.labels, f.scan)) for f in frames]
    segmenter = Segmenter.load(device="cpu")
    changed = {name: score_arrays(segmenter, s).miou for name, s in other_sensors(scans)}
    changed["8 votes"] = score_arrays(Segmenter.load(device="cpu", votes=8), scans).miou
    others = dict(other.split("=", 1) for other in compare or [])
    record = {
        "sha256": sha256(SHIPPED.read_bytes()).hexdigest(),
        "bytes": SHIPPED.stat().st_size,
        "scores": asdict(score_arrays(segmenter, scans)),
        "changed": changed,
        **summary(None, scans, nuscenes),
        "others": {name: summary(model, scans, nuscenes) for name, model in others.items()},
    }
    OUT.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
