"""KITTI's raw drives and its object and tracking benchmarks: their folders and calibrations."""

import shutil

import numpy as np
import pytest

from lidarkd_edu import LidarKDError
from lidarkd_edu.data.calibration import read_projection
from lidarkd_edu.data.tree import unlabelled_frames
from tests import layouts
from tests.layouts import FRAMES, P2, POSE, R0, TR, object_folder, raw_drive, text, tracking_folder

TR_4X4 = np.vstack([TR, [0, 0, 0, 1]])
PROJECTION = P2 @ TR_4X4
EACH_LAYOUT = pytest.mark.parametrize("lay_out", [raw_drive, object_folder, tracking_folder])


def link(path, target):
    try:
        path.symlink_to(target, target_is_directory=target.is_dir())
    except OSError:
        pytest.skip("this account may not make links")


def square(matrix):
    padded = np.eye(4)
    padded[:3, : matrix.shape[1]] = matrix
    return padded


@pytest.mark.parametrize(
    "content",
    [
        text(P2=P2, Tr=TR_4X4),
        text(P2=square(P2), R0_rect=square(R0), Tr_velo_to_cam=square(POSE)),
        f"Tr:\n{TR_4X4}\n\nP2 = {P2}\n",
        layouts.OBJECT,
        layouts.TRACKING,
        layouts.CAM_TO_CAM + layouts.VELO_TO_CAM,
    ],
    ids=["16 numbers", "all 4 x 4", "row by row", "object", "tracking", "raw in one file"],
)
def test_every_form_of_calibration_gives_one_projection(tmp_path, content):
    (tmp_path / "calib.txt").write_text(content)
    np.testing.assert_allclose(read_projection(tmp_path / "calib.txt"), PROJECTION, atol=1e-9)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (text(P2=P2, Tr=TR_4X4.T), "does not end in 0 0 0 1"),
        (text(P2=P2, Tr=TR[:, :3]), "'Tr:' is not 12 numbers"),
        (text(P2=P2, Tr=TR) + text(Tr=POSE), "twice"),
        (text(P2=P2, Tr_velo_cam=POSE), "no line 'R0_rect:'"),
        (text(Tr=TR), "no line 'P2:'"),
    ],
    ids=["transposed", "no shift", "twice", "not rectified", "no camera"],
)
def test_a_faulty_calibration_is_not_blamed_on_an_archive(tmp_path, content, cause):
    (tmp_path / "calib.txt").write_text(content)
    with pytest.raises(LidarKDError, match=cause) as refusal:
        read_projection(tmp_path / "calib.txt")
    assert "odometry" not in str(refusal.value)


@EACH_LAYOUT
def test_each_layout_pairs_scan_image_and_calibration(tmp_path, monkeypatch, lay_out):
    folder = lay_out(tmp_path / "day/one")
    monkeypatch.chdir(folder)
    for given in (tmp_path, folder, ".", "../one"):
        for found, frame in zip(unlabelled_frames(given), FRAMES, strict=True):
            assert found.scan.read_bytes() == frame.scan.read_bytes()
            assert found.image.read_bytes() == frame.image.read_bytes()
            np.testing.assert_allclose(read_projection(found.calibration), PROJECTION, atol=1e-9)


@pytest.mark.parametrize(
    ("lay_out", "name"),
    [
        (raw_drive, "calib_cam_to_cam.txt"),
        (raw_drive, "calib_velo_to_cam.txt"),
        (object_folder, "one/calib/000000.txt"),
        (tracking_folder, "one/calib/0003.txt"),
    ],
)
def test_the_file_that_a_layout_lacks_is_named(tmp_path, lay_out, name):
    frame = unlabelled_frames(lay_out(tmp_path / "one"))[0]
    for spoil in (lambda path: path.write_text(""), lambda path: path.unlink()):
        spoil(tmp_path / name)
        with pytest.raises(LidarKDError) as refusal:
            read_projection(frame.calibration)
        assert str(refusal.value).startswith(str(tmp_path / name))
        assert "odometry" not in str(refusal.value)


def test_several_layouts_are_found_at_any_depth(tree):
    raw_drive(tree / "raw/day/drive")
    object_folder(tree / "a/b/c/training")
    object_folder(tree / ".Trash/testing")
    shutil.rmtree(raw_drive(tree / "360/blind") / "image_02")
    found = [(f.sequence.name, f.image.exists()) for f in unlabelled_frames(tree)]
    with_image = ["training"] * 2 + ["drive"] * 2 + ["00"] * 6 + ["08"] * 2
    assert found == [("blind", False)] * 2 + [(name, True) for name in with_image]


def test_links_are_followed_but_not_in_circles(tmp_path):
    drive, chosen = raw_drive(tmp_path / "day/drive"), tmp_path / "chosen"
    chosen.mkdir()
    link(chosen / "first", drive)
    link(chosen / "up", tmp_path)
    frames = unlabelled_frames(chosen)
    assert len(frames) == 2 and frames[0].calibration.exists()


def test_a_folder_with_no_frames_is_refused(tmp_path):
    with pytest.raises(LidarKDError, match=r"holds no scans.*velodyne_points"):
        unlabelled_frames(tmp_path)
    with pytest.raises(LidarKDError, match="does not exist"):
        unlabelled_frames(tmp_path / "nowhere")


def written(out):
    return sorted(path.relative_to(out).as_posix() for path in out.rglob("*.label"))


@EACH_LAYOUT
def test_each_layout_is_predicted_as_the_tree_is(lidarkd, tmp_path, lay_out):
    lidarkd("predict", FRAMES[1].scan, "--out", tmp_path / "alone")
    lidarkd("predict", lay_out(tmp_path / "day/one"), "--out", out := tmp_path / "out")
    folder = f"sequences/{'0003' if lay_out is tracking_folder else 'one'}/predictions"
    assert written(out) == [f"{folder}/000000.label", f"{folder}/000001.label"]
    assert (out / written(out)[1]).read_bytes() == (tmp_path / "alone/000001.label").read_bytes()


def test_sequences_of_one_name_keep_their_labels_apart(lidarkd, tmp_path):
    object_folder(tmp_path / "training")
    raw_drive(tmp_path / "training/b/Training")
    lidarkd("predict", tmp_path / "training", "--out", tmp_path / "out")
    assert written(tmp_path / "out") == [
        f"{folder}predictions/00000{n}.label" for folder in ("b/Training/", "") for n in "01"
    ]
