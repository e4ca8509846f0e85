"""The Python half of the widget. tests/test_jupyterlab.py has the browser's."""

import json
import shutil
from threading import Event

import numpy as np
import pytest

from lidarkd_edu import Clicker, LidarKDError, load_config
from lidarkd_edu.course.colours import Colours
from lidarkd_edu.course.robot import click_for_me, record_drive, robot_scan
from lidarkd_edu.data.classes import to_indices
from lidarkd_edu.data.formats.labelme import read_marks
from lidarkd_edu.data.recordings.importing import import_recording
from lidarkd_edu.data.tree import find_frames

CONFIG = load_config(
    classes=[
        {"name": "road", "raw_ids": [40]},
        {"name": "wall", "raw_ids": [50]},
        {"name": "green", "raw_ids": [70, 72]},
    ]
)
ON_THE_ROAD = {"name": "road", "column": 310, "row": 170}
SCANS = [robot_scan(seed) for seed in (1, 2, 3)]


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robot")
    record_drive(folder / "drive", SCANS)
    import_recording(folder / "drive", folder / "mine/sequences/00")
    return folder / "mine"


@pytest.fixture
def frames(imported, tmp_path):
    return find_frames(shutil.copytree(imported, tmp_path / "mine"), None)


@pytest.fixture
def clicker(frames, tmp_path):
    return Clicker(tmp_path / "mine", CONFIG, encoder=Colours)


def test_marks_on_one_photograph_give_a_guess_on_another(clicker, frames, feature_cache):
    click_for_me(frames[1], SCANS[1], CONFIG.classes, 10)
    assert not feature_cache.exists()
    clicker.handle("open", 0).result()
    assert len(list(feature_cache.iterdir())) == 2 and not clicker.busy
    rows, columns = np.frombuffer(clicker.guess["pixels"], "<f4").reshape(-1, 2).astype(int).T
    truth = to_indices(SCANS[0].pixel_labels[rows, columns], CONFIG.classes)
    right = (np.frombuffer(clicker.guess["classes"], "<u2") == truth)[truth >= 0]
    assert len(right) > 1000 and right.mean() > 0.85


def test_what_others_save_meanwhile_survives_clicks_and_undo(clicker, frames):
    clicker.handle("click", **ON_THE_ROAD).result()
    theirs = json.loads(frames[0].marks.read_text())
    area = {"label": "wall", "points": [[0, 0], [9, 9]], "shape_type": "rectangle", "group_id": 3}
    theirs |= {"version": "5.8", "imageData": "abc", "imagePath": "./a.png", "notes": ["é"]}
    theirs["shapes"] = [theirs["shapes"][0] | {"description": "wet"}, area]
    frames[0].marks.write_text(json.dumps(theirs))
    clicker.handle("click", **ON_THE_ROAD).result()
    assert len(clicker.shapes) == 3
    clicker.handle("undo").result()
    assert json.loads(frames[0].marks.read_text()) == theirs

    theirs["shapes"][0]["label"] = "green"  # Renamed, it is no longer the widget's to take back.
    frames[0].marks.write_text(json.dumps(theirs))
    clicker.handle("undo").result()
    assert json.loads(frames[0].marks.read_text()) == theirs and not clicker.undoable


def test_a_file_that_cannot_be_read_is_named_and_kept(clicker, frames):
    frames[0].marks.write_text('{"shapes": [')
    clicker.handle("click", **ON_THE_ROAD).result()
    assert "is not labelme's JSON" in clicker.problem
    assert frames[0].marks.read_text() == '{"shapes": ['


def test_clicks_do_not_wait_for_weights_that_never_come(frames, tmp_path, monkeypatch):
    tries, asked, given_up = [], Event(), Event()

    def offline(*_, **__):
        tries.append(asked.set())
        given_up.wait(60)
        raise OSError("no route")

    monkeypatch.setattr("timm.create_model", offline)
    (clicker := Clicker(tmp_path / "mine", CONFIG)).handle("open")
    assert asked.wait(60)
    guess = clicker.handle("click", **ON_THE_ROAD)
    assert len(read_marks(frames[0].marks).shapes) == 1
    assert clicker.busy and "Encoding photograph 1" in clicker.status
    given_up.set()
    guess.result()
    assert "clicks are saved" in clicker.status and "download --encoder" in clicker.status
    assert len(tries) == 1 and not clicker.guess


def test_a_tree_with_no_photographs_is_refused(frames, tmp_path):
    shutil.rmtree(frames[0].image.parent)
    with pytest.raises(LidarKDError, match="has no photographs"):
        Clicker(tmp_path / "mine")
