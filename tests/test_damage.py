"""Stored tensors that a disk has changed are refused, with a checksum in the file or without."""

import shutil
from pathlib import Path

import pytest

from lidarkd_edu import LidarKDError, Segmenter

STORED = Path(__file__).parent / "stored"


def blank(file, start, length):
    """Zero `length` bytes, from the share `start` of the way through the tensors."""
    data = bytearray(file.read_bytes())
    first = 8 + int.from_bytes(data[:8], "little")
    first += int(start * (len(data) - first))
    data[first : first + length] = bytes(len(data[first : first + length]))
    file.write_bytes(data)


@pytest.mark.parametrize(("start", "length"), [(0, 10**9), (0.5, 4096), (0.7, 4)])
def test_a_changed_student_is_refused(run_folder, tmp_path, start, length):
    file = Path(shutil.copy(run_folder / "student.safetensors", tmp_path))
    Segmenter.load(file)
    blank(file, start, length)
    with pytest.raises(LidarKDError, match=r"student\.safetensors is damaged"):
        Segmenter.load(file)


def test_changed_settings_in_a_student_are_refused(run_folder, tmp_path):
    data = (run_folder / "student.safetensors").read_bytes()
    (tmp_path / "student.safetensors").write_bytes(data.replace(b":1.73", b":1.23", 1))
    with pytest.raises(LidarKDError, match="is damaged"):
        Segmenter.load(tmp_path)


@pytest.mark.parametrize(("start", "length"), [(0, 10**9), (0.6, 4096)])
def test_a_zeroed_student_with_no_checksum_is_refused(tmp_path, start, length):
    blank(Path(shutil.copy(STORED / "student-1/student.safetensors", tmp_path)), start, length)
    with pytest.raises(LidarKDError, match="is damaged"):
        Segmenter.load(tmp_path)


@pytest.mark.parametrize("old", [False, True])
def test_a_zeroed_checkpoint_is_refused(lidarkd, sample, run_folder, tmp_path, old):
    run = shutil.copytree(STORED / "checkpoint-1" if old else run_folder, tmp_path / "run")
    blank(run / "checkpoint.safetensors", 0.1, 10**9 if old else 512)
    message = lidarkd("train", sample, "--out", run, "--resume", fails=True)
    assert "checkpoint.safetensors is damaged" in message
