"""Charts and small drawings for the lessons."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np
import plotly.graph_objects as go
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from plotly.subplots import make_subplots

from lidarkd_edu.classes import SEMANTIC_KITTI
from lidarkd_edu.plots.clouds import scene_layout
from lidarkd_edu.plots.display import display_figure, new_figure
from lidarkd_edu.plots.still import projection_figure
from lidarkd_edu.plots.views import flatten

COLOURS = [to_hex(colour) for colour in colormaps["tab10"](np.arange(10))]


def _layout(caption: str, x_label: str = "", y_label: str = "") -> go.Layout:
    return go.Layout(
        template="none",
        title={"text": escape(caption), "x": 0.01, "font": {"size": 14}},
        height=380,
        colorway=COLOURS,
        margin={"t": 40, "b": 50},
        xaxis={"title": escape(x_label), "automargin": True},
        yaxis={"title": escape(y_label), "automargin": True},
    )


def show_lines(
    x: ArrayLike, lines: Mapping[str, ArrayLike], caption: str, x_label: str, y_label: str
) -> None:
    """Draw named lines (N,) over x (N,)."""
    still, live = new_figure(), go.Figure(layout=_layout(caption, x_label, y_label))
    axes = still.add_subplot(xlabel=x_label, ylabel=y_label)
    for name, values in lines.items():
        across, up = np.asarray(x, np.float32), np.asarray(values, np.float32)
        axes.plot(across, up, label=name)
        live.add_scatter(x=across, y=up, name=escape(name), mode="lines")
    axes.grid(alpha=0.3)
    axes.legend(fontsize=9)
    axes.set_title(caption, loc="left", fontsize=10)
    display_figure(still, caption, live)


def show_bars(
    names: Sequence[str], bars: Mapping[str, ArrayLike], caption: str, unit: str, log: bool = False
) -> None:
    """Draw one or more named sets of bars, with a bar of each set for each of `names`."""
    still, live = new_figure(), go.Figure(layout=_layout(caption, y_label=unit))
    axes = still.add_subplot(ylabel=unit, yscale="log" if log else "linear")
    width = 0.8 / len(bars)
    for i, (name, values) in enumerate(bars.items()):
        heights = np.asarray(values, np.float32)
        axes.bar(np.arange(len(names)) - 0.4 + (i + 0.5) * width, heights, width, label=name)
        live.add_bar(x=[escape(n) for n in names], y=heights, name=escape(name))
    live.update_yaxes(type="log" if log else "linear")
    many = len(names) > 6
    axes.set_xticks(range(len(names)), names, rotation=50 * many, ha="right" if many else "center")
    if len(bars) > 1:
        axes.legend(fontsize=9)
    axes.set_title(caption, loc="left", fontsize=10)
    display_figure(still, caption, live)


def show_paths(paths: Mapping[str, ArrayLike], caption: str) -> None:
    """Draw paths (N, 2) or (N, 3) side by side, each from green to red."""
    arrays = [np.asarray(path, np.float32) for path in paths.values()]
    solid, height = arrays[0].shape[1] == 3, min(8 / len(arrays), 3) + 0.6
    kinds = [[{"type": "scene" if solid else "xy"}] * len(arrays)]
    titles = [escape(name) for name in paths]
    live = make_subplots(
        1, len(arrays), specs=kinds, subplot_titles=titles, horizontal_spacing=0.02
    )
    live.update_layout(_layout(caption), showlegend=False, height=round(100 * height) + 40)
    live.update_layout(margin={"l": 10, "r": 10, "t": 70, "b": 10}).update_annotations(font_size=14)
    live.layout.template = "none"
    live.update_scenes(scene_layout("", zoom=1.5).scene).update_xaxes(visible=False)
    still = new_figure(8, height)
    still.suptitle(caption, x=0.01, ha="left", fontsize=10)
    panels = still.subplots(1, len(arrays), squeeze=False)[0]
    for column, (name, path, axes) in enumerate(zip(paths, arrays, panels, strict=True), start=1):
        ends = ["green", *[COLOURS[0]] * (len(path) - 2), "red"]
        sizes = np.array([8, *[3 * (len(path) <= 64)] * (len(path) - 2), 8])
        flat, width = flatten(path) if solid else path.T, 1.2 if len(path) <= 64 else 0.6
        axes.plot(*flat, linewidth=width)
        axes.scatter(flat[0], flat[1], sizes**2, ends, zorder=2)
        axes.set(title=name, aspect="equal")
        axes.set_axis_off()
        axes.margins(0.12)
        trace = (go.Scatter3d if solid else go.Scatter)(
            **dict(zip("xyz", path.T, strict=False)),
            mode="lines+markers",
            name=escape(name),
            line={"color": COLOURS[0], "width": 1.5 * width},
            marker={"color": ends, "size": 1.5 * sizes, "opacity": 1, "line_width": 0},
        )
        live.add_trace(trace, row=1, col=column)
        live.update_yaxes(visible=False, scaleanchor=f"x{column}", row=1, col=column)
    display_figure(still, caption, live)


def show_grids(
    grids: Mapping[str, ArrayLike], caption: str, axis_names: str = "", zeros: bool = False
) -> None:
    """Draw small tables of numbers (H, W) side by side, darker where larger.

    A 0 is written out only with `zeros`.
    """
    still = new_figure(min(3.2 * len(grids) + 1, 9), 3.4)
    still.suptitle(caption, x=0.01, ha="left", fontsize=10)
    panels = still.subplots(1, len(grids), squeeze=False)[0]
    for (name, grid), axes in zip(grids.items(), panels, strict=True):
        values = np.asarray(grid, float)
        axes.imshow(values, cmap="Blues", vmin=0, vmax=1.6 * max(values.max(), 1e-9))
        axes.set_title(name, fontsize=10)
        axes.set(**dict(zip(("ylabel", "xlabel"), axis_names.split(), strict=False)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
        for (row, column), value in np.ndenumerate(values):
            if (value or zeros) and values.size <= 150:
                axes.text(column, row, f"{value:.2g}", ha="center", va="center", fontsize=8)
    display_figure(still, caption)


def show_photo(
    rgb: ArrayLike, caption: str, pixels: ArrayLike | None = None, labels: ArrayLike | None = None
) -> None:
    """Draw an image (3, H, W), and over it points at `pixels` (M, 2) with class indices (M,)."""
    image = np.asarray(rgb).transpose(1, 2, 0)
    if pixels is None:
        still = new_figure(10, 10 * image.shape[0] / image.shape[1] + 0.3)
        still.add_subplot(xticks=[], yticks=[]).imshow(image)
    else:
        still = projection_figure(image, np.asarray(pixels), np.asarray(labels), SEMANTIC_KITTI)
        still.set_figheight(still.get_figheight() + 0.4)  # Room for the title.
    still.axes[0].set_title(caption, loc="left", fontsize=10)
    display_figure(still, caption)
