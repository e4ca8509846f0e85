"""Measure the shipped student for its model card: `python scripts/measure_student.py DATA`."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

import numpy as np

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


def main(data: Path) -> None:
    frames = require_frames(data, SPLITS["valid"], need_labels=True)
    scans = [(read_scan(f.scan), read_labels(f.labels, f.scan)) for f in frames]
    segmenter = Segmenter.load(device="cpu")
    changed = {name: score_arrays(segmenter, s).miou for name, s in other_sensors(scans)}
    changed["8 votes"] = score_arrays(Segmenter.load(device="cpu", votes=8), scans).miou
    heights = {}
    for height in HEIGHTS:
        streets = [simulate_scan(2 * 10**6 + number, height=height) for number in range(8)]
        heights[height] = score_arrays(segmenter, [(s.points, s.labels) for s in streets]).miou
    record = {
        "sha256": sha256(SHIPPED.read_bytes()).hexdigest(),
        "bytes": SHIPPED.stat().st_size,
        **{key: segmenter.student.history[key] for key in ("steps", "seed")},
        "scores": asdict(score_arrays(segmenter, scans)),
        "turned": [score_arrays(segmenter, turned(scans, 45.4 * i)).miou for i in range(8)],
        "changed": changed,
        "simulated_heights": heights,
    }
    OUT.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
