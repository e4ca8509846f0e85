import re

import numpy as np
import pytest
from matplotlib.colors import to_hex, to_rgb
from PIL import Image

from lidarkd_edu.classes import SEMANTIC_KITTI, SemanticClass
from lidarkd_edu.plots import still, views
from lidarkd_edu.plots.scene import write_page
from lidarkd_edu.plots.still import projection_figure, write_picture
from lidarkd_edu.plots.views import RIGHT, WRONG, compose
from lidarkd_edu.support.errors import LidarKDError

CAR, ROAD = "#6496f5", "#ff00ff"
POINTS = np.array([[0, 0, 0, 0.1], [4, 0, 0, 0.1], [0, 3, 0, 0.1], [1, 1, 1, 0.1]], np.float32)
TRUTH = np.array([252 | 7 << 16, 40, 40, 0], np.uint32)  # A moving car, with an instance id.
PREDICTION = np.array([10, 40, 10, 10], np.uint32)


def cloud(n):
    return np.random.default_rng(0).normal(size=(n, 3)) * (20, 8, 1), np.full(n, 40, np.uint32)


def colours(view):
    return [view.palette[shade] for shade in view.shade]


def where(image, colour):
    return np.argwhere(np.abs(image[..., :3] / 255 - to_rgb(colour)).max(axis=-1) < 0.01)


def test_views_colour_by_class_and_errors_ignore_unlabeled_truth():
    truth, prediction, errors = compose(POINTS, PREDICTION, TRUTH, SEMANTIC_KITTI).views
    assert colours(truth) == [CAR, ROAD, ROAD, views.NO_CLASS.colour]
    assert colours(prediction) == [CAR, ROAD, CAR, CAR]
    assert colours(errors) == [RIGHT, RIGHT, WRONG, ""]
    assert "33.3%" in errors.caption


def test_without_truth_there_is_only_the_prediction():
    scene = compose(POINTS, PREDICTION, None, SEMANTIC_KITTI)
    assert [view.name for view in scene.views] == ["Prediction"]


def test_bad_points_are_left_out_and_do_not_shrink_the_scene():
    points, labels = cloud(1000)
    clean = compose(points[3:], labels[3:], None, SEMANTIC_KITTI)
    points[:3] = [(np.nan, 0, 0), (0, np.inf, 0), (1e30, 0, 0)]
    scene = compose(points, labels, None, SEMANTIC_KITTI)
    np.testing.assert_array_equal(scene.xyz, clean.xyz)
    assert scene.radius == clean.radius
    assert scene.note == "997 of 1,000 points (2 not finite; 1 far from the rest)"


def test_a_large_cloud_is_sampled_alike_each_time_and_keeps_its_labels(monkeypatch, tmp_path):
    monkeypatch.setattr(views, "MAX_POINTS", 100)
    points, labels = cloud(1000)
    labels[points[:, 0] > 0] = 10
    scene, again = (compose(points, labels, None, SEMANTIC_KITTI) for _ in range(2))
    np.testing.assert_array_equal(scene.xyz, again.xyz)
    np.testing.assert_array_equal(np.array(colours(scene.views[0])) == CAR, scene.xyz[:, 0] > 0)
    write_page(tmp_path / "page.html", compose(points, labels, None, SEMANTIC_KITTI), "")
    assert b"100 of 1,000 points (a random sample)" in (tmp_path / "page.html").read_bytes()


def test_labels_of_another_scan_are_refused():
    with pytest.raises(LidarKDError, match="truth has 3 labels, but the scan has 4 points"):
        compose(POINTS, PREDICTION, TRUTH[:3], SEMANTIC_KITTI)


def test_clicks_are_never_sampled_away():
    points, labels = cloud(5000)
    truth = np.where(np.arange(5000) % 500, 0, 10)
    truth_view = compose(points, labels, truth, SEMANTIC_KITTI, most=50).views[0]
    assert colours(truth_view).count(CAR) == 10 and len(truth_view.shade) == 50


def test_the_page_is_offline_and_users_text_stays_text(tmp_path):
    text = "</script><b>Straße</b>"
    classes = (SemanticClass(name=text, raw_ids=(10,)),)
    write_page(tmp_path / "page.html", compose(POINTS, PREDICTION, TRUTH, classes), text)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    escaped = "&lt;/script&gt;&lt;b&gt;Straße&lt;/b&gt;"
    assert f"<h1>{escaped}</h1>" in page
    assert "<b>Stra" not in page
    assert not re.search(r"<script[^>]*\ssrc=", page)


@pytest.mark.parametrize("truth", [None, TRUTH[:0]])
def test_an_empty_cloud_is_drawn(tmp_path, truth):
    scene = compose(POINTS[:0], PREDICTION[:0], truth, SEMANTIC_KITTI)
    write_page(tmp_path / "page.html", scene, "Nothing")
    write_picture(tmp_path / "still.png", scene, "Nothing")
    assert b'"0 points"' in (tmp_path / "page.html").read_bytes()
    assert Image.open(tmp_path / "still.png").format == "PNG"


def test_the_picture_shows_left_on_the_left_and_errors_in_the_last_panel(tmp_path):
    points, truth = cloud(3000)
    prediction = np.where(points[:, 1] > 8, 10, truth)
    write_picture(tmp_path / "still.png", compose(points, prediction, truth, SEMANTIC_KITTI), "")
    panels = np.split(np.array(Image.open(tmp_path / "still.png"))[: still.PANEL], 3, axis=1)
    assert [len(where(panel, CAR)) > 0 for panel in panels] == [False, True, False]
    assert [len(where(panel, WRONG)) > 0 for panel in panels] == [False, False, True]
    assert where(panels[1], CAR)[:, 1].mean() < where(panels[1], ROAD)[:, 1].mean()


def test_the_picture_takes_any_text(tmp_path):
    text = r"$\not_maths{$"  # As mathematics, this would raise.
    classes = (SemanticClass(name=text, raw_ids=(10,)),)
    write_picture(
        tmp_path / "still.png", compose(POINTS, PREDICTION, None, classes), text + "\udcff"
    )
    assert Image.open(tmp_path / "still.png").format == "PNG"


def test_projected_points_sit_at_their_row_and_column():
    image, pixels = np.zeros((20, 60, 3), np.uint8), np.array([[5, 50], [15, 10], [1, 2]])
    figure = projection_figure(image, pixels, np.array([8, 0, -1]), SEMANTIC_KITTI)
    dots = figure.axes[0].collections[0]
    np.testing.assert_array_equal(dots.get_offsets(), [[50, 5], [10, 15], [2, 1]])
    assert [to_hex(c) for c in dots.get_facecolors()] == [ROAD, CAR, views.NO_CLASS.colour]
    assert [t.get_text() for t in figure.legends[0].get_texts()] == ["car", "road", "unlabeled"]
