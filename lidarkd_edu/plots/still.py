"""Still pictures, which need no display.

A scene's is painted pixel by pixel: importing matplotlib would take longer than all of that.
"""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from textwrap import wrap
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from lidarkd_edu.classes import Classes, SemanticClass
from lidarkd_edu.plots.overlay import caption, overlaid
from lidarkd_edu.plots.views import BACKGROUND, EYE, INK, NO_CLASS, Scene, View, flatten
from lidarkd_edu.support.files import whole_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANEL = 600
"""The side of one view, in pixels."""
GAP, HEAD, LINE = 12, 78, 25


def write_picture(out: Path, scene: Scene, title: str) -> None:
    """Write the scene as a PNG, with its first views side by side and any photograph below."""
    views = scene.views[:3]
    panel = PANEL if len(views) > 1 else 2 * PANEL
    width = len(views) * (panel + GAP) + GAP
    legend = _lay_out(list(scene.legend.values()), width)
    foot = max((y for _, y, _ in legend), default=HEAD + PANEL) + 2 * LINE
    photo = overlaid(scene.shot, width - 2 * GAP) if scene.shot else None
    lines = wrap(caption(scene.shot), width // 10) if scene.shot else []
    below = LINE * len(lines) + photo.height + GAP if photo else 0

    draw = ImageDraw.Draw(picture := Image.new("RGB", (width, foot + below), "white"))
    # A file's name need not be valid Unicode.
    draw.text((GAP, GAP), title.encode(errors="replace").decode(), INK, _font(21, "-Bold"))
    for number, view in enumerate(views):
        left = GAP + number * (panel + GAP)
        draw.text((left, HEAD - LINE), view.caption, INK, _font(18))
        picture.paste(_paint(scene, view, panel), (left, HEAD))
    for x, y, entry in legend:
        draw.rectangle((x, y + 3, x + 13, y + 14), entry.colour, INK)
        draw.text((x + 20, y), entry.name, INK, _font(14))
    draw.text((width - GAP, foot - LINE), scene.note, INK, _font(14), anchor="ra")
    for number, line in enumerate(lines):
        draw.text((GAP, foot + LINE * number), line, INK, _font(18))
    if photo:
        picture.paste(photo, (GAP, foot + LINE * len(lines)))
    with whole_file(out) as file:
        picture.save(file, "png", compress_level=1)


def projection_figure(
    image: np.ndarray, pixels: np.ndarray, labels: np.ndarray, classes: Classes
) -> "Figure":
    """Draw points over an image (H, W, 3): pixels (M, 2) as row, column; class indices (M,)."""
    from matplotlib.colors import to_rgba_array
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    entries = (*classes, NO_CLASS)  # UNLABELED is -1, so it reads the last.
    present = [entries[i] for i in np.unique(labels % len(entries))]
    height = 10 * image.shape[0] / image.shape[1] + 0.2 + 0.25 * -(-len(present) // 6)
    figure = Figure(figsize=(10, height), dpi=100, layout="constrained")
    axes = figure.add_subplot()
    axes.imshow(image)
    colours = to_rgba_array([c.colour for c in entries])[labels]
    axes.set_autoscale_on(False)
    axes.scatter(pixels[:, 1], pixels[:, 0], s=2400 / image.shape[1], c=colours, linewidths=0)
    axes.set_axis_off()
    patches = [Patch(facecolor=c.colour, edgecolor=INK, linewidth=0.3) for c in present]
    legend = figure.legend(
        patches, ["class"] * len(present),
        loc="outside lower center", ncols=6, frameon=False, handlelength=1,
    )  # fmt: skip
    # Named afterwards: matplotlib would hide a name that starts with "_", and read "$" as maths.
    for text, entry in zip(legend.get_texts(), present, strict=True):
        text.set(text=entry.name, parse_math=False, color=INK)
    return figure


@cache
def _font(size: int, style: str = "") -> ImageFont.FreeTypeFont:
    """Matplotlib's, which has far more letters than Pillow's own."""
    package = find_spec("matplotlib")
    assert package and package.origin
    fonts = Path(package.origin).with_name("mpl-data") / "fonts/ttf"
    with (fonts / f"DejaVuSans{style}.ttf").open("rb") as file:
        return ImageFont.truetype(file, size)


def _lay_out(entries: list[SemanticClass], width: int) -> list[tuple[int, int, SemanticClass]]:
    """Place the legend's entries in lines under the panels."""
    x, y, font, places = GAP, HEAD + PANEL + GAP, _font(14), []
    for entry in entries:
        length = 44 + int(font.getlength(entry.name))
        if x + length > width and x > GAP:
            x, y = GAP, y + LINE
        places.append((x, y, entry))
        x += length
    return places


def _paint(scene: Scene, view: View, width: int) -> Image.Image:
    """Draw a view, PANEL high, in parallel projection at one scale."""
    shown = np.array(view.palette, dtype=bool)[view.shade]
    xyz, shade = scene.xyz[shown] - scene.centre, view.shade[shown]
    # Painted at twice the size and averaged down, which smooths the dots' edges.
    height, width, dot = 2 * PANEL, 2 * width, 3
    across, up = flatten(xyz) * (1.1 * PANEL / scene.radius)
    rows, columns = height / 2 - up, width / 2 + across
    inside = (rows >= 0) & (rows < height - dot) & (columns >= 0) & (columns < width - dot)
    order = np.flatnonzero(inside)[np.argsort(xyz[inside] @ EYE)]  # From far to near.
    nearest = np.zeros((height, width), np.int32)  # 0 is the background; points count from 1.
    corners = rows[order].astype(int) * width + columns[order].astype(int)
    np.maximum.at(nearest.ravel(), corners, np.arange(1, len(order) + 1, dtype=np.int32))
    for _ in range(dot - 1):  # Each dot grows from its corner.
        np.maximum(nearest[1:], nearest[:-1], out=nearest[1:])
        np.maximum(nearest[:, 1:], nearest[:, :-1], out=nearest[:, 1:])
    colours = [ImageColor.getcolor(c or BACKGROUND, "RGBA") for c in (BACKGROUND, *view.palette)]
    rgba = np.array(colours, np.uint8)[np.r_[0, shade[order] + 1]].take(nearest, axis=0)
    draw = ImageDraw.Draw(image := Image.fromarray(rgba).convert("RGB"))
    for i in order if view.sparse else ():
        if view.palette[shade[i]] != NO_CLASS.colour:
            draw.ellipse(
                (columns[i] - 9, rows[i] - 9, columns[i] + 9, rows[i] + 9),
                view.palette[shade[i]],
                INK,
            )
    return image.reduce(2)
