"""What the lessons lean on: their data, their training cells, their runs and their figures."""

import itertools
import json
import shutil
import sys
import zipfile

import cv2
import numpy as np
import pytest
import torch
from PIL import ImageColor

from lidarkd_edu import LidarKDError, load_config
from lidarkd_edu.classes import AS_STORED_BEFORE, SEMANTIC_KITTI
from lidarkd_edu.course import LessonData, nearest_of, solutions
from lidarkd_edu.course.archives import PARTS, unpack
from lidarkd_edu.course.background import BackgroundRun
from lidarkd_edu.course.capstone import PairedBatches
from lidarkd_edu.course.progress import Training
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.tree import find_frames
from lidarkd_edu.plots.charts import show_bars, show_paths
from lidarkd_edu.plots.clouds import show_groups, show_values
from lidarkd_edu.plots.display import PLOTLY
from lidarkd_edu.student import Student


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE", "LIDARKD_WORK"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "lessons").mkdir()
    monkeypatch.chdir(tmp_path / "lessons")
    return tmp_path


def test_real_scans_are_downloaded_into_the_work_folder(home, sample, monkeypatch, capsys):
    monkeypatch.delenv("LIDARKD_DATA", raising=False)
    fetch = lambda out, _: shutil.copytree(sample, out, dirs_exist_ok=True)  # noqa: E731
    monkeypatch.setattr("lidarkd_edu.data.download.download", fetch)
    for _ in range(2):
        data = LessonData("real")
    assert data.folder == home / "kitti" and not data.simulated
    assert capsys.readouterr().out.count("non-commercial") == 1
    monkeypatch.setenv("LIDARKD_DATA", str(sample))
    assert LessonData("real").folder == sample


def test_a_class_that_the_scan_lacks_is_named():
    p, labels = (
        torch.tensor([[9.0, 0, 0], [2, 0, 0], [2.5, 0, 0], [1, 0, 0]]),
        torch.tensor([0, 0, 0, 8]),
    )
    assert nearest_of("car", p, labels, radius=1).tolist() == [False, True, True, False]
    for name in ("person", "persn"):
        with pytest.raises(LidarKDError, match=f"no '{name}'. Choose one of: car, road"):
            nearest_of(name, p, labels, radius=1)


def test_the_capstones_batches_have_the_pixels_of_the_given_function(sample):
    frames, config = find_frames(sample, [0]), load_config("tiny")
    expected = TrainingBatches(frames, config).read(0, camera=True).pixels
    own = PairedBatches(frames, config, solutions.pair_points).read(0, camera=True).pixels
    assert (own == expected).mean() > 0.999 and (own >= 0).mean() > 0.1
    blind = PairedBatches(frames, config, lambda xyz, *_: torch.full((len(xyz), 2), -1))
    assert not blind[0].paired.any()


def test_interrupted_training_says_where_and_is_not_taken_for_finished(capsys):
    def fit(model, steps):
        yield from (0.5, 0.25, 0.125)[:steps]
        if steps > 3:
            raise KeyboardInterrupt

    whole, cut = (Training("student", "model", fit, steps) for steps in (3, 9))
    whole.run()
    assert (whole.model, whole.losses) == ("model", [0.5, 0.25, 0.125])
    assert "\rstudent: step 2 of 3" in capsys.readouterr().out
    for use in (cut.run, lambda: cut.model, lambda: cut.losses):
        with pytest.raises(LidarKDError, match="stopped at step 3 of 9"):
            use()


def test_archives_are_unpacked_once_at_home_and_replace_nothing(home, capsys):
    for part in PARTS:
        with zipfile.ZipFile(home / f"data_odometry_{part}.zip", "w") as archive:
            archive.writestr(f"dataset/sequences/00/{part}.bin", part)
            if part in ("calib", "color"):
                archive.writestr("dataset/sequences/00/calib.txt", part)
    unpack("~", "~/kitti")
    sequence = home / "kitti/dataset/sequences/00"
    assert (sequence / "calib.txt").read_text() == "calib" and len([*sequence.iterdir()]) == 5
    (sequence / "labels.bin").write_text("corrected")
    capsys.readouterr()
    unpack("~", "~/kitti")
    assert capsys.readouterr().out.count("0 new files") == 4
    assert (sequence / "labels.bin").read_text() == "corrected" and not [*home.glob("lessons/*")]

    with pytest.raises(LidarKDError, match="Set DATA"):
        unpack("~", None)
    (home / "data_odometry_color.zip").write_bytes(b"cut short")
    with pytest.raises(LidarKDError, match=r"color\.zip is damaged"):
        unpack("~", "~/kitti")
    (home / "data_odometry_color.zip").unlink()
    with pytest.raises(LidarKDError, match=r"There is no .*color\.zip"):
        unpack("~", "~/kitti")


