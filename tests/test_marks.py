"""Labels that are no .label file: marks on a photograph, and corrected clouds."""

import json

import numpy as np
import pytest
from PIL import Image
from pypcd4 import Encoding, PointCloud

from lidarkd_edu import LidarKDError, read_scan
from lidarkd_edu.classes import SEMANTIC_KITTI
from lidarkd_edu.data.classes import to_raw_ids
from lidarkd_edu.data.formats.labelme import Shape, read_marks, write_marks
from lidarkd_edu.data.scan_files import read_indices, write_labels
from lidarkd_edu.data.simulator import simulate_scan
from lidarkd_edu.data.tree import Frame, find_frames, labelled

BOARD, WALL, HIDDEN, OTHER = range(4)


@pytest.fixture
def yard(tmp_path):
    """A frame with a board before a wall, and for each point what it is, and its column and row."""
    column, row = np.mgrid[2:240:4, 62:120:4].reshape(2, -1) + 0.5
    on_board = (abs(column - 120) < 30) & (row < 100)
    depth = np.r_[np.full(len(row), 20), np.full(on_board.sum(), 5)]
    kind = np.r_[np.where(on_board, HIDDEN, WALL), np.full(on_board.sum(), BOARD)]
    # The board's points fall a pixel beside those of the wall that the LiDAR sees behind it.
    pixels = np.c_[np.r_[column, column[on_board] + 1], np.r_[row, row[on_board]]]
    xyz = np.c_[np.ones(len(depth)), ((120, 60) - pixels) / 200] * depth[:, None]
    street = simulate_scan(0, 64).points
    behind = np.r_[street[street[:, 0] < 0], np.full((1, 4), np.nan)]
    for folder in ("velodyne", "image_2"):
        (tmp_path / folder).mkdir()
    frame = Frame(tmp_path / "velodyne/a.bin")
    np.r_[np.c_[xyz, np.ones(len(xyz)) / 2], behind].astype("<f4").tofile(frame.scan)
    Image.new("RGB", (240, 120)).save(tmp_path / "image_2/a.jpg")
    frame.calibration.write_text(
        "P2: 200 0 120 0 0 200 60 0 0 0 1 0\nTr: 0 -1 0 0 0 0 -1 0 1 0 0 0"
    )
    return frame, np.r_[kind, [OTHER] * len(behind)], np.r_[pixels, np.zeros((len(behind), 2))]


def labels_of(frame):
    return to_raw_ids(read_indices(frame.labels, frame.scan, SEMANTIC_KITTI)[0])


def marked(frame, *shapes, **more):
    keys = ("label", "shape_type", "points")
    shapes = [dict(zip(keys, shape, strict=True), group_id=7) for shape in shapes]
    frame.marks.write_text(json.dumps({"shapes": shapes, **more}), encoding="utf-8-sig")
    return labels_of(frame)


def test_a_click_labels_the_one_nearest_point_that_the_camera_sees(yard, capsys):
    frame, kind, pixels = yard
    assert not labelled([frame])
    clicks = [("car", [118.5, 82.5]), (" Building", [31, 91.5]), ("pole", [120, 50])]
    labels = marked(frame, *((name, "point", [pixel]) for name, pixel in clicks))
    assert pixels[labels == 10].tolist() == [[119.5, 82.5]] and kind[labels == 10] == [BOARD]
    assert pixels[labels == 50].tolist() == [[30.5, 90.5]] and np.count_nonzero(labels) == 2
    assert "1 mark with no LiDAR point under it: pole at 120, 50" in capsys.readouterr().err
    assert labelled([frame]) == [frame]


def test_areas_label_what_is_seen_in_them_and_yield_to_later_ones_and_to_clicks(yard):
    frame, kind, pixels = yard
    column, row = pixels.T
    labels = marked(
        frame,
        ("pole", "point", [[10.5, 70.5]]),
        ("car", "rectangle", [[149, 100], [89, 0]]),
        ("fence", "polygon", [[0, 60], [58, 60], [0, 118]]),
        ("road", "circle", [[200, 90], [200, 101.5]]),
        ("__ignore__", "rectangle", [[200, 0], [240, 120]]),
    )
    np.testing.assert_array_equal(labels == 10, kind == BOARD)
    assert pixels[labels == 80].tolist() == [[10.5, 70.5]]
    triangle = (kind == WALL) & (column + row < 120) & (labels != 80)
    np.testing.assert_array_equal(labels == 51, triangle)
    past_rim = np.where(column < 200, np.hypot(column - 200, row - 90) - 11.5, np.inf)
    assert (labels[past_rim < -1] == 40).all() and not (labels[past_rim > 1] == 40).any()


@pytest.mark.parametrize(
    ("shape", "more", "cause"),
    [
        (("vegitation", "point", [[1, 1]]), {}, "Did you mean 'vegetation'"),
        (("car", "line", [[1, 1], [2, 2]]), {}, "Draw it as a point"),
        (("car", "point", [[1, float("nan")]]), {}, "shapes.0.points.0.1"),
        (("car", "point", [[1, 1]]), {"imageWidth": 480, "imageHeight": 240}, "is 240 x 120"),
    ],
)
def test_marks_that_cannot_be_used_are_named(yard, shape, more, cause):
    with pytest.raises(LidarKDError, match=rf"a\.json.*{cause}"):
        marked(yard[0], shape, **more)


