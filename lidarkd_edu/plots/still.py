"""Still pictures, drawn by matplotlib with no display."""

from pathlib import Path
from textwrap import wrap
from typing import Literal

import numpy as np
from matplotlib.colors import to_rgb, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.patches import Patch

from lidarkd_edu.classes import Classes, SemanticClass
from lidarkd_edu.data.camera import Shot
from lidarkd_edu.plots.overlay import caption, overlay
from lidarkd_edu.plots.views import BACKGROUND, EYE, INK, NO_CLASS, Scene, View, flatten
from lidarkd_edu.support.files import whole_file

Place = Literal["upper center", "outside lower center"]

DPI = 100
PANEL = 600
"""The side of one view, in pixels."""


def write_picture(out: Path, scene: Scene, title: str) -> None:
    """Write the scene as a PNG, with its views side by side and any photograph below."""
    width = PANEL if len(scene.views) > 1 else 2 * PANEL
    columns = 10 if len(scene.views) > 1 else 7
    # Laid out in pixels, so that each pixel of a panel is one pixel of the file.
    gap, head, foot = 12, 78, 40 + 25 * -(-len(scene.legend) // columns)
    size = np.array([len(scene.views) * (width + gap) + gap, head + PANEL + foot])
    figure = Figure(dpi=DPI)
    below = _add_photograph(figure, scene.shot, gap, size[0] - 2 * gap) if scene.shot else 0
    size[1], foot = size[1] + below, foot + below
    figure.set_size_inches(*size / DPI)
    top = 1 - 28 / size[1]
    title = title.encode(errors="replace").decode()  # A file's name need not be valid Unicode.
    figure.text(gap / size[0], top, title, size=15, weight="bold", color=INK, parse_math=False)
    figure.text(
        1 - gap / size[0], (below + 6) / size[1], scene.note, size=10, color=INK, ha="right"
    )
    for number, view in enumerate(scene.views):
        left = gap + number * (width + gap)
        figure.figimage(_paint(scene, view, width), left, foot, origin="upper")
        figure.text(left / size[0], (foot + PANEL + 9) / size[1], view.caption, size=13, color=INK)
    legend = _add_legend(figure, list(scene.legend.values()), columns, "upper center")
    legend.set_bbox_to_anchor((0.5, foot / size[1]))
    with whole_file(out) as file:
        figure.savefig(file, format="png", dpi=DPI)


def projection_figure(
    image: np.ndarray, pixels: np.ndarray, labels: np.ndarray, classes: Classes
) -> Figure:
    """Draw points over an image (H, W, 3): pixels (M, 2) as row, column; class indices (M,)."""
    entries = (*classes, NO_CLASS)  # UNLABELED is -1, so it reads the last.
    present = [entries[i] for i in np.unique(labels % len(entries))]
    height = 10 * image.shape[0] / image.shape[1] + 0.2 + 0.25 * -(-len(present) // 6)
    figure = Figure(figsize=(10, height), dpi=DPI, layout="constrained")
    axes = figure.add_subplot()
    axes.imshow(image)
    colours = to_rgba_array([c.colour for c in entries])[labels]
    axes.set_autoscale_on(False)
    axes.scatter(pixels[:, 1], pixels[:, 0], s=2400 / image.shape[1], c=colours, linewidths=0)
    axes.set_axis_off()
    _add_legend(figure, present, 6, "outside lower center")
    return figure


def _add_photograph(figure: Figure, shot: Shot, gap: int, width: int) -> int:
    """Draw the overlay and its caption at the figure's foot. Returns their height in pixels."""
    photo, dots = overlay(shot, width)
    photo.paste(dots, mask=dots)
    figure.figimage(np.asarray(photo), gap, gap, origin="upper")
    lines = wrap(caption(shot), width // 10)
    x, y = np.array([gap, gap + photo.height + 9]) / DPI
    figure.text(x, y, "\n".join(lines), size=13, color=INK, transform=figure.dpi_scale_trans)
    return 2 * gap + photo.height + 22 * len(lines)


def _paint(scene: Scene, view: View, width: int) -> np.ndarray:
    """Draw a view as an image (PANEL, width, 3), in parallel projection at one scale.

    Painting pixels is many times faster than a scatter plot of 100,000 markers.
    """
    shown = view.colour != ""
    xyz = scene.xyz[shown] - scene.centre
    palette, colour = np.unique(view.colour[shown], return_inverse=True)

    # Painted at twice the size and averaged down, which smooths the dots' edges.
    size, dot = 2 * np.array([PANEL, width]), 3
    across, up = flatten(xyz)
    pixels = np.c_[-up, across] * (1.1 * PANEL / scene.radius) + size / 2
    inside = np.flatnonzero(((pixels >= 0) & (pixels < size - dot)).all(axis=1))
    far_to_near = inside[np.argsort(xyz[inside] @ EYE)]
    rows, columns = pixels[far_to_near].astype(int).T
    nearest = np.zeros(size, dtype=int)  # 0 is the background; points count from 1.
    for i, j in np.ndindex(dot, dot):
        np.maximum.at(nearest, (rows + i, columns + j), np.arange(len(rows)) + 1)
    rgb = np.array([to_rgb(c) for c in (BACKGROUND, *palette)], dtype=np.float32)
    shade = np.r_[0, colour[far_to_near] + 1][nearest]
    return np.mean([rgb.take(shade[i::2, j::2], axis=0) for i, j in np.ndindex(2, 2)], axis=0)


def _add_legend(figure: Figure, entries: list[SemanticClass], columns: int, place: Place) -> Legend:
    patches = [Patch(facecolor=c.colour, edgecolor=INK, linewidth=0.3) for c in entries]
    legend = figure.legend(
        patches, ["class"] * len(entries), loc=place, ncols=columns, frameon=False, handlelength=1
    )
    # Named afterwards: matplotlib would hide a name that starts with "_", and read "$" as maths.
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        text.set(text=entry.name, parse_math=False, color=INK)
    return legend