def test_a_new_kernel_finds_the_run_and_a_refused_one_gives_its_cause(home, sample, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # As in a kernel.

    def new(*more):
        return BackgroundRun(sample, "runs/a", ["--preset", "tiny", "--teachers", "none", *more])

    new("--steps", "3").start()
    (again := new("--steps", "3")).start()
    again.follow()
    assert [line["step"] for line in again.folder.read_log()] == [1, 2, 3]
    assert again.folder.path == home / "runs/a" and again.folder.scores.exists()
    with pytest.raises(LidarKDError, match=r"(?s)did not start.*train\.steps was 3, and is now 4"):
        new("--steps", "4").start()
    assert "\x1b" not in again.log.read_text("utf-8")


@pytest.fixture
def live(monkeypatch):
    """Call a figure's function, and return its live form."""

    def drawn(show, *inputs):
        shown = {}
        monkeypatch.setattr("IPython.display.display", lambda forms, **_: shown.update(forms))
        show(*inputs)
        return shown[PLOTLY]

    return drawn


@pytest.mark.parametrize("dims", [2, 3])
def test_paths_are_side_by_side_when_live_too(live, dims):
    figure = live(show_paths, {name: np.random.rand(5, dims) for name in "abc"}, "caption")
    panels = {trace.get("scene") or trace["xaxis"] for trace in figure["data"]}
    assert len(panels) == 3 and "visible" not in json.dumps(figure["data"])
    assert [note["text"] for note in figure["layout"]["annotations"]] == ["a", "b", "c"]


def test_a_group_that_the_legend_lacks_is_drawn(live):
    figure = live(
        show_groups, np.random.rand(6, 3), [0, 0, 7, 7, -2, 0], "x", {0: ("a", "#000000")}
    )
    assert [trace["name"] for trace in figure["data"]] == ["-2", "a", "7"]
    with pytest.raises(LidarKDError, match="no points to draw"):
        show_groups(np.zeros((0, 3)), [], "nothing")


def test_a_colour_bar_says_where_it_clips(live):
    def ticks(values, *limits):
        figure = live(show_values, np.random.rand(3, 3), values, "caption", "unit", *limits)
        marker = figure["data"][0]["marker"]
        names = marker["colorbar"]["ticktext"]
        return names[0], names[-1], marker["cmin"], marker["cmax"]

    assert ticks([-9, 0, 0.5], (-2, 1)) == ("≤ -2", "1", -2, 1)
    assert ticks([0, 1, 5], (0, 1)) == ("0", "≥ 1", 0, 1)
    assert ticks([3, 3, 3])[0] == "3"


def test_colab_gets_its_own_renderer(monkeypatch):
    renderers = []
    monkeypatch.setitem(sys.modules, "google.colab", object())
    monkeypatch.setattr("plotly.io.show", lambda _, renderer: renderers.append(renderer))
    show_bars(["a"], {"b": [1]}, "caption", "unit")
    assert renderers == ["colab"]


def test_every_two_classes_can_be_told_apart():
    rgb = np.float32([[ImageColor.getrgb(c.colour) for c in SEMANTIC_KITTI]]) / 255
    lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)[0]
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(lab, 2)) > 25


def test_stored_classes_in_the_datasets_colours_still_mean_semantic_kitti():
    stored = [c.model_dump() for c in AS_STORED_BEFORE]
    assert load_config(classes=stored).classes == Student.load().blueprint.classes == SEMANTIC_KITTI
    assert load_config(classes=stored).uses_simulator
    assert load_config(classes=stored[1:]).classes[-1].colour == "#ff0000"  # A user's own choice.
