"""Clicks: labels on single points. Here they are spread for training, and simulated for trials."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lidarkd_edu.classes import Classes
from lidarkd_edu.data.calibration import project, read_projection
from lidarkd_edu.data.classes import UNLABELED, to_raw_ids
from lidarkd_edu.data.occlusion import unhidden
from lidarkd_edu.data.scan_files import read_image, read_indices, read_scan
from lidarkd_edu.data.tree import Frame, spread
from lidarkd_edu.support.errors import LidarKDError

CLICKED = 0.01
"""A scan with labels on less than this share of its points was clicked, not painted."""
CLICKED_SCANS = 128
"""Simulated clicks are drawn in at most so many scans, evenly spaced."""


def spread_clicks(xyz: np.ndarray, labels: np.ndarray, radius: float) -> np.ndarray:
    """Give the points (N, 3) within `radius` of a click the nearest one's label. Returns (N,)."""
    clicks = np.flatnonzero(labels != UNLABELED)
    if not (radius and 0 < len(clicks) < CLICKED * len(labels)):
        return labels
    from scipy.spatial import KDTree  # Only now, since it is slow to import.

    _, nearest = KDTree(xyz[clicks]).query(xyz, distance_upper_bound=radius)
    return np.append(labels[clicks], UNLABELED)[nearest]  # One past the end means none.


@dataclass(frozen=True)
class Clicked(Frame):
    """A frame whose true labels are hidden behind a file of simulated clicks."""

    clicks: Path

    @property
    def labels(self) -> Path:
        return self.clicks

    point_labels = labels


def simulate_clicks(
    frames: list[Frame], classes: Classes, n: int, seed: int, folder: Path
) -> list[Clicked]:
    """Keep n labels of each class, drawn among the points that a photograph shows.

    With no photographs, any point can be drawn. The label files are written to `folder`, and
    only the frames that got a click are returned.
    """
    frames = spread([f for f in frames if f.image.exists()] or frames, CLICKED_SCANS)
    truths = [_clickable(frame, classes) for frame in frames]
    truth, rng = np.concatenate(truths), np.random.default_rng(seed)
    clicks = np.full_like(truth, UNLABELED)
    for label in range(len(classes)):
        clicks[rng.permutation(np.flatnonzero(truth == label))[:n]] = label
    clicked: list[Clicked] = []
    for frame, own in zip(frames, np.split(clicks, np.cumsum([*map(len, truths)])), strict=False):
        if (own != UNLABELED).any():
            clicked.append(Clicked(frame.scan, folder / f"{len(clicked)}.label"))
            to_raw_ids(own, classes).tofile(clicked[-1].labels)
    if not clicked:
        raise LidarKDError(
            f"No labelled point of {frames[0].scan} or the other scans is in a photograph, so "
            "there is nothing to click. Label some that are, or leave out --clicks."
        )
    return clicked


def _clickable(frame: Frame, classes: Classes) -> np.ndarray:
    """The class index (N,) of each point that a person could click, and UNLABELED elsewhere."""
    xyz = read_scan(frame.scan)[:, :3]
    labels = read_indices(frame.labels, frame.scan, classes, len(xyz))[0].astype(np.int16)
    if not frame.image.exists():
        return labels
    height, width, _ = read_image(frame.image).shape
    pixels = project(xyz, read_projection(frame.calibration), height, width)
    in_view = np.flatnonzero(pixels[:, 0] >= 0)
    shown = in_view[unhidden(pixels[in_view], np.linalg.norm(xyz[in_view], axis=1), width)]
    clickable = np.full_like(labels, UNLABELED)
    clickable[shown] = labels[shown]
    return clickable
