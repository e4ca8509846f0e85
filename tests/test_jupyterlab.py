"""A lesson in real JupyterLab, in a real browser."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest

from lidarkd_edu.data.formats.labelme import read_marks
from lidarkd_edu.data.tree import find_frames

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
TOUR = Path(__file__).parents[1] / "notebooks/00_tour.ipynb"


pytestmark = pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("CI"), reason="needs chromium on PATH"
)


@contextmanager
def serving(notebook, tmp_path):
    """Serve a notebook from JupyterLab, and yield its address."""
    nbformat.write(notebook, tmp_path / "lesson.ipynb")
    private = ["JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"]
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--expose-app-in-browser",
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    environment = os.environ | dict.fromkeys(private, str(tmp_path / "jupyter"))
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            for _ in range(600):
                time.sleep(0.1)
                if any(tmp_path.glob("jupyter/jpserver-*-open.html")):
                    break
            info = json.loads(next(tmp_path.glob("jupyter/jpserver-*.json")).read_text())
            yield f"{info['url']}lab/tree/lesson.ipynb?token={info['token']}"
        finally:
            server.terminate()


@contextmanager
def running(notebook, tmp_path):
    """Yield a browser's page in which all cells of the notebook have been told to run."""
    from playwright.sync_api import sync_playwright

    with serving(notebook, tmp_path) as lab, sync_playwright() as playwright:
        software_3d = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=software_3d)
        page = browser.new_page(viewport={"width": 1200, "height": 2000})
        page.set_default_timeout(120_000)
        page.route(lambda url: "//127.0.0.1:" not in url, lambda route: route.abort())  # Offline.
        page.goto(lab)
        page.get_by_text("| Idle").wait_for()
        page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
        yield page
        assert not page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count()
        browser.close()


def turn_the_wheel(page, figure):
    """Over a 3D scene. Returns what changes."""
    view = """node => ({
        scrolls: Math.round(node.getBoundingClientRect().top),
        zooms: node._fullLayout.scene._scene.camera.distance.toFixed(3),
    })"""
    figure.hover(force=True)
    before = figure.evaluate(view)
    page.mouse.wheel(0, -100)
    for _ in range(100):
        page.wait_for_timeout(300)
        if changed := {what for what, now in figure.evaluate(view).items() if now != before[what]}:
            return changed


def test_the_tour_runs_and_its_figure_is_live(tmp_path):
    notebook = nbformat.read(TOUR, as_version=4)
    for cell in notebook.cells:  # With no outputs, any figure must come from running it.
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    with running(notebook, tmp_path) as page:
        page.locator(".jp-RenderedImage img").wait_for(state="attached")  # The last cell's diagram.
        figure = page.locator(".jp-RenderedPlotly").last
        figure.hover(force=True)
        figure.locator(".gl-container canvas").first.wait_for()
        traces = figure.evaluate("node => node._fullData.map(t => [t.type, t.name, t.x.length])")
        page.screenshot(path=tmp_path / "lab.png")
        assert turn_the_wheel(page, figure) == {"scrolls"}
        page.keyboard.down("Control")
        assert turn_the_wheel(page, figure) == {"zooms"}
        assert not page.get_by_text("WebGL is not supported").count()
    assert {kind for kind, _, _ in traces} == {"scatter3d"}
    assert {"road", "car"} <= {name for _, name, _ in traces}
    assert sum(n for _, _, n in traces) == 12_000


def one_cell(source):
    kernel = {"name": "python3", "display_name": "Python 3"}
    cells = [nbformat.v4.new_code_cell(source)]
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


def click_on(page, name, column, row):
    """Choose a class, and click at these shares of the photograph's width and height."""
    page.locator(".lidarkd-clicker").get_by_role("button", name=name).click()
    box = (canvas := page.locator(".lidarkd-clicker canvas")).bounding_box()
    canvas.click(position={"x": column * box["width"], "y": row * box["height"]})


REDS = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, i) => i % 4 == 0 && red > data[i + 1] + 100).length;
}"""


def test_clicks_are_saved_guessed_from_and_undone(tree, tmp_path):
    for labels in tree.glob("sequences/*/labels"):
        shutil.rmtree(labels)
    first, second = find_frames(tree, [0])[:2]
    markup = "<b>tall</b>"
    classes = [
        {"name": markup, "raw_ids": [1]},
        {"name": "low", "raw_ids": [2], "colour": "#ff0000"},
    ]
    source = f"""
from lidarkd_edu import Clicker, load_config
from lidarkd_edu.course.colours import Colours
Clicker({str(tree)!r}, load_config(classes={classes}), encoder=Colours)"""
    with running(one_cell(source), tmp_path) as page:
        canvas, text = page.locator(".lidarkd-clicker canvas"), page.get_by_text
        text("Click on two classes").wait_for()
        plain = canvas.evaluate(REDS)
        click_on(page, markup, 0.5, 0.02)
        text("No LiDAR point is there").wait_for()
        click_on(page, markup, 0.1, 0.5)
        click_on(page, "low", 0.5, 0.9)
        text("the teacher's guess").wait_for()
        page.screenshot(path=tmp_path / "clicker.png")
        assert canvas.evaluate(REDS) > plain + 10_000
        tall, low = read_marks(first.marks).shapes
        assert (tall.label, low.label) == (markup, "low")
        assert low.points[0] == pytest.approx((310, 169), abs=1.5)

        page.get_by_role("button", name="Next", exact=True).click()
        text(second.image.name).wait_for()
        click_on(page, "low", 0.5, 0.9)
        text("low (1)").wait_for()
        for _ in range(2):
            page.get_by_role("button", name="Undo", exact=True).click()
        text(first.image.name).wait_for()
        text("Click on two classes").wait_for()
        assert read_marks(first.marks).shapes == [tall] and not read_marks(second.marks).shapes
