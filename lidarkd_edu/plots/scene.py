"""A segmented scan as one interactive HTML page, which needs no network."""

from base64 import b64encode
from html import escape
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import plotly.graph_objects as go
from PIL import Image

from lidarkd_edu.data.camera import Shot
from lidarkd_edu.plots.overlay import caption, overlay
from lidarkd_edu.plots.views import BACKGROUND, EYE, INK, RIGHT, WRONG, Scene, View
from lidarkd_edu.support.files import write_whole

PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ margin: 0; height: 100vh; display: flex; flex-direction: column;
       font: 14px system-ui, sans-serif; color: {ink}; background: {background} }}
h1 {{ margin: 12px 16px 2px; font-size: 20px }}
p {{ margin: 0 16px 4px }}
main {{ flex: 1; min-height: 60vh }}
main > div {{ height: 100% }}
figure {{ margin: 0; padding: 8px 16px 16px }}
figure div {{ display: grid; margin-top: 6px }}
figure img {{ grid-area: 1 / 1; max-width: 100% }}
#points:not(:checked) ~ div img + img {{ visibility: hidden }}
</style>
</head>
<body>
<h1>{title}</h1>
<p>{note}. Drag to turn, scroll to zoom, click a class to hide it.</p>
<main>{plot}</main>
{photograph}
</body>
</html>
"""
PHOTOGRAPH = """<figure>
<input type="checkbox" id="points" checked>
<label for="points"><b>Overlay the points on the photograph.</b></label> {caption}
<div><img alt="The camera's photograph" src="{photo}"><img alt="The points" src="{dots}"></div>
</figure>"""
PHOTO_WIDTH = 1600


def write_page(out: Path, scene: Scene, title: str) -> None:
    """Write the scene as a page."""
    # Named one by one, which leaves out plotly's button for uploading a chart.
    tools = [["toImage"], ["pan3d", "tableRotation"], ["resetCameraLastSave3d"]]
    config = {"displaylogo": False, "modeBarButtons": tools}
    plot = scene_figure(scene).to_html(config, full_html=False, auto_play=False, div_id="scene")
    page = PAGE.format(
        title=escape(title),
        note=scene.note,
        plot=plot,
        photograph=_photograph(scene.shot) if scene.shot else "",
        ink=INK,
        background=BACKGROUND,
    )
    write_whole(out, page.encode(errors="replace"))


def scene_figure(scene: Scene) -> go.Figure:
    """One 3D scene, with a button for each view.

    A button swaps only the points of each trace, so the camera and the hidden classes stay as
    they are, and the eye can compare two views by flicking between them.
    """
    # A trace has one colour. Each class gets its own, and the two of the error view.
    layers = [(i, shade) for i, c in scene.legend.items() for shade in (c.colour, RIGHT, WRONG)]
    frames = [
        go.Frame(
            name=view.name,
            data=[_trace(scene, view, *layer) for layer in layers],
            layout={"title": {"text": view.caption}},
        )
        for view in scene.views
    ]
    first = [view.name for view in scene.views].index("Prediction")
    figure = go.Figure(frames[first].data, _layout(scene), frames if len(frames) > 1 else None)
    for number, (trace, (index, colour)) in enumerate(zip(figure.data, layers, strict=True)):
        trace.update(
            name=escape(scene.legend[index].name, quote=False),  # Plotly reads tags in names.
            legendgroup=str(index),
            showlegend=number % 3 == 0,
            mode="markers",
            marker={"color": colour, "size": 1.3},
            hovertemplate="%{fullData.name}<br>%{x:.1f}, %{y:.1f}, %{z:.1f} m<extra></extra>",
        )
    if len(frames) > 1:
        at_once = {"mode": "immediate", "frame": {"duration": 0}, "transition": {"duration": 0}}
        buttons = [
            {"label": f.name, "method": "animate", "args": [[f.name], at_once]} for f in frames
        ]
        menu = {"type": "buttons", "direction": "right", "buttons": buttons, "active": first}
        corner = {"x": 0, "xanchor": "left", "y": 1, "yanchor": "bottom", "pad": {"l": 16, "b": 4}}
        figure.layout.updatemenus = [menu | corner]
    return figure


def _photograph(shot: Shot) -> str:
    photo, dots = overlay(shot, PHOTO_WIDTH)
    return PHOTOGRAPH.format(
        caption=escape(caption(shot)), photo=_data_url(photo, "jpeg"), dots=_data_url(dots, "png")
    )


def _data_url(image: Image.Image, kind: str) -> str:
    image.save(file := BytesIO(), kind, quality=90)
    return f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"


def _trace(scene: Scene, view: View, index: int, colour: str) -> go.Scatter3d:
    chosen = scene.xyz[(view.group == index) & (view.colour == colour)]
    # Plotly drops an empty trace from the legend. One invisible point keeps it there.
    x, y, z = np.vstack([chosen, np.full(3, np.nan)]).astype(np.float32).T
    return go.Scatter3d(x=x, y=y, z=z)


def _layout(scene: Scene) -> dict[str, Any]:
    # Fixed ranges, so that hiding a class moves nothing. Plotly looks at their middle.
    reach = np.abs(scene.xyz - scene.centre).max(axis=0, initial=0) + 1
    axes = {
        f"{name}axis": {"range": [middle - half, middle + half], "visible": False}
        for name, middle, half in zip("xyz", scene.centre, reach, strict=True)
    }
    return {
        "template": "none",
        "title": {"text": "Prediction", "y": 1, "yanchor": "top", "pad": {"t": 14}},
        "paper_bgcolor": BACKGROUND,
        "font": {"family": "system-ui, sans-serif", "color": INK, "size": 13},
        "margin": {"l": 0, "r": 0, "t": 44, "b": 0},
        "showlegend": True,
        "legend": {"itemsizing": "constant", "tracegroupgap": 0},
        "scene": {
            **axes,
            # On every axis, one unit of the camera's space is 2 * scene.radius metres.
            "aspectmode": "manual",
            "aspectratio": dict(zip("xyz", reach / scene.radius, strict=True)),
            "camera": {"eye": dict(zip("xyz", 1.1 * EYE, strict=True))},
        },
    }
