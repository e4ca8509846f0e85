"""Measure whether the shipped student's low confidence marks its errors, on sequence 08.

python scripts/measure_confidence.py KITTI
"""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import typer

from lidarkd_edu import Segmenter, read_scan
from lidarkd_edu.data.scan_files import read_indices
from lidarkd_edu.data.tree import SPLITS, require_frames
from lidarkd_edu.student import SHIPPED

OUT = SHIPPED.parents[1] / "results" / "confidence.json"
EDGES = (0, 0.5, 0.7, 0.9, 0.99, 1)


def summary(confidence: np.ndarray, wrong: np.ndarray) -> dict[str, Any]:
    """Describe the points (N,) in bands of confidence."""
    band = np.digitize(confidence, EDGES[1:-1])
    least_sure = wrong[confidence.argsort(kind="stable")]
    return {
        "points": len(wrong),
        "wrong": wrong.mean(),
        "errors_in_least_sure_fifth": least_sure[: len(wrong) // 5].sum() / wrong.sum(),
        # The chance that a wrong point is less sure than a right one.
        "auroc": least_sure.cumsum()[~least_sure].mean() / wrong.sum(),
        "bands": [
            {"confidence": edges, "share": (band == i).mean(), "wrong": wrong[band == i].mean()}
            for i, edges in enumerate(pairwise(EDGES))
        ],
    }


def main(kitti: Path) -> None:
    segmenter, confidence, wrong = Segmenter.load(device="cpu"), [], []
    for frame in require_frames(kitti, SPLITS["valid"], need_labels=True):
        result = segmenter(read_scan(frame.scan))
        truth, _ = read_indices(frame.labels, frame.scan, segmenter.classes)
        scored = (truth >= 0) & (result.indices >= 0)  # A point with no answer would flatter it.
        confidence.append(result.confidence[scored])
        wrong.append((result.indices != truth)[scored])
    record = summary(np.concatenate(confidence), np.concatenate(wrong))
    OUT.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
