"""What a picture of a segmented scan shows. The HTML page and the PNG both draw this."""

from dataclasses import dataclass

import numpy as np

from lidarkd_edu.classes import Classes, SemanticClass
from lidarkd_edu.data.camera import Shot
from lidarkd_edu.data.classes import UNLABELED, to_indices
from lidarkd_edu.support.errors import LidarKDError

MAX_POINTS = 130_000
"""Room for a whole 64-beam scan, which makes a page of about 14 MB."""
BACKGROUND, INK, RIGHT, WRONG = "#eef1f5", "#1f2933", "#b8bfc9", "#e4002b"
NO_CLASS = SemanticClass(name="unlabeled", raw_ids=(0xFFFF,), colour="#6b7280")
EYE = np.array([-0.77, -0.28, 0.57])
"""The unit vector towards the viewer: behind the sensor, to its right and above."""


@dataclass(frozen=True)
class View:
    """One colouring of a scene's M points."""

    name: str
    caption: str
    group: np.ndarray
    """(M,) the legend entry that each point belongs to."""
    colour: np.ndarray
    """(M,) "#rrggbb", or "" for a point that this view leaves out."""


@dataclass(frozen=True)
class Scene:
    """The points worth drawing, and their views."""

    xyz: np.ndarray
    """(M, 3) float32, all finite."""
    centre: np.ndarray
    """(3,) where to look."""
    radius: float
    """How far from the centre a first look should reach, in metres."""
    legend: dict[int, SemanticClass]
    """The classes that occur, by their index."""
    views: list[View]
    note: str
    """How many points are drawn, and why the others are not."""
    shot: Shot | None = None
    """The scan with its photograph, if it has one."""


def compose(
    points: np.ndarray,
    prediction: np.ndarray,
    truth: np.ndarray | None,
    classes: Classes,
    shot: Shot | None = None,
) -> Scene:
    """Choose what to draw of points (N, >=3), whose prediction and truth (N,) are raw ids."""
    for name, labels in (("prediction", prediction), ("truth", truth)):
        if labels is not None and len(labels) != len(points):
            raise LidarKDError(
                f"The {name} has {len(labels)} labels, but the scan has {len(points)} points. "
                "Use the labels that belong to this scan."
            )
    drawn, note = _select(points[:, :3].astype(np.float64))
    xyz = points[drawn, :3].astype(np.float32)
    centre, radius = np.zeros(3), 1.0
    if len(xyz):
        centre = np.median(xyz, axis=0).astype(np.float64)
        radius = max(float(np.quantile(np.linalg.norm(xyz - centre, axis=1), 0.85)), 1.0)

    entries = (*classes, NO_CLASS)  # UNLABELED is -1, so it reads the last.
    palette = np.array([c.colour for c in entries])
    guess = to_indices(prediction, classes)
    views = [View("Prediction", "Prediction", guess[drawn], palette[guess[drawn]])]
    if truth is not None:
        true = to_indices(truth, classes)
        views.insert(0, View("Truth", "Truth", true[drawn], palette[true[drawn]]))
        views.append(_errors(guess, true, drawn))
    present = set(np.unique([view.group for view in views]).tolist())
    legend = {i: entries[i] for i in (*range(len(classes)), UNLABELED) if i in present}
    return Scene(xyz, centre, radius, legend, views, note, shot)


def flatten(xyz: np.ndarray) -> np.ndarray:
    """Return where points (N, 3) fall on the page (2, N), seen from behind, right and above."""
    right = np.cross((0, 0, 1), EYE) / np.hypot(EYE[0], EYE[1])
    return np.stack([xyz @ right, xyz @ np.cross(EYE, right)])


def _errors(guess: np.ndarray, true: np.ndarray, drawn: np.ndarray) -> View:
    """Mark the wrong points. The share counts the whole scan, not only what is drawn."""
    labelled, wrong = true != UNLABELED, guess != true
    colour = np.where(labelled[drawn], np.where(wrong[drawn], WRONG, RIGHT), "")
    share = f"{wrong[labelled].mean():.1%} of" if labelled.any() else "no"
    return View("Errors", f"Errors in red: {share} labelled points", true[drawn], colour)


def _select(xyz: np.ndarray) -> tuple[np.ndarray, str]:
    """Return the indices (M,) of the points (N, 3) to draw, and a sentence on the others."""
    drawn, reasons = np.flatnonzero(np.isfinite(xyz).all(axis=1)), []
    if len(drawn) < len(xyz):
        reasons.append(f"{len(xyz) - len(drawn):,} not finite")
    if len(drawn):
        distance = np.abs(xyz[drawn] - np.median(xyz[drawn], axis=0)).max(axis=1)
        # Generous enough to keep a street's far ends, which are sparse but real.
        near = distance <= max(10 * np.quantile(distance, 0.9, method="lower"), 100)
        if not near.all():
            reasons.append(f"{(~near).sum():,} far from the rest")
        drawn = drawn[near]
    if len(drawn) > MAX_POINTS:
        drawn = np.sort(np.random.default_rng(0).choice(drawn, MAX_POINTS, replace=False))
        reasons.append("a random sample")
    if not reasons:
        return drawn, f"{len(xyz):,} points"
    return drawn, f"{len(drawn):,} of {len(xyz):,} points ({'; '.join(reasons)})"
