"""A lesson in real JupyterLab, in a real browser."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
TOUR = Path(__file__).parents[1] / "notebooks/00_tour.ipynb"


@pytest.fixture
def lab(tmp_path):
    """Serve a copy of the tour with no outputs, so that any figure must come from running it."""
    notebook = nbformat.read(TOUR, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    nbformat.write(notebook, tmp_path / TOUR.name)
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
            yield f"{info['url']}lab/tree/{TOUR.name}?token={info['token']}"
        finally:
            server.terminate()


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs chromium on PATH")
def test_the_tour_runs_and_its_figure_is_live(lab, tmp_path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        software_3d = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=software_3d)
        page = browser.new_page(viewport={"width": 1200, "height": 2000})
        page.set_default_timeout(120_000)
        page.goto(lab)
        page.get_by_text("| Idle").wait_for()
        page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
        page.locator(".jp-RenderedImage img").wait_for(state="attached")  # The last cell's diagram.
        figure = page.locator(".jp-RenderedPlotly").last
        figure.hover(force=True)
        figure.locator(".gl-container canvas").first.wait_for()
        traces = figure.evaluate("node => node._fullData.map(t => [t.type, t.name, t.x.length])")
        page.screenshot(path=tmp_path / "lab.png")
        assert not page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count()
        assert not page.get_by_text("WebGL is not supported").count()
        browser.close()
    assert {kind for kind, _, _ in traces} == {"scatter3d"}
    assert {"road", "car"} <= {name for _, name, _ in traces}
    assert sum(n for _, _, n in traces) == 12_000
