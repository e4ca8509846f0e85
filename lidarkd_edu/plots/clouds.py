"""Point clouds for the lessons: a 3D scene to turn, with a still picture of the same points."""

from collections.abc import Mapping
from html import escape

import numpy as np
import plotly.graph_objects as go
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from lidarkd_edu.classes import SEMANTIC_KITTI
from lidarkd_edu.plots.display import display_figure, new_figure
from lidarkd_edu.plots.views import BACKGROUND, EYE, NO_CLASS, flatten

MAX_POINTS = 12_000
"""More would slow the browser and swell the notebook. The still picture has all of them."""

Legend = Mapping[int, tuple[str, str]]
"""The name and the colour of each value."""

CLASS_LEGEND: Legend = {i: (c.name, c.colour) for i, c in enumerate(SEMANTIC_KITTI)} | {
    -1: (NO_CLASS.name, NO_CLASS.colour)
}


def show_classes(points: ArrayLike, labels: ArrayLike, caption: str) -> None:
    """Draw points (N, ≥3) in the colours of their class indices (N,)."""
    show_groups(points, labels, caption, CLASS_LEGEND)


def show_values(points: ArrayLike, values: ArrayLike, caption: str, unit: str) -> None:
    """Draw points (N, ≥3) from dark to bright, in eight equal steps of their values (N,)."""
    low, high = np.quantile(np.asarray(values), [0.01, 0.99])
    edges = np.linspace(low, high, 9)
    legend = {
        i: (f"{unit} {edges[i]:.2f} to {edges[i + 1]:.2f}", to_hex(colormaps["plasma"](i / 8)))
        for i in range(8)
    }
    show_groups(points, np.digitize(np.asarray(values), edges[1:-1]), caption, legend)


def show_groups(
    points: ArrayLike, groups: ArrayLike, caption: str, legend: Legend | None = None
) -> None:
    """Draw points (N, ≥3) coloured by group (N,). With no legend, 20 colours repeat."""
    xyz, group = np.asarray(points, dtype=np.float32)[:, :3], np.asarray(groups).astype(int)
    named = legend is not None
    if legend is None:
        group, legend = group % 20, {i: ("", to_hex(colormaps["tab20"](i))) for i in range(20)}
    legend = {value: entry for value, entry in legend.items() if (group == value).any()}
    dot = float(np.clip(200 / len(xyz) ** 0.5, 1.2, 6))

    drawn = np.random.default_rng(0).permutation(len(xyz))[:MAX_POINTS]
    note = f" (a random {MAX_POINTS:,} points)" if len(drawn) < len(xyz) else ""
    live = go.Figure(layout=scene_layout(escape(caption) + note, zoom=0.55 if note else 1.0))
    for value, (name, colour) in legend.items():
        x, y, z = xyz[drawn[group[drawn] == value]].T
        marker = {"size": max(dot, 1.8), "color": colour}
        live.add_scatter3d(x=x, y=y, z=z, mode="markers", marker=marker, name=escape(name))
    live.update_layout(showlegend=named, legend={"itemsizing": "constant"})

    still = new_figure(8, 4.2)
    axes = still.add_subplot(facecolor=BACKGROUND, xticks=[], yticks=[])
    far_to_near = np.argsort(xyz @ EYE)
    across, up = flatten(xyz[far_to_near])
    place = {value: i for i, value in enumerate(legend)}
    colours = to_rgba_array([colour for _, colour in legend.values()])
    axes.scatter(across, up, dot**2, colours[[place[g] for g in group[far_to_near]]], linewidths=0)
    # A scan's sparse far ends would shrink the street to a speck.
    low, high = np.quantile([across, up], [0.02, 0.98] if note else [0, 1], axis=1)
    centre, reach = (low + high) / 2, 0.55 * max(*((high - low) / (1.65, 1)), 0.1)
    axes.set(xlim=centre[0] + 1.65 * reach * np.array([-1, 1]), aspect="equal")
    axes.set(ylim=centre[1] + reach * np.array([-1, 1]))
    axes.set_title(caption, loc="left", fontsize=10, parse_math=False)
    if named:
        patches = [Patch(color=colour, label=name) for name, colour in legend.values()]
        still.legend(handles=patches, loc="outside right center", fontsize=8, frameon=False)
    display_figure(still, caption, live)


def scene_layout(title: str, zoom: float) -> go.Layout:
    """A 3D scene with equal axes and nothing but the data."""
    hidden = {f"{axis}axis": {"visible": False} for axis in "xyz"}
    eye = dict(zip("xyz", (2 * zoom * EYE).tolist(), strict=True))
    return go.Layout(
        template="none",
        title={"text": title, "x": 0.01, "font": {"size": 14}},
        height=460,
        margin={"l": 0, "r": 0, "t": 36, "b": 0},
        scene={"aspectmode": "data", "bgcolor": BACKGROUND, "camera": {"eye": eye}, **hidden},
    )
