"""Labels as people save them: each form gives the same ids, or is refused by its type."""

import json
import pickle
from io import BytesIO

import numpy as np
import pytest

from lidarkd_edu import LidarKDError, train
from lidarkd_edu.classes import SEMANTIC_KITTI
from lidarkd_edu.cli import installation
from lidarkd_edu.data import scan_files
from lidarkd_edu.data.classes import to_indices
from lidarkd_edu.data.scan_files import check_labels, read_indices, read_labels
from lidarkd_edu.data.tree import find_frames
from tests.helpers import read_log, short


def saved(save, labels, **options):
    save(file := BytesIO(), labels, **options)
    return file.getvalue()


TYPES = ["u1", "<u2", "<i4", ">u4", "<i8", "<f2", "<f4", "<f8"]
FORMS = {dtype: lambda v, dtype=dtype: v.astype(dtype).tobytes() for dtype in TYPES} | {
    "npy": lambda v: saved(np.save, v.astype(np.int64)),
    "npy column": lambda v: saved(np.save, v.astype(np.float32)[:, None]),
    "savetxt": lambda v: saved(np.savetxt, v, header="ids"),
    "windows text": lambda v: saved(np.savetxt, v, fmt="%02d", newline="\r\n"),  # 4 bytes each.
    "spreadsheet": lambda v: "\n".join(map(str, v)).encode("utf-8-sig"),
    "json": lambda v: json.dumps(v.tolist()).encode(),
}


@pytest.fixture
def frame(tree):
    return find_frames(tree, [8])[0]


def raw_ids(frame):
    """With no instances and no moving classes, so that they fit every type."""
    ids = np.fromfile(frame.labels, "<u4") & 0xFFFF
    return np.where(ids < 100, ids, 10)


def read(path, scan, content):
    path.write_bytes(content)
    check_labels(path, scan)
    return read_labels(path, scan)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("share", [1, 0.01])
@pytest.mark.parametrize("source", ["sample", "real"])
def test_every_form_gives_the_same_ids(request, tmp_path, source, form, share):
    frame = find_frames(request.getfixturevalue(source), [8])[0]
    ids = raw_ids(frame)
    ids[np.random.default_rng(0).random(len(ids)) > share] = 0
    ids[:5000] = 0
    labels = read(tmp_path / "a.label", frame.scan, FORMS[form](ids))
    assert labels.dtype == np.uint32 and np.array_equal(labels, ids)


@pytest.mark.parametrize("form", ["<i4", ">u4", "<i8", "<f4", "<f8", "npy", "savetxt"])
def test_instance_numbers_survive(frame, form):
    labels = np.fromfile(frame.labels, "<u4")
    assert labels.max() > 0xFFFF
    assert np.array_equal(read(frame.labels, frame.scan, FORMS[form](labels)), labels)


@pytest.mark.parametrize("instance", [1, 0x3F80, 0x4120, 0x7FC0, 0xFFFF])
def test_high_instance_numbers_are_not_taken_for_floats(frame, instance):
    labels = (raw_ids(frame).clip(min=10) | instance << 16).astype("<u4")
    assert np.array_equal(read(frame.labels, frame.scan, labels.tobytes()), labels)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda v: FORMS["<f4"](v + 0.5), r"float32 and holds \d+\.5"),
        (lambda v: FORMS["<f4"](np.random.default_rng(0).random(len(v))), r"float32 and holds 0\."),
        (lambda v: FORMS["<f4"](np.where(v == 40, v, np.nan)), "float32 and holds nan"),
        (lambda v: FORMS["<f4"](v + (1000 << 16)), "float32 .* too large"),
        (lambda v: FORMS["<i8"](np.where(v == 40, -1, v.astype(int))), "int64 and holds -1"),
        (lambda v: FORMS["u1"](v * (np.arange(len(v)) % 4 == 0)), "fits uint8"),
        (lambda v: FORMS["npy"](np.c_[v, v]), r"a \.npy with [\d,]+ values"),
        (lambda v: FORMS["savetxt"](v[1:]), r"text with [\d,]+ values"),
        (lambda v: b"road\n" * len(v), "text, .*'road'"),
        (lambda v: saved(np.save, v.astype("U2")), "not of numbers"),
        (lambda v: saved(np.savez, v), "a zip"),
        (lambda v: pickle.dumps(v), "a pickle"),
        (lambda v: v.tobytes()[: len(v)], "cut short"),
        (lambda v: v.tobytes()[: 2 * len(v)], "cut short"),
        (lambda v: 2 * v.tobytes(), "do not belong together"),
        (lambda v: b"", "0 bytes"),
    ],
)
@pytest.mark.parametrize("call", [check_labels, read_labels])
def test_what_cannot_be_read_is_refused_with_its_cause(frame, write, cause, call):
    frame.labels.write_bytes(write(raw_ids(frame)))
    with pytest.raises(LidarKDError, match=rf"000000\.label .*{cause}"):
        call(frame.labels, frame.scan)


@pytest.mark.parametrize("form", ["u1", "<i4"])
def test_train_ids_with_a_mark_for_unlabeled_are_refused(frame, form):
    indices = to_indices(raw_ids(frame))
    indices[:100] = -1  # As uint8 that is 255, the raw id of a moving motorcyclist.
    frame.labels.write_bytes(FORMS[form](indices))
    with pytest.raises(LidarKDError, match="train ids"):
        read_indices(frame.labels, frame.scan, SEMANTIC_KITTI)


def test_a_sound_frame_is_checked_without_reading_it(frame, monkeypatch):
    monkeypatch.delattr(scan_files, "read_scan")
    monkeypatch.delattr(scan_files, "decode_labels")
    check_labels(frame.labels, frame.scan)


@pytest.mark.parametrize("form", ["<f4", "u1", "windows text"])
def test_perfect_predictions_score_the_same_in_any_form(lidarkd, tree, form):
    frames = find_frames(tree, [8])
    ids = [raw_ids(frame) for frame in frames]

    def score(truth, prediction):
        for frame, values in zip(frames, ids, strict=True):
            path = frame.prediction(tree / "sequences")
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(FORMS[prediction](values))
            frame.labels.write_bytes(FORMS[truth](values))
        return json.loads(lidarkd("evaluate", tree, "--predictions", tree, "--json"))["miou"]

    assert score("<i4", form) == score(form, "<i4") == score("<i4", "<i4") > 0.5


def test_training_is_the_same_on_floats(sample, tree, tmp_path):
    for frame in find_frames(tree, [0, 8]):
        np.fromfile(frame.labels, "<u4").astype("<f4").tofile(frame.labels)
    for name, data in [("floats", tree), ("clean", sample)]:
        train(short(1), data, tmp_path / name, quiet=True)
    assert read_log(tmp_path / "floats")[0]["loss"] == read_log(tmp_path / "clean")[0]["loss"]


def test_check_finds_floats_that_are_no_ids(lidarkd, tree, frame, monkeypatch):
    monkeypatch.setattr(installation, "examine", lambda *_: [])
    frame.labels.write_bytes(FORMS["<f4"](raw_ids(frame) / 7))
    assert f"{frame.labels} is float32" in lidarkd("check", tree, fails=True)