def test_saving_marks_again_keeps_what_labelme_wrote(yard):
    frame = yard[0]
    marked(frame, ("car", "point", [[120, 80]]), flags={"night": True})
    marks = read_marks(frame.marks)
    marks.shapes.append(Shape(label="road", shape_type="point", points=[(30, 110)]))
    write_marks(frame.marks, marks, frame.image)
    saved = json.loads(frame.marks.read_text())
    assert saved["flags"] == {"night": True} and saved["shapes"][0]["group_id"] == 7
    assert saved["imagePath"] == "a.jpg" and set(labels_of(frame)) == {0, 10, 40}


def test_marks_are_laid_over_a_file_of_labels(yard):
    frame, kind, pixels = yard
    write_labels(frame.labels, np.full(len(kind), 50))
    labels = marked(
        frame,
        ("car", "point", [[119.5, 82.5]]),
        ("__ignore__", "rectangle", [[200, 0], [240, 120]]),
    )
    assert pixels[labels == 10].tolist() == [[119.5, 82.5]]
    np.testing.assert_array_equal(labels == 0, pixels[:, 0] > 200)
    assert (labels[kind == OTHER] == 50).all()
    write_labels(frame.point_labels, np.full(7, 50))
    with pytest.raises(LidarKDError, match=r"a\.label"):
        labelled([frame])


def test_check_mentions_names_that_are_no_class(lidarkd, yard, tmp_path, monkeypatch):
    monkeypatch.setattr("lidarkd_edu.cli.installation.examine", lambda *_: [])
    shapes = [
        {"label": n, "points": [[9, 70]], "shape_type": "point"} for n in ("Car", "hay", "hay")
    ]
    yard[0].marks.write_text(json.dumps({"shapes": shapes}))
    assert "'hay' is no class, but names 2 marks" in lidarkd("check", tmp_path)
    assert "'Car'" not in lidarkd.printed
    (config := tmp_path / "classes.yaml").write_text("classes: [{name: hay, raw_ids: [1]}]")
    fault = lidarkd("check", tmp_path, "--config", config, fails=True)
    assert "'Car' is no class" in fault and "'hay'" not in fault


def save_as_cloudcompare(path, points, labels):
    """Text with six digits, doubles in the header, and floats for labels."""
    names = ["x", "y", "z", "scalar_Intensity", "scalar_label"]
    header = ["ply", "format ascii 1.0", f"element vertex {len(points)}"]
    header += [*(f"property double {name}" for name in names), "end_header"]
    path.parent.mkdir(exist_ok=True)
    np.savetxt(path, np.c_[points, labels], "%.6g", header="\n".join(header), comments="")


def test_a_corrected_cloud_is_paired_with_its_scan_by_place(yard):
    frame, kind, _ = yard
    points, truth = read_scan(frame.scan), np.array([10, 50, 51, 40])[kind].astype(float)
    kept = np.random.default_rng(0).permutation(len(points) - 1)[200:]
    truth[kept[0]] = np.nan
    file = frame.sequence / "labels/a.labelled.ply"
    save_as_cloudcompare(file, points[kept], truth[kept])
    expected = np.zeros(len(points))
    expected[kept[1:]] = truth[kept[1:]]
    np.testing.assert_array_equal(labels_of(frame), expected)
    for moved, values, cause in [
        (0.5, truth, "belongs to another scan"),
        (0, truth / 4, "no raw id"),
    ]:
        save_as_cloudcompare(file, points[kept] + moved, values[kept])
        with pytest.raises(LidarKDError, match=cause):
            labelled([frame])


def test_a_scan_with_a_field_of_labels_is_its_own_truth(yard):
    frame, kind, _ = yard
    points, truth = read_scan(frame.scan), np.array([10, 50, 51, 40])[kind]
    frame = Frame(frame.scan.with_name("b.pcd"))
    PointCloud.from_xyzi_points(points).save(frame.scan)
    assert not labelled([frame])
    PointCloud.from_xyzil_points(np.c_[points, truth]).save(frame.scan, Encoding.BINARY_COMPRESSED)
    np.testing.assert_array_equal(labels_of(frame), truth)


def test_a_predicted_ply_comes_back_as_the_truth(lidarkd, tree, tmp_path):
    first, second = find_frames(tree, [8])
    lidarkd("predict", first.scan.parent, "--out", tmp_path, "--ply")
    for frame, folder in [(first, "labels"), (second, "velodyne")]:
        frame.labels.unlink()
        name = f"{frame.scan.stem}.labelled.ply"
        (tmp_path / name).rename(frame.sequence / folder / name)
    scores = json.loads(lidarkd("evaluate", tree, "--json"))
    assert scores["scans"] == 2 and scores["accuracy"] == pytest.approx(1)
