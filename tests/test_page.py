"""The page of `lidarkd show`, in a real browser, judged by its pixels."""

import os
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from lidarkd_edu.classes import SEMANTIC_KITTI, SemanticClass
from lidarkd_edu.plots.scene import PAGE_POINTS, write_page
from lidarkd_edu.plots.views import DOUBT, WRONG, compose
from tests.test_jupyterlab import CHROMIUM
from tests.test_plots import CAR, ROAD, where

MARKUP = "</script><b>road"
CLASSES = (SEMANTIC_KITTI[0], SemanticClass(name=MARKUP, raw_ids=(40,), colour=ROAD))
in_a_browser = pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("CI"), reason="needs chromium on PATH"
)


def street(left):
    """A round road, and a patch of it at y = `left` that is taken for a car, with doubt."""
    x, y = np.mgrid[-10:10:0.1, -10:10:0.1].reshape(2, -1)
    points = np.c_[x, y, np.full_like(x, -1.7)][np.hypot(x, y) < 10]
    patch = np.hypot(points[:, 0], points[:, 1] - left) < 1.5
    guess, truth = np.where(patch, 10, 40), np.full(len(points), 40)
    return compose(points, guess, truth, CLASSES, confidence=np.where(patch, 0.3, 1.0))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


def opened(browser, tmp_path, **device):
    write_page(tmp_path / "page.html", {"first": street(4), "second": street(-4)}, "Two scans")
    page = browser.new_page(**device)
    page.goto((tmp_path / "page.html").as_uri())
    return page


def pixels(page, colour):
    """The rows and columns (N, 2) of the scene that have this colour."""
    return where(np.array(Image.open(BytesIO(page.locator("canvas").screenshot()))), colour)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


@in_a_browser
def test_views_and_frames_keep_the_camera_and_an_error_tells_both_classes(browser, tmp_path):
    page = opened(browser, tmp_path, viewport={"width": 800, "height": 600})
    at_first = pixels(page, CAR)
    assert at_first[:, 1].max() < 400  # Left is on the left.
    page.mouse.move(400, 400), page.mouse.down(), page.mouse.move(460, 430), page.mouse.up()
    page.mouse.move(0, 0)
    car, road = pixels(page, CAR), pixels(page, ROAD)
    assert np.linalg.norm(car.mean(0) - at_first.mean(0)) > 10
    for view, colour in [("Confidence", DOUBT[0.3]), ("Errors", WRONG)]:
        press(page, view)
        np.testing.assert_array_equal(pixels(page, colour), car)
    row, column = car.mean(0)
    page.locator("canvas").hover(position={"x": column, "y": row})
    assert f"Truth: {MARKUP}\nPrediction: car\nConfidence: 30%" in page.inner_text("#tip")

    press(page, "Prediction")
    page.get_by_role("slider").fill("1")
    assert page.inner_text("#name") == "second" and pixels(page, CAR)[:, 1].min() > 400
    np.testing.assert_array_equal(np.ptp(pixels(page, ROAD), axis=0), np.ptp(road, axis=0))
    press(page, "car")
    assert not len(pixels(page, CAR))
    press(page, "Play")
    page.get_by_text("first", exact=True).wait_for()


@in_a_browser
def test_on_a_phone_a_pinch_zooms_and_nothing_covers_the_caption(browser, tmp_path):
    size = {"width": 360, "height": 700}
    page = opened(browser, tmp_path, viewport=size, has_touch=True, is_mobile=True)
    before, touch = np.ptp(pixels(page, CAR)[:, 1]), page.context.new_cdp_session(page)
    for kind, spread in [("touchStart", [-40, 40]), ("touchMove", [-60, 60]), ("touchEnd", [])]:
        fingers = [{"x": 180 + dx, "y": 450, "id": i} for i, dx in enumerate(spread)]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    assert np.ptp(pixels(page, CAR)[:, 1]) / before == pytest.approx(1.5, abs=0.15)
    press(page, "Errors")
    caption = page.locator("#caption").bounding_box()
    assert (
        caption["x"] + caption["width"] <= 360
        and page.locator("html").bounding_box()["width"] == 360
    )
    for control in page.locator("button, input, canvas").all():
        box = control.bounding_box()
        assert (
            box["y"] >= caption["y"] + caption["height"] or box["y"] + box["height"] <= caption["y"]
        )


def test_a_full_page_stays_under_30_mb(tmp_path):
    points = np.random.default_rng(0).normal(size=(30_000, 3))
    labels, sure = np.full(30_000, 40), np.ones(30_000)
    scene = compose(points, labels, labels, SEMANTIC_KITTI, None, sure, PAGE_POINTS // 100)
    write_page(tmp_path / "page.html", dict.fromkeys(map(str, range(100)), scene), "")
    assert (tmp_path / "page.html").stat().st_size < 30e6


def test_show_plays_a_sequence_and_names_a_bad_scan(lidarkd, tree, tmp_path):
    (bad := tree / "sequences/00/velodyne/000002.bin").write_bytes(b"cut")
    show = ["show", tree / "sequences/00", "--out", tmp_path / "page.html", "--frames", 3]
    assert str(bad) in lidarkd(*show, fails=True) and "3 of 6 scans" in lidarkd.notes
    page = (tmp_path / "page.html").read_text("utf-8")
    assert [n for n in range(6) if f'"00000{n}.bin"' in page] == [0, 4]
    assert page.count("Errors in red") == 2
    assert "for one scan" in lidarkd(*show, "--labels", bad, fails=True)
