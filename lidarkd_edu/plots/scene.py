"""Segmented scans as one interactive HTML page, which needs no network. viewer.js draws them."""

import json
from base64 import b64encode
from collections.abc import Mapping
from html import escape
from io import BytesIO
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from PIL import Image

from lidarkd_edu.data.camera import Shot
from lidarkd_edu.plots.overlay import caption, overlay
from lidarkd_edu.plots.views import BACKGROUND, EYE, INK, Scene
from lidarkd_edu.support.files import write_whole

PAGE_POINTS = 2_100_000
"""For all scans of a page. Each takes up to 13.4 bytes, so the page stays under 30 MB."""
PHOTOGRAPH = """<figure>
<input type="checkbox" id="points" checked>
<label for="points"><b>Overlay the points on the photograph.</b></label> {caption}
<div><img alt="The camera's photograph" src="{photo}"><img alt="The points" src="{dots}"></div>
</figure>"""
PHOTO_WIDTH = 1600


def write_page(out: Path, scenes: Scene | Mapping[str, Scene], title: str) -> None:
    """Write a scene as a page, or named scenes as one that plays them."""
    scenes = {"": scenes} if isinstance(scenes, Scene) else scenes
    shot = next(iter(scenes.values())).shot
    page = Template(Path(__file__).with_name("page.html").read_text("utf-8")).substitute(
        title=escape(title),
        film=json.dumps(_film(scenes)).replace("<", r"\u003c"),  # A name cannot end the script.
        viewer=Path(__file__).with_name("viewer.js").read_text("utf-8"),
        photograph=_photograph(shot) if shot else "",
        ink=INK,
        background=BACKGROUND,
    )
    write_whole(out, page.encode(errors="replace"))


def _film(scenes: Mapping[str, Scene]) -> dict[str, Any]:
    """All that the viewer needs. The camera suits the typical scan, and is the same for all."""
    fullest = max(scenes.values(), key=lambda scene: len(scene.views))
    drawn = [scene for scene in scenes.values() if len(scene.xyz)] or [fullest]
    return {
        "names": [entry.name for entry in fullest.entries],
        "legend": sorted({index for scene in scenes.values() for index in scene.legend}),
        "palettes": {view.name: view.palette for view in fullest.views},
        "camera": {
            "target": np.median([scene.centre for scene in drawn], axis=0).tolist(),
            "distance": 1.8 * np.median([scene.radius for scene in drawn]),
            "yaw": np.arctan2(EYE[1], EYE[0]),
            "pitch": np.arcsin(EYE[2]),
        },
        "frames": [_frame(name, scene) for name, scene in scenes.items()],
    }


def _frame(name: str, scene: Scene) -> dict[str, Any]:
    xyz = scene.xyz - scene.centre
    step = np.abs(xyz).max(initial=1) / 32767  # 3 mm, for a scan that reaches 100 m.
    views = {
        view.name: {
            "name": view.name,
            "caption": view.caption,
            "grouping": view.grouping,
            "sparse": view.sparse,
            "shade": _column(view.shade.astype(np.min_scalar_type(len(view.palette)))),
        }
        for view in scene.views
    }
    return {
        "name": name,
        "note": scene.note,
        "centre": scene.centre.tolist(),
        "step": step,
        "xyz": _column((xyz / step).round().astype(np.int16)),
        "views": views,
    }


def _column(values: np.ndarray) -> dict[str, str]:
    return {"type": values.dtype.name, "data": b64encode(values.tobytes()).decode()}


def _photograph(shot: Shot) -> str:
    photo, dots = overlay(shot, PHOTO_WIDTH)
    return PHOTOGRAPH.format(
        caption=escape(caption(shot)), photo=_data_url(photo, "jpeg"), dots=_data_url(dots, "png")
    )


def _data_url(image: Image.Image, kind: str) -> str:
    image.save(file := BytesIO(), kind, quality=90, compress_level=1)
    return f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"
