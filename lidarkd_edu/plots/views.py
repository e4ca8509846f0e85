"""What a picture of a segmented scan shows. The HTML page and the PNG both draw this."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lidarkd_edu.classes import Classes, SemanticClass
from lidarkd_edu.data.camera import Shot
from lidarkd_edu.data.classes import to_indices
from lidarkd_edu.support.errors import LidarKDError

MAX_POINTS = 130_000
"""Room for a whole 64-beam scan, which makes a page of about 2 MB."""
BACKGROUND, INK, RIGHT, WRONG = "#eef1f5", "#1f2933", "#b8bfc9", "#e4002b"
NO_CLASS = SemanticClass(name="unlabeled", raw_ids=(0xFFFF,), colour="#6b7280")
DOUBT = {0.3: "#b00020", 0.6: "#ff8c1a", 0.8: "#e8d060", 1.0: "#7fa3cc"}
"""The colours of some levels of confidence."""
SPARSE = 0.005
"""If a smaller share of the points has a true label, those are clicks, and are drawn large."""
EYE = np.array([-0.77, -0.28, 0.57])
"""The unit vector towards the viewer: behind the sensor, to its right and above."""


@dataclass(frozen=True)
class View:
    """One colouring of a scene's M points."""

    name: str
    caption: str
    palette: list[str]
    """Each "#rrggbb", or "" for the points that this view leaves out."""
    shade: np.ndarray
    """(M,) each point's place in the palette."""
    grouping: str
    """The view by whose classes a click in the legend hides points."""
    sparse: bool = False


@dataclass(frozen=True)
class Scene:
    """The points worth drawing, and their views."""

    xyz: np.ndarray
    """(M, 3) float32, all finite."""
    centre: np.ndarray
    """(3,) where to look."""
    radius: float
    """How far from the centre a first look should reach, in metres."""
    entries: Classes
    """The classes, and last NO_CLASS."""
    legend: dict[int, SemanticClass]
    """Those that occur, by their index."""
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
    confidence: np.ndarray | None = None,
    most: int | None = None,
) -> Scene:
    """Choose what to draw of points (N, >=3), whose prediction and truth (N,) are raw ids."""
    for name, labels in (("prediction", prediction), ("truth", truth)):
        if labels is not None and len(labels) != len(points):
            raise LidarKDError(
                f"The {name} has {len(labels)} labels, but the scan has {len(points)} points. "
                "Use the labels that belong to this scan."
            )
    entries, none = (*classes, NO_CLASS), len(classes)
    guess = to_indices(prediction, classes) % len(entries)  # UNLABELED is -1, and so the last.
    true = None if truth is None else to_indices(truth, classes) % len(entries)
    labelled = np.zeros(len(points), bool) if true is None else true != none
    sparse = bool(labelled.sum() < SPARSE * len(points))
    clicks = labelled & sparse
    drawn, note = _select(points[:, :3], guess == none, clicks, min(most or MAX_POINTS, MAX_POINTS))
    xyz = points[drawn, :3].astype(np.float32)
    centre, radius = np.zeros(3), 1.0
    if len(xyz):
        centre = np.median(xyz, axis=0).astype(np.float64)
        radius = max(float(np.quantile(np.linalg.norm(xyz - centre, axis=1), 0.85)), 1.0)

    palette = [entry.colour for entry in entries]
    views = [View("Prediction", "Prediction", palette, guess[drawn], "Prediction")]
    if true is not None:
        views.insert(0, View("Truth", "Truth", palette, true[drawn], "Truth", sparse))
    present = np.flatnonzero(np.bincount(np.concatenate([view.shade for view in views])))
    if true is not None:
        views.append(_errors(guess != true, labelled, drawn, sparse))
    if confidence is not None:
        views.append(_confidence(confidence, guess != none, drawn))
    legend = {index: entries[index] for index in present.tolist()}
    return Scene(xyz, centre, radius, entries, legend, views, note, shot)


def ramp(stops: Mapping[float, str], values: np.ndarray) -> np.ndarray:
    """Return uint8 RGB (..., 3) for values (...), between the colours of some rising `stops`."""
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in stops.values()]).T
    return np.stack([np.interp(values, list(stops), c) for c in channels], -1).astype(np.uint8)


def flatten(xyz: np.ndarray) -> np.ndarray:
    """Return where points (N, 3) fall on the page (2, N), seen from behind, right and above."""
    right = np.cross((0, 0, 1), EYE) / np.hypot(EYE[0], EYE[1])
    return np.stack([xyz @ right, xyz @ np.cross(EYE, right)])


def _errors(wrong: np.ndarray, labelled: np.ndarray, drawn: np.ndarray, sparse: bool) -> View:
    """Mark the wrong points. The share counts the whole scan, not only what is drawn."""
    share = f"{wrong[labelled].mean():.1%} of" if labelled.any() else "no"
    caption, shade = f"Errors in red: {share} labelled points", np.where(labelled, wrong, 2)
    return View("Errors", caption, [RIGHT, WRONG, ""], shade[drawn], "Truth", sparse)


def _confidence(confidence: np.ndarray, known: np.ndarray, drawn: np.ndarray) -> View:
    """The shades are per cent, and 101 is for the points that got no label."""
    palette = [f"#{rgb.tobytes().hex()}" for rgb in ramp(DOUBT, np.linspace(0, 1, 101))]
    shade = np.where(known, (100 * confidence).round().astype(int), 101)
    caption = "Confidence: red 30%, orange 60%, yellow 80%, blue 100%"
    return View("Confidence", caption, [*palette, ""], shade[drawn], "Prediction")


def _select(
    xyz: np.ndarray, unknown: np.ndarray, clicks: np.ndarray, most: int
) -> tuple[np.ndarray, str]:
    """Return the indices (M,) of the points (N, 3) to draw, and a sentence on the others."""
    finite, no_return = np.isfinite(xyz).all(axis=1), unknown & ~xyz.any(axis=1)
    drawn = np.flatnonzero(finite & ~no_return)
    left_out = {"not finite": (~finite).sum(), "with no return": no_return.sum()}
    if len(drawn):
        kept = xyz[drawn].astype(np.float64)
        distance = np.abs(kept - np.median(kept, axis=0)).max(axis=1)
        # Generous enough to keep a street's far ends, which are sparse but real.
        near = distance <= max(10 * np.quantile(distance, 0.9, method="lower"), 100)
        drawn, left_out["far from the rest"] = drawn[near], (~near).sum()
    reasons = [f"{count:,} {reason}" for reason, count in left_out.items() if count]
    if len(drawn) > most:
        luck = np.random.default_rng(0).random(len(drawn)) - clicks[drawn]
        drawn = drawn[np.sort(luck.argpartition(most)[:most])]
        reasons.append("a random sample")
    if not reasons:
        return drawn, f"{len(xyz):,} points"
    return drawn, f"{len(drawn):,} of {len(xyz):,} points ({'; '.join(reasons)})"
