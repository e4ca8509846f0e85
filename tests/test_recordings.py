"""Scans from recordings, as people save them and as they get damaged."""

import re
import shutil
import sqlite3
import sys
import tracemalloc
from contextlib import closing
from functools import cache

import numpy as np
import pytest
import trimesh

from lidarkd_edu import LidarKDError, Segmenter
from lidarkd_edu.course.messages import MS, START
from lidarkd_edu.data.recordings.clouds import cloud_topic, clouds
from lidarkd_edu.data.recordings.recording import Recording
from lidarkd_edu.data.simulator import simulate_scan
from tests.recordings import camera_info, cloud, write

KINDS = {
    "plain.bag": {},
    "bz2.bag": {"compression": "bz2"},
    "lz4.bag": {"compression": "lz4"},
    "plain.mcap": {},
    "zstd.mcap": {"compression": "zstd"},
    "lz4 of ROS 1.mcap": {"compression": "lz4", "ros1": True},
    "no chunks.mcap": {"chunk": 0},
    "sqlite": {},
    "each message packed": {"compression": "message"},
    "whole file packed": {"compression": "file"},
}
CHATTER = [camera_info()] * 15
"""Enough to fill SQLite's first page, whose rows then move to the file's end of that moment."""


@cache
def scans(n=6):
    """Each has another size, and no two compress alike."""
    return [simulate_scan(0, 64).points[i:] + np.float32(i / 999) for i in range(n)]


def events(points=None, start=START):
    return [cloud(p, start + 100 * MS * i) for i, p in enumerate(points or scans())]


def read(path, topic=None):
    with Recording(path) as recording:
        found = [c.points() for c in clouds(recording, cloud_topic(recording, topic))]
        return found, recording.faults


def same(found, expected):
    return len(found) == len(expected) and all(map(np.array_equal, found, expected))


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_gives_its_scans_and_if_cut_off_those_before_the_cut(tmp_path, name):
    path = write(tmp_path / name, [*CHATTER, *events()], **{"chunk": 80_000} | KINDS[name])
    found, faults = read(path)
    assert same(found, scans()) and not faults
    file = next(path.glob("*.db3*")) if path.is_dir() else path
    whole = file.read_bytes()
    for share, fewest in [(0.6, 2), (0.8, 4), (0.9999, 5)]:
        file.write_bytes(whole[: int(share * len(whole))])
        found, (fault,) = read(path)
        fewest -= 2 * (name == "whole file packed")  # A block of zstd that is cut is lost whole.
        assert len(found) >= fewest and same(found, scans()[: len(found)])
        assert f"{file} is cut off" in fault


@pytest.mark.parametrize("name", ["a.bag", "a.mcap"])
def test_the_whole_scans_of_a_chunk_that_is_cut_off_are_read(tmp_path, name):
    whole = (path := write(tmp_path / name, events())).read_bytes()
    path.write_bytes(whole[: whole.index(scans()[4].tobytes()) + 100])
    assert same(read(path)[0], scans()[:4])


def test_a_database_that_is_cut_inside_its_last_page_gives_no_zeroed_points(tmp_path):
    (file,) = write(tmp_path / "a", [*CHATTER, *events()]).glob("*.db3")
    whole = file.read_bytes()
    file.write_bytes(whole[: whole.rindex(scans()[5][-8:].tobytes())])
    assert same(read(file)[0], scans()[:5])


def test_a_bag_whose_recorder_was_killed(tmp_path):
    whole = write(tmp_path / "a.bag", events()).read_bytes()
    whole = whole[: whole.index(scans()[5].tobytes()) + 100]
    whole = re.sub(rb"(?s)index_pos=.{8}", b"index_pos=" + bytes(8), whole, count=1)
    whole = re.sub(rb"(?s)size=.{8}", b"size=" + bytes(8), whole, count=1)
    (active := tmp_path / "b.bag.active").write_bytes(whole)
    assert same(read(active)[0], scans()[:5])


