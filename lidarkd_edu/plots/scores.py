"""The plots of a run's scores: which classes are confused, and how they fall with range."""

from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from lidarkd_edu.data.tree import describe_sequences
from lidarkd_edu.plots.display import new_figure
from lidarkd_edu.support.terminal import counted


def confusion_figure(scores: dict[str, Any]) -> Figure:
    """Draw a row for each class that the scans have: what its points were taken for."""
    names, counts = list(scores["iou"]), np.array(scores["confusion"])
    present = np.flatnonzero(counts.sum(1))
    shares = 100 * counts[present] / counts[present].sum(1, keepdims=True)
    shares[shares < 0.5] = np.nan  # Blank, so that the real confusions stand out.
    rows = [names[index] for index in present]
    title = f"% of each true class, on {_where(scores)}\nFramed: right. Blank: under 0.5%."
    figure = _table(shares, rows, [*names, "unlabeled"], title, "true class", "predicted class")
    for row, column in enumerate(present):
        figure.axes[0].add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False))
    return figure


def distance_figure(scores: dict[str, Any]) -> Figure:
    """Draw the IoU of each class in each band of distance. A band that lacks a class is blank."""
    bands = scores["by_distance"]
    names = [name for name, points in scores["points"].items() if points]
    iou = 100 * np.array([[band.get(name, np.nan) for name in names] for band in bands.values()])
    title = f"IoU %, on {_where(scores)}\nBlank: the class has no points there."
    return _table(iou, list(bands), names, title, "distance", "class")


def as_png(figure: Figure) -> bytes:
    figure.savefig(file := BytesIO(), format="png")
    return file.getvalue()


def _where(scores: dict[str, Any]) -> str:
    return f"{counted(scores['scans'], 'scan')} of {describe_sequences(scores['sequences'])}"


def _table(
    values: np.ndarray, rows: list[str], columns: list[str], title: str, down: str, across: str
) -> Figure:
    figure = new_figure(np.clip(2.5 + 0.35 * len(columns), 6, 20), min(2 + 0.3 * len(rows), 20))
    axes = figure.add_subplot(xlabel=across, ylabel=down)
    axes.set_title(title, loc="left", fontsize=10)
    if values.size:
        axes.imshow(values, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for row, column in np.argwhere(np.isfinite(values)).tolist():
        colour = "white" if values[row, column] > 55 else "black"
        text = f"{values[row, column]:.0f}"
        axes.text(column, row, text, ha="center", va="center", fontsize=7, color=colour)
    # Class names are the user's text, so a dollar sign must not start a formula.
    axes.set_yticks(range(len(rows)), rows, parse_math=False, fontsize=8)
    axes.set_xticks(range(len(columns)), columns, parse_math=False, fontsize=8, rotation=90)
    return figure
