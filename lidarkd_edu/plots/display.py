"""One notebook output in three forms: live for JupyterLab, a PNG for GitHub, and a caption."""

import json
import sys
from base64 import b64encode
from io import BytesIO
from typing import Any

import plotly.graph_objects as go
from matplotlib.figure import Figure
from PIL import Image

PLOTLY, SCRIPT = "application/vnd.plotly.v1+json", "application/javascript"
WHEEL_SCROLLS = """window.lidarkdWheel ??= event => {
  const ours = event.target.closest?.(".js-plotly-plot")?.layout?.meta === "lidarkd";
  if (ours && !event.ctrlKey) event.stopPropagation();
};
document.addEventListener("wheel", window.lidarkdWheel, { capture: true, passive: true });"""
"""A 3D scene swallows the wheel even with zooming off. This leaves it only Ctrl + wheel."""


def new_figure(width: float = 7.0, height: float = 3.2) -> Figure:
    """A matplotlib figure, of a size in inches, that needs no display."""
    return Figure(figsize=(width, height), dpi=100, layout="constrained")


def display_figure(
    still: Figure, caption: str, live: go.Figure | None = None, replace: Any = None
) -> Any:
    """Show a figure. Its caption is what screen readers, and the notebook tests, see of it.

    A still figure returns a handle, which a later one can be given to `replace`.
    """
    from IPython.display import display

    if live is not None and "google.colab" in sys.modules:
        live.show(renderer="colab")
        return None
    drawn, png = BytesIO(), BytesIO()
    still.savefig(drawn, format="png")
    # 256 colours are enough for a plot, and make the notebook a third of the size.
    Image.open(drawn).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE).save(png, "png")
    forms = {"image/png": b64encode(png.getvalue()).decode(), "text/plain": caption}
    if live is not None:
        forms[PLOTLY] = json.loads(live.update_layout(meta="lidarkd").to_json())
        display({SCRIPT: WHEEL_SCROLLS}, raw=True)
    if replace:
        replace.update(forms, raw=True)
        return replace
    return display(forms, raw=True, display_id=live is None)