def test_a_database_with_its_last_messages_in_the_log_and_no_definitions(tmp_path):
    (file,) = write(tmp_path / "a", events()).glob("*.db3")
    with closing(sqlite3.connect(file)) as database:
        database.executescript(
            "DROP TABLE message_definitions; PRAGMA journal_mode = WAL;"
            "INSERT INTO messages SELECT 7, topic_id, timestamp + 1000000000, data FROM messages "
            "WHERE id = 6"
        )
        copy = shutil.copytree(
            file.parent, tmp_path / "50% #1?", ignore=lambda *_: ["metadata.yaml"]
        )
    assert same(read(copy)[0], [*scans(), scans()[5]])


def test_split_files_go_by_time_and_a_missing_or_doubled_one_is_named(tmp_path):
    names = {"drive_9.mcap": 0, "drive_10.mcap": 2, "drive_11.mcap": 4}
    for name, first in names.items():
        write(tmp_path / name, events()[first : first + 2])
    (tmp_path / "metadata.yaml").write_text(f"relative_file_paths: {list(names)}")
    assert same(read(tmp_path)[0], scans()) and not read(tmp_path)[1]
    (tmp_path / "drive_10.mcap").unlink()
    assert "missing, with the numbers [10]" in read(tmp_path)[1][0]
    write(tmp_path / "copy.bag", events()[:2])
    with pytest.raises(LidarKDError, match="for the same time"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("recorded", "stamps", "order"),
    [
        ([3, 1, 2, 0], [3, 1, 2, 0], [3, 1, 2, 0]),
        ([0, 1, 2, 3], [0, 2, 1, 3], [0, 2, 1, 3]),
        ([0, 1, 3, 2], [None] * 4, [0, 1, 3, 2]),
        ([0, 1, 2, 3], [0, 1, None, 3], [0, 1, 2, 3]),
        ([0, 1, 2, 3], [900, 901, 0, 1], [0, 1, 2, 3]),
    ],
    ids=["written out of order", "overtaken", "no stamps", "one without", "clock set back"],
)
def test_the_order_is_that_of_time(tmp_path, recorded, stamps, order):
    messages = [
        cloud(points, START + 100 * MS * t, stamp=0 if s is None else START + 100 * MS * s)
        for points, t, s in zip(scans(), recorded, stamps, strict=False)
    ]
    assert same(read(write(tmp_path / "a.bag", messages))[0], [scans()[i] for i in order])


LAYOUTS = {
    "ouster": ("x y z intensity t reflectivity", "f4 f4 f4 f4 u4 u2", [0, 4, 8, 16, 20, 24], 48),
    "velodyne": ("x y z intensity ring time", "f4 f4 f4 f4 u2 f4", [0, 4, 8, 12, 16, 18], 22),
    "hesai": ("x y z intensity timestamp ring", "f4 f4 f4 u1 f8 u2", [0, 4, 8, 16, 24, 32], 48),
    "livox": ("x y z intensity tag timestamp", "f4 f4 f4 f4 u1 f8", [0, 4, 8, 12, 16, 18], 26),
    "big-endian": ("intensity z y x", ">u2 >f8 >f8 >f8", [0, 2, 10, 18], 27),
}


def organised(layout):
    """A structured array (8, 300) with holes, and the points (2400, 4) that it stands for."""
    names, formats, offsets, size = LAYOUTS[layout]
    dtype = {"names": names.split(), "formats": formats.split(), "offsets": offsets}
    records, points = np.zeros((8, 300), dtype | {"itemsize": size}), scans()[0][:2400].copy()
    points[:, 3], points[::9, :3] = (points[:, 3] * 255).round(), np.nan
    for name, column in zip(["x", "y", "z", "intensity"], points.T, strict=True):
        records[name] = column.reshape(8, 300)
    return records, points


@pytest.mark.parametrize("layout", LAYOUTS)
def test_drivers_layouts(tmp_path, layout):
    records, points = organised(layout)
    messages = [cloud(records, START, padding=5), cloud(records, START + MS, row_step=0)]
    np.testing.assert_array_equal(read(write(tmp_path / "a.mcap", messages))[0], [points] * 2)


@pytest.mark.parametrize("votes", [1, 2])
def test_a_segmenter_takes_a_structured_array_and_says_how_sure_it_is(votes):
    (records, points), segmenter = organised("big-endian"), Segmenter.load(votes=votes)
    result = segmenter(records)
    np.testing.assert_array_equal(result.labels, segmenter(points).labels)
    known = result.confidence[result.labels > 0]
    assert not result.confidence[::9].any() and 1 / 19 <= known.min() < 0.6 < known.max() <= 1
    with pytest.raises(LidarKDError, match="Export x, y and z"):
        segmenter(records[["x", "y"]])


