"""Another sensor gives right labels with no option set, or one message that names the cause."""

import json
import shutil

import numpy as np
import pytest
import torch
import trimesh

from lidarkd_edu import LidarKDError, Segmenter, read_scan, train
from lidarkd_edu.data.calibration import read_projection
from lidarkd_edu.data.other_sensors import Sensor, beam_numbers
from lidarkd_edu.data.sample import read_sample
from lidarkd_edu.data.tree import find_frames
from lidarkd_edu.student import Student
from tests.helpers import short
from tests.test_formats import FILES

THREE_CLASSES = """classes:
  - {name: road, raw_ids: [1], colour: "#ff00ff"}
  - {name: "[bold]<b>car|van", raw_ids: [2], thing: true}
  - {name: the rest, raw_ids: [3]}
"""


@pytest.fixture(scope="module")
def points(sample):
    return read_scan(find_frames(sample, [8])[0].scan)


@pytest.fixture(scope="module")
def segment():
    segmenter = Segmenter.load(device="cpu")
    return lambda points: segmenter(points).labels


def test_decibels_are_intensities_too(points, segment):
    assert (segment(points * [1, 1, 1, 25] - [0, 0, 0, 25]) == segment(points)).mean() > 0.99


def test_no_intensity_is_the_same_however_it_is_written(points, segment):
    bare = segment(points[:, :3])
    for filler in (0, 1, 255, np.nan):
        assert np.array_equal(segment(np.c_[points[:, :3], np.full(len(points), filler)]), bare)
    assert (bare == segment(points)).mean() > 0.7


@pytest.mark.parametrize("step", [2, 4])
def test_fewer_beams_keep_most_labels(points, segment, step):
    keep = beam_numbers(points) % step == 0
    assert len(np.unique(beam_numbers(points))) > 50
    assert (segment(points[keep]) == segment(points)[keep]).mean() > 0.7


def test_another_sensor_keeps_whole_beams(sample):
    scan = read_sample(find_frames(sample, [0])[0], short(), camera=True)
    sensor = Sensor(beam_step=4, first_beam=1, gamma=0)
    seen = sensor.responding(sensor.scanned(scan), scan)
    pitch = np.degrees(np.arctan2(seen.points[:, 2], seen.rho))
    assert len(seen.points) == pytest.approx(len(scan.points) / 4, rel=0.1)
    assert (
        14 <= np.count_nonzero(np.diff(pitch) < -0.9) + 1 <= 16 and (seen.points[:, 3] == 1).all()
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda p: p * 100, "centimetres"),
        (lambda p: p * 1000, "millimetres"),
        (lambda p: p / 1000, "Scale them to metres"),
        (lambda p: p + np.array([456_000, 5_430_000, 110]), "sensor is at the origin"),
        (lambda p: p + np.array([30, -20, 0]), "sensor is at the origin"),
        (lambda p: p[:, [1, 2, 0]] * [-1, -1, 1], "z points up"),
        (lambda p: p * [1, -1, -1], "z points up"),
        (lambda p: p * [1, 1, 0], "2D scanner"),
    ],
)
def test_what_cannot_be_a_sweep_is_refused(points, segment, change, cause):
    with pytest.raises(LidarKDError, match=cause):
        segment(change(points[:, :3]))


def test_a_narrow_far_view_and_a_high_sensor_are_sweeps(points, segment):
    x, y = points[:, 0], points[:, 1]
    assert segment(points[(x > 15) & (np.abs(y) < x / 2)]).all()
    assert (segment(points - np.float32([0, 0, 6, 0])) == segment(points)).mean() > 0.99


def test_votes_mostly_agree_with_one_pass(points, segment):
    voted = Segmenter.load(device="cpu", votes=3)(points).labels
    assert 0.85 < (voted == segment(points)).mean() < 1


def test_one_bad_file_does_not_lose_the_rest(lidarkd, points, segment, tmp_path):
    folder, out, few = tmp_path / "my scans", tmp_path / "out", points[::20].copy()
    folder.mkdir()
    for name, form in [("a.PCD", "binary.pcd"), ("a.ply", "pcl.ply"), ("z é.v2.npy", "plain.npy")]:
        (folder / name).write_bytes(FILES[form](few))
    (folder / "b.bin").write_bytes(few.tobytes()[:-2])
    (folder / "notes.txt").write_text("Not a scan.")
    message = lidarkd("predict", folder, "--out", out, fails=True)
    assert "3 of 4 scans" in message and str(folder / "b.bin") in message
    written = sorted(out.glob("*.label"))
    assert [f.name for f in written] == ["a.PCD.label", "a.ply.label", "z é.v2.label"]
    assert all(np.array_equal(np.fromfile(f, "<u4"), segment(few)) for f in written)


def test_the_coloured_ply_opens_elsewhere_and_replaces_no_input(lidarkd, points, segment, tmp_path):
    (tmp_path / "scan.ply").write_bytes(before := FILES["pcl.ply"](points))
    lidarkd("predict", tmp_path / "scan.ply", "--out", tmp_path, "--ply")
    cloud = trimesh.load(tmp_path / "scan.labelled.ply", process=False)
    assert np.array_equal(cloud.vertices, points[:, :3])
    assert (cloud.colors[segment(points) == 10, :3] == [0x64, 0x96, 0xF5]).all()
    assert (tmp_path / "scan.ply").read_bytes() == before
    (theirs := tmp_path / "scan.labelled.ply").write_bytes(before)
    assert str(theirs) in lidarkd("predict", tmp_path, "--out", tmp_path, "--ply", fails=True)
    assert theirs.read_bytes() == before


