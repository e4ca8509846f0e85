"""Point clouds for the lessons: a 3D scene to turn, with a still picture of the same points."""

from collections.abc import Mapping
from html import escape
from typing import Any

import numpy as np
import plotly.graph_objects as go
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from lidarkd_edu.classes import SEMANTIC_KITTI
from lidarkd_edu.plots.display import display_figure, new_figure
from lidarkd_edu.plots.views import BACKGROUND, EYE, NO_CLASS, flatten
from lidarkd_edu.support.errors import LidarKDError

MAX_POINTS = 12_000
"""More would slow the browser and swell the notebook. The still picture has all of them."""

SHADES = ListedColormap(colormaps["plasma"](np.linspace(0, 0.9, 64)))
"""Its last tenth is too pale for our background."""

Legend = Mapping[int, tuple[str, str]]
"""The name and the colour of each value."""

CLASS_LEGEND: Legend = {i: (c.name, c.colour) for i, c in enumerate(SEMANTIC_KITTI)} | {
    -1: (NO_CLASS.name, NO_CLASS.colour)
}


def show_classes(points: ArrayLike, labels: ArrayLike, caption: str) -> None:
    """Draw points (N, ≥3) in the colours of their class indices (N,)."""
    show_groups(points, labels, caption, CLASS_LEGEND)


def show_values(
    points: ArrayLike,
    values: ArrayLike,
    caption: str,
    unit: str,
    limits: tuple[float, float] | None = None,
) -> None:
    """Draw points (N, ≥3) from dark to bright by their values (N,), beside a colour bar.

    The bar covers `limits`, or by default 98% of the values. An end that stands for more says so.
    """
    cloud, value = _Cloud(points, caption), np.asarray(values, np.float32)
    low, high = limits or np.quantile(value, [0.01, 0.99])
    ticks = np.array(MaxNLocator(5, steps=[1, 2, 2.5, 5]).tick_values(low, max(high, low + 1e-3)))
    low, high = ticks[[0, -1]]
    names = [f"{tick:g}" for tick in ticks.round(10) + 0]
    names[0] = "≤ " * bool(value.min() < low) + names[0]
    names[-1] = "≥ " * bool(value.max() > high) + names[-1]

    scale = ScalarMappable(Normalize(low, high), SHADES)
    bar = {"title": escape(unit), "tickvals": ticks, "ticktext": names, "thickness": 14}
    colours = [to_hex(colour) for colour in SHADES(np.linspace(0, 1, 16))]
    shading = {"cmin": low, "cmax": high, "colorscale": colours, "colorbar": bar}
    cloud.add_live(cloud.drawn, escape(unit), color=value[cloud.drawn], **shading)
    still = cloud.still(scale.to_rgba(value))
    legend = still.colorbar(scale, ax=still.axes[0], shrink=0.8)
    legend.set_ticks(ticks.tolist(), labels=names)
    legend.set_label(unit, parse_math=False)
    display_figure(still, caption, cloud.live)


def show_groups(
    points: ArrayLike, groups: ArrayLike, caption: str, legend: Legend | None = None
) -> None:
    """Draw points (N, ≥3) coloured by group (N,). With no legend, 20 colours repeat."""
    cloud, group = _Cloud(points, caption), np.asarray(groups).astype(int)
    values, place = np.unique(group if legend else group % 20, return_inverse=True)
    # A group that the legend lacks is named by its number.
    entries = [(legend or {}).get(v, (str(v), to_hex(colormaps["tab20"](v % 20)))) for v in values]
    for number, (name, colour) in enumerate(entries):
        cloud.add_live(cloud.drawn[place[cloud.drawn] == number], escape(name), color=colour)
    cloud.live.update_layout(showlegend=bool(legend), legend={"itemsizing": "constant"})
    still = cloud.still(to_rgba_array([colour for _, colour in entries])[place])
    if legend:
        patches = [Patch(color=colour, label=name) for name, colour in entries]
        still.legend(handles=patches, loc="outside right center", fontsize=8, frameon=False)
    display_figure(still, caption, cloud.live)


class _Cloud:
    """Points (N, ≥3), on their way into a live figure and a still one."""

    def __init__(self, points: ArrayLike, caption: str) -> None:
        self.xyz, self.caption = np.asarray(points, dtype=np.float32)[:, :3], caption
        if not len(self.xyz):
            raise LidarKDError(f"There are no points to draw for {caption!r}. Choose others.")
        self.dot = float(np.clip(200 / len(self.xyz) ** 0.5, 1.2, 6))
        self.drawn = np.random.default_rng(0).permutation(len(self.xyz))[:MAX_POINTS]
        self.is_large = len(self.xyz) > MAX_POINTS
        title = escape(caption) + f" (a random {MAX_POINTS:,} points)" * self.is_large
        self.live = go.Figure(layout=scene_layout(title, zoom=0.55 if self.is_large else 1.0))

    def add_live(self, rows: np.ndarray, name: str, **marker: Any) -> None:
        x, y, z = self.xyz[rows].T
        marker["size"] = max(self.dot, 1.8)
        self.live.add_scatter3d(x=x, y=y, z=z, mode="markers", marker=marker, name=name)

    def still(self, colours: np.ndarray) -> Figure:
        """Draw all points in these colours (N, 4)."""
        figure = new_figure(8, 4.2)
        axes = figure.add_subplot(facecolor=BACKGROUND, xticks=[], yticks=[])
        far_to_near = np.argsort(self.xyz @ EYE)
        across, up = flatten(self.xyz[far_to_near])
        axes.scatter(across, up, self.dot**2, colours[far_to_near], linewidths=0)
        # A scan's sparse far ends would shrink the street to a speck.
        shares = np.array([0.02, 0.98] if self.is_large else [0.0, 1.0])
        ends = np.quantile(np.stack([across, up]), shares, axis=1)
        centre, (width, height) = ends.mean(axis=0), ends[1] - ends[0]
        reach = 0.55 * max(width / 1.65, height, 0.1)
        axes.set(xlim=centre[0] + 1.65 * reach * np.array([-1, 1]), aspect="equal")
        axes.set(ylim=centre[1] + reach * np.array([-1, 1]))
        axes.set_title(self.caption, loc="left", fontsize=10, parse_math=False)
        return figure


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
