import shutil
import subprocess
import zipfile

import numpy as np
import pytest
import torch

from lidarkd_edu.cli import installation
from lidarkd_edu.data import audit
from lidarkd_edu.data.tree import SPLITS

CPU = torch.device("cpu")


def test_the_official_counts():
    totals = [sum(audit.FRAMES[number] for number in numbers) for numbers in SPLITS.values()]
    assert totals == [19_130, 4_071, 20_351]


def test_a_sound_part_of_the_dataset_passes(lidarkd, tree):
    (tree / "sequences/00/labels/000002.label").unlink()
    printed = lidarkd("check", tree, "--device", "cpu")
    assert (
        f"torch {torch.__version__.split('+')[0]}" in printed
        and "gives the right result" in printed
    )
    assert "labels lacks 000002, 000006-004540, of data_odometry_labels.zip" in printed
    assert "train: 6 of 19,130 scans" in printed and "incomplete" in printed


def test_each_damaged_file_is_listed_with_its_archive(lidarkd, tree, monkeypatch):
    monkeypatch.setattr(installation, "examine", lambda *_: [])
    cuts = {
        "00/velodyne/000001.bin": "data_odometry_velodyne.zip",
        "08/velodyne/000001.bin": "data_odometry_velodyne.zip",
        "00/labels/000003.label": "data_odometry_labels.zip",
        "08/image_2/000000.png": "data_odometry_color.zip",
        "00/calib.txt": "data_odometry_calib.zip",
    }
    for name in cuts:
        path = tree / "sequences" / name
        path.write_bytes(path.read_bytes()[:601])
    heading, *lines = lidarkd("check", tree, fails=True).splitlines()
    assert "5 faults" in heading and sum("601 bytes" in line for line in lines) == 3
    for name, archive in cuts.items():
        assert any(
            line.startswith(str(tree / "sequences" / name)) and archive in line for line in lines
        )


def test_a_crash_and_an_idle_card_are_explained(monkeypatch):
    def run(command, **_):
        card = "nvidia-smi" in command[0]
        return subprocess.CompletedProcess(command, 0 if card else -8, "NVIDIA RTX 3060\n", "")

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    card, crash = (f.text for f in installation.examine(CPU, "auto") if f.is_fault)
    assert "RTX 3060" in card and "CPU only" in card and "SIGFPE" in crash and "NumPy 2" in crash


@pytest.fixture
def split(tmp_path, monkeypatch):
    """A test split that is complete at two frames a sequence, with predictions and stray files."""
    for module in ("lidarkd_edu.data.audit", "lidarkd_edu.submission"):
        monkeypatch.setattr(f"{module}.FRAMES", (2,) * 22)
    for number in [8, *SPLITS["test"]]:
        for folder, suffix, values in [
            ("velodyne", "bin", np.arange(1, 13, dtype="<f4")),
            ("predictions", "label", np.array([10, 40, number // 11 * 70], dtype="<u4")),
        ]:
            path = tmp_path / f"sequences/{number:02d}" / folder
            path.mkdir(parents=True)
            for name in ("000000", "000001", "000001 copy", "._000000"):
                values.tofile(path / f"{name}.{suffix}")
    return tmp_path


@pytest.mark.parametrize("source", ["files", "student"])
def test_the_zip_holds_what_the_validator_demands_and_no_more(lidarkd, split, source):
    options = ["--predictions", split] if source == "files" else []
    assert "codabench" in lidarkd("submit", split, "--out", split / "s.zip", *options)
    folders = [f"sequences/{n}/{inner}" for n in range(11, 22) for inner in ("", "predictions/")]
    files = [f"sequences/{n}/predictions/00000{i}.label" for n in range(11, 22) for i in (0, 1)]
    with zipfile.ZipFile(split / "s.zip") as archive:
        assert sorted(archive.namelist()) == sorted(["sequences/", *folders, *files])
        assert {archive.getinfo(name).file_size for name in files} == {12}
        labels = np.frombuffer(archive.read(files[0]), "<u4").tolist()
    assert labels == [10, 40, 70] if source == "files" else min(labels) >= 10
    assert "exists" in lidarkd("submit", split, "--out", split / "s.zip", *options, fails=True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("13/velodyne/000001.bin", None, "sequence 13 lacks 000001"),
        ("13/velodyne/000001.bin", [1, 2, 3], "cut short, at 12 bytes"),
        ("21/predictions/000000.label", None, "sequence 21 lacks 000000"),
        ("12/predictions/000000.label", [10, 40], "has 8 bytes"),
        ("20/predictions/000001.label", [1, 9, 15], "train ids"),
        ("20/predictions/000001.label", [10, 40, 77], "raw ids 77"),
    ],
)
def test_a_zip_that_the_server_would_refuse_is_not_written(lidarkd, split, name, content, cause):
    path = split / "sequences" / name
    path.unlink() if content is None else np.array(content, "<u4").tofile(path)
    submit = ["submit", split, "--out", split / "s.zip", "--predictions", split]
    assert cause in lidarkd(*submit, fails=True) and not list(split.glob("s.zip*"))


def test_what_predict_wrote_twice_is_submitted_with_its_zeros(lidarkd, split, tmp_path_factory):
    out = tmp_path_factory.mktemp("guess")
    np.r_[np.zeros(4), 1:9].astype("<f4").tofile(split / "sequences/11/velodyne/000000.bin")
    for _ in range(2):
        lidarkd("predict", split, "--out", out, "--split", "test", "--ply")
    lidarkd("submit", split, "--out", split / "s.zip", "--predictions", out)
    name = "sequences/11/predictions/000000.label"
    with zipfile.ZipFile(split / "s.zip") as archive:
        assert archive.read(name) == (out / name).read_bytes()
        assert archive.read(name)[:4] == bytes(4) and len(archive.namelist()) == 1 + 11 * 4