def test_a_page_shows_a_scan_with_gaps_and_a_name_like_markup(lidarkd, points, tmp_path):
    gaps = points[::10].copy()
    gaps[::7], gaps[1::7] = np.nan, np.inf
    np.save(scan := tmp_path / "$x_{$ &amp.npy", gaps)
    lidarkd("show", scan, "--out", tmp_path / "page.html")
    assert "&amp;amp.npy" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_object_benchmarks_calibration_gives_the_same_pairs(tree):
    frame = find_frames(tree, [0])[0]
    expected = read_sample(frame, short(), camera=True).pixels
    lines = dict(line.split(":") for line in frame.calibration.read_text().splitlines())
    R0 = np.array([[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 1]])
    velo = R0.T @ np.array(lines["Tr"].split(), float).reshape(3, 4)
    frame.calibration.unlink()
    (frame.sequence / "calib").mkdir()
    text = f"# Edited\n\nR0_rect: {R0.ravel().tolist()}\nP2 :\t{lines['P2']} # left\n"
    text += f"Tr_velo_to_cam: {' '.join(map(repr, velo.ravel().tolist()))}"
    (frame.sequence / "calib/000000.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
    frame.image.rename(frame.image.with_suffix(".PNG"))
    assert np.array_equal(read_sample(frame, short(), camera=True).pixels, expected)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text.encode("utf-16"), "UTF-16"),
        (lambda text: text.replace(".", ",").encode(), "not 12 numbers"),
        (lambda text: (text.split("Tr:")[0] + "Tr:" + " 0" * 12).encode(), "no rotation"),
    ],
)
def test_a_spoilt_calibration_names_its_cause(sample, tmp_path, spoil, cause):
    (tmp_path / "calib.txt").write_bytes(spoil((sample / "sequences/00/calib.txt").read_text()))
    with pytest.raises(LidarKDError, match=cause):
        read_projection(tmp_path / "calib.txt")


def relabel(tree, table, others):
    for frame in find_frames(tree, None):
        raw = np.fromfile(frame.labels, "<u4") & 0xFFFF
        np.select([raw == i for i in table], list(table.values()), others).astype("<u4").tofile(
            frame.labels
        )


def test_fine_tuning_on_own_classes_and_formats(lidarkd, tree, tmp_path):
    relabel(tree, {40: 1, 10: 2, 80: 52}, others=3)
    for frame in find_frames(tree, None):
        np.save(frame.scan.with_suffix(".npy"), read_scan(frame.scan)[:, :3])
        frame.scan.unlink()
    for sequence in (tree / "sequences").iterdir():
        shutil.rmtree(sequence / "image_2")
        (sequence / "calib.txt").unlink()
    config, run = tmp_path / "classes.yaml", tmp_path / "run"
    config.write_text(THREE_CLASSES)
    printed = lidarkd("train", tree, "--init", "--out", run, "--config", config, "--steps", 25)
    assert (
        "raw ids 52" in lidarkd.notes and "raw ids 52" in printed and "[bold]<b>car|van" in printed
    )
    assert json.loads(lidarkd("evaluate", tree, "--model", run, "--json"))["miou"] > 0.7
    lidarkd("predict", tree / "sequences/08/velodyne", "--out", tmp_path / "out", "--model", run)
    assert set(np.fromfile(tmp_path / "out/000000.label", "<u4")) == {1, 2, 3}
    lidarkd(
        "train", tree, "--init", run, "--out", tmp_path / "on", "--preset", "tiny", "--steps", 0
    )
    assert Student.load(tmp_path / "on").blueprint.classes == Student.load(run).blueprint.classes


def test_fine_tuning_starts_from_the_student_whatever_the_preset(sample, tmp_path, run_folder):
    shipped, config = Student.load(), short(0, train={"init": "shipped"})
    start = train(config, sample, quiet=True, device="cpu").student
    torch.testing.assert_close(start.state_dict(), shipped.state_dict(), atol=0, rtol=0)

    source = shutil.copytree(run_folder, tmp_path / "source")
    config = short(1, train={"init": str(source)}, student={"widths": [8, 8]})
    train(config, sample, tmp_path / "run", quiet=True)
    shutil.rmtree(source)
    run = train(config, sample, tmp_path / "run", resume=True, quiet=True)
    assert run.student.blueprint.student == short().student
    assert str(tmp_path.name) not in json.dumps(run.student.history)


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_files_of_train_ids_are_flagged(lidarkd, tree, tmp_path, command):
    relabel(tree, {10: 1, 40: 9, 48: 11, 50: 13}, others=15)
    out = ["--out", tmp_path / "run"] if command == "train" else []
    assert "train ids" in lidarkd(command, tree, *out, fails=True)


def test_real_scans_of_other_sensors(real, segment):
    other = real.resolve().parent / "other"
    if not other.is_dir():
        pytest.skip("there is no other/ folder beside the real scans")
    kitti = segment(read_scan(real / "sequences/00/velodyne/000000.bin"))
    assert np.array_equal(segment(read_scan(other / "pcd/kitti_00_000000_binary.pcd")), kitti)
    scans = [f for f in sorted(other.rglob("*")) if f.suffix in (".bin", ".pcd", ".ply")]
    counts = [len(segment(read_scan(scan))) for scan in scans]
    assert counts == [17_238, 115_384, 34_688, 124_668, 80_787, 69_792, 37_334]
    projection = read_projection(other / "kitti_object/training/calib/000000.txt")
    a, b, c = projection @ [20, 0, 0, 1]  # Straight ahead is near the image's centre.
    assert (a / c, b / c) == pytest.approx((604, 180), abs=10)