def test_low_confidence_marks_the_errors():
    scan, segmenter = simulate_scan(3, 512), Segmenter.load()
    result = segmenter(scan.points)
    right = (result.labels == scan.labels & 0xFFFF)[result.labels > 0]
    sure = result.confidence[result.labels > 0]
    assert right[sure > 0.9].mean() > right[sure < 0.6].mean() + 0.3


def test_predict_labels_what_it_can_of_a_damaged_recording(lidarkd, tmp_path):
    messages = events([scans()[0], scans()[1][:0], scans()[2] * 1000, *scans()[3:]])
    messages[3].fields["width"] += 1
    path, out = write(tmp_path / "a.bag", messages), tmp_path / "out"
    path.write_bytes(path.read_bytes()[:-20_000])
    message = lidarkd("predict", path, "--out", out, "--ply", fails=True)
    for cause in ["3 of 5 scans", "000002 of", "millimetres", "000003 of", "bytes for", "cut off"]:
        assert cause in message
    labels = {file.stem: np.fromfile(file, "<u4") for file in out.glob("*.label")}
    expected = Segmenter.load()(scans()[4])
    assert sorted(labels) == ["000000", "000001", "000004"] and not len(labels["000001"])
    np.testing.assert_array_equal(labels["000004"], expected.labels)
    ply = trimesh.load(out / "000004.labelled.ply", process=False).metadata["_ply_raw"]
    np.testing.assert_array_equal(ply["vertex"]["data"]["scalar_confidence"], expected.confidence)
    assert f"000004,{START + 400 * MS}," in (out / "scan_times.csv").read_text()


def test_predict_asks_for_the_topic_and_keeps_the_users_labels(lidarkd, tmp_path):
    path = write(tmp_path / "a", [*events()[:2], cloud(scans()[5], START, "/rear"), camera_info()])
    predict = ["predict", path, "--out", out := tmp_path / "out"]
    message = lidarkd(*predict, fails=True)
    assert "--topic:\n  /points (2 sensor_msgs/PointCloud2)\n  /rear (1 " in message
    assert "no point clouds on the topic /nose" in lidarkd(*predict, "--topic", "/nose", fails=True)
    lidarkd(*predict, "--topic", "rear")
    assert (out / "000000.label").stat().st_size == 4 * len(scans()[5])
    (out / "000001.label").write_bytes(b"mine")
    assert "may be your own work" in lidarkd(*predict, "--topic", "/points", fails=True)
    assert (out / "000000.label").stat().st_size == 4 * len(scans()[5])


@pytest.mark.parametrize("name", ["a.bag", "a.mcap", "a.db3", "a.db3.zstd"])
@pytest.mark.parametrize("content", [b"", b"<html>Sign in to download</html>" * 40])
def test_a_file_that_is_no_recording_is_named(lidarkd, tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    assert f"{path} is cut off or damaged" in lidarkd("import", path, "--out", tmp_path, fails=True)
    assert list(tmp_path.iterdir()) == [path]


def test_a_recording_with_no_clouds_and_a_missing_extra(lidarkd, tmp_path, monkeypatch):
    predict = ["predict", write(tmp_path / "a.bag", [camera_info()]), "--out", tmp_path]
    assert "/cam/camera_info (1 sensor_msgs/CameraInfo)" in lidarkd(*predict, fails=True)
    monkeypatch.delitem(sys.modules, "lidarkd_edu.data.recordings.recording")
    monkeypatch.setitem(sys.modules, "zstandard", None)
    assert 'pip install -e ".[ros]"' in lidarkd(*predict, fails=True)


@pytest.mark.parametrize("name", ["plain.bag", "zstd.mcap", "no chunks.mcap", "sqlite"])
def test_reading_holds_only_a_few_scans(tmp_path, name):
    path = write(tmp_path / name, events([scans()[0]] * 300), **KINDS[name])
    tracemalloc.start()
    with Recording(path) as recording:
        total = sum(c.points().nbytes for c in clouds(recording, "/points"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == 300 * scans()[0].nbytes and peak < total / 2
