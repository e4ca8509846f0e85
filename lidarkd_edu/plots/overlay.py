"""A scan's points on its photograph, where even a small error of calibration shows."""

from pathlib import Path

import numpy as np
from PIL import Image

from lidarkd_edu.data.calibration import project
from lidarkd_edu.data.camera import Shot
from lidarkd_edu.plots.views import ramp
from lidarkd_edu.support.files import whole_file

MAX_HEIGHT = 1000
NEAR_TO_FAR = {0: "#e02000", 0.25: "#ffb000", 0.5: "#90ff30", 0.75: "#10d8d8", 1: "#3858e8"}


def overlay(shot: Shot, width: int) -> tuple[Image.Image, Image.Image]:
    """Return the photograph, at most `width` wide, and a transparent layer of points for it.

    They are coloured by distance. Unlike a predicted class, that has its edges in the true places.
    """
    H, W = shot.image.shape[:2]
    scale = min(width / W, MAX_HEIGHT / H)
    h, w = max(round(scale * H), 1), max(round(scale * W), 1)
    # Projected at the size that is drawn, so that no rounding adds an error of its own.
    pixels = project(shot.xyz, np.diag([w / W, h / H, 1]) @ shot.projection, h, w)
    seen = pixels[:, 0] >= 0
    # By rank, so that a narrow lane gets as many colours as a motorway.
    rank = np.linalg.norm(shot.xyz[seen].astype(float), axis=1).argsort().argsort()
    dot = 3 if w > 1400 else 2
    nearest, (rows, columns) = np.full((h + dot, w + dot), np.inf), pixels[seen].T
    for i, j in np.ndindex(dot, dot):
        np.minimum.at(nearest, (rows + i, columns + j), rank / max(len(rank) - 1, 1))
    nearest = nearest[1 : h + 1, 1 : w + 1]
    dots, covered = np.zeros((h, w, 4), np.uint8), np.isfinite(nearest)
    dots[covered, :3], dots[covered, 3] = ramp(NEAR_TO_FAR, nearest[covered]), 255
    return Image.fromarray(shot.image).resize((w, h)), Image.fromarray(dots)


def overlaid(shot: Shot, width: int) -> Image.Image:
    """Like `overlay`, as one picture."""
    photo, dots = overlay(shot, width)
    photo.paste(dots, mask=dots)
    return photo


def write_overlay(out: Path, shot: Shot) -> None:
    """Write that picture as a PNG."""
    with whole_file(out) as file:
        overlaid(shot, 1600).save(file, "png")


def caption(shot: Shot) -> str:
    """What to look for in the overlay, or why the calibration cannot be right."""
    if cause := shot.mismatch():
        return f"The calibration does not fit: {cause}."
    return "Near points are red and far ones blue. Their edges should follow the photograph's."
