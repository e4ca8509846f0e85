"""No command replaces anybody's work, and none leaves half a result."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from lidarkd_edu import LidarKDError, Segmenter, ablate, train
from lidarkd_edu.data.simulator import folder as simulator
from lidarkd_edu.support.files import DRAFT, RECORD, Outputs, write_whole
from tests.helpers import PROGRAM, short
from tests.layouts import FRAMES
from tests.test_layouts import link

MINE = b"hours of work"


@pytest.fixture
def scans(tmp_path):
    (folder := tmp_path / "my scans").mkdir()
    for name, frame in zip(("a.bin", "b é.bin"), FRAMES, strict=True):
        np.fromfile(frame.scan, "<f4").reshape(-1, 4)[::10].tofile(folder / name)
    return folder


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def correct(path):
    """Change one point's label, and nothing else that could give the change away."""
    path.write_bytes(corrected := b"\x1e\0\x01\0" + path.read_bytes()[4:])
    return corrected


@pytest.mark.parametrize("name", ["b é.label", "b é.labelled.ply"])
def test_predictions_do_not_enter_a_folder_of_truth(lidarkd, scans, tmp_path, name):
    write_whole(truth := tmp_path / "gt" / name, MINE)
    assert str(truth) in lidarkd("predict", scans, "--out", truth.parent, "--ply", fails=True)
    assert contents(truth.parent) == {Path(name): MINE}


def test_links_to_truth_survive(lidarkd, scans, tmp_path):
    write_whole(truth := tmp_path / "store/a.label", MINE)
    link(tmp_path / "labels", truth.parent)
    lidarkd("predict", scans, "--out", tmp_path / "labels", fails=True)
    link(tmp_path / "a.label", tmp_path / "unplugged disk/a.label")
    lidarkd("predict", scans, "--out", tmp_path, fails=True)
    assert truth.read_bytes() == MINE and (tmp_path / "a.label").is_symlink()


def test_corrections_survive_and_the_rest_is_predicted_anew(lidarkd, scans, tmp_path, run_folder):
    lidarkd("predict", scans, "--out", tmp_path / "first")
    out = (tmp_path / "first").rename(tmp_path / "moved")
    corrected, other = correct(out / "a.label"), (out / "b é.label").read_bytes()
    for _ in range(2):
        message = lidarkd("predict", scans, "--out", out, "--model", run_folder, fails=True)
        assert f"{out / 'a.label'} exists and was changed" in message and "1 of 2" in message
        assert (out / "a.label").read_bytes() == corrected
    assert (out / "b é.label").read_bytes() != other


def test_an_edited_ply_survives(lidarkd, scans, tmp_path):
    lidarkd(*(command := ["predict", scans, "--out", tmp_path, "--ply"]))
    edited = correct(tmp_path / "a.labelled.ply")
    assert "a.labelled.ply exists and was changed" in lidarkd(*command, fails=True)
    assert (tmp_path / "a.labelled.ply").read_bytes() == edited


def test_a_file_that_is_saved_during_the_run_survives(lidarkd, scans, tmp_path, monkeypatch):
    segment = Segmenter.__call__

    def meanwhile(self, *scan):
        (tmp_path / "a.label").write_bytes(MINE)
        return segment(self, *scan)

    monkeypatch.setattr(Segmenter, "__call__", meanwhile)
    lidarkd("predict", scans, "--out", tmp_path, fails=True)
    assert (tmp_path / "a.label").read_bytes() == MINE


def test_predicting_twice_beside_the_scans_changes_nothing(lidarkd, scans):
    lidarkd("predict", scans, "--out", scans, "--ply")
    before = contents(scans)
    assert "Wrote 2 label files" in lidarkd("predict", scans, "--out", scans, "--ply")
    assert contents(scans) == before and len(before) == 7


def test_predicting_twice_beside_a_tree_keeps_the_benchmarks_layout(lidarkd, tree, run_folder):
    data, out = tree.parent, tree.parent / "guess"
    for model in ([], ["--model", run_folder]):
        lidarkd("predict", data, "--out", out, "--split", "valid", *model)
    assert sorted(p.name for p in contents(out / "sequences")) == ["000000.label", "000001.label"]
    by_files = json.loads(lidarkd("evaluate", data, "--predictions", out, "--json"))
    assert by_files["iou"] == json.loads(lidarkd("evaluate", data, *model, "--json"))["iou"]


def test_an_interruption_at_the_last_moment_forgets_no_output(tmp_path, monkeypatch):
    def write(content):
        with Outputs(tmp_path).writing(tmp_path / "a") as draft:
            draft.write_bytes(content)

    def interrupt(*_):
        raise KeyboardInterrupt

    write(b"first")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupt)
        write(b"second")
    (tmp_path / RECORD).write_bytes((tmp_path / RECORD).read_bytes()[:-20])  # As on a full disk.
    write(b"third")
    write(b"fourth")
    assert sorted(p.name for p in tmp_path.iterdir()) == [RECORD, "a"]
    assert (tmp_path / "a").read_bytes() == b"fourth"


@pytest.mark.parametrize("name", ["index.html", "index.preview.png"])
def test_show_replaces_only_its_own_page_and_picture(lidarkd, scans, tmp_path, name):
    out = tmp_path / "site/index.html"
    for scan in ("a.bin", "b é.bin"):
        lidarkd("show", scans / scan, "--out", out)
    assert "b é.bin" in out.read_text(encoding="utf-8")
    out.with_name(name).write_bytes(MINE)
    before = contents(out.parent)
    assert name in lidarkd("show", scans / "a.bin", "--out", out, fails=True)
    assert contents(out.parent) == before


@pytest.mark.parametrize("name", ["results.json", "results.md", "results.png"])
def test_an_ablation_stops_at_once_for_the_users_results(sample, tmp_path, name):
    (tmp_path / name).write_bytes(MINE)
    with pytest.raises(LidarKDError, match=name):
        ablate(short(1), sample, tmp_path, ["alone"], 1, quiet=True)
    assert contents(tmp_path) == {Path(name): MINE}


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("name", ["scores.json", "metrics.jsonl"])
def test_training_keeps_the_files_of_another_tool(sample, tmp_path, name, resume):
    (tmp_path / name).write_bytes(MINE)
    with pytest.raises(LidarKDError, match="another --out"):
        train(short(1), sample, tmp_path, resume=resume, quiet=True)
    assert (tmp_path / name).read_bytes() == MINE


def test_resuming_keeps_remarks_and_clears_drafts(lidarkd, sample, run_folder, tmp_path):
    run = shutil.copytree(run_folder, tmp_path / "run")
    (run / "config.yaml").write_text(text := "# My best.\n" + (run / "config.yaml").read_text())
    (draft := run / DRAFT.format("killed")).write_bytes(b"half a checkpoint")
    lidarkd("train", sample, "--out", run, "--resume")
    assert (run / "config.yaml").read_text() == text and not draft.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot limit a file's size")
@pytest.mark.parametrize("command", ["simulate", "show", "predict"])
def test_a_full_disk_leaves_nothing_and_the_next_try_works(lidarkd, tmp_path, command):
    out = tmp_path / "out.html"
    words = [command, *(["--scans", "1"] if command == "simulate" else [FRAMES[0].scan])]
    limited = ["sh", "-c", 'ulimit -f 100 && exec "$@"', "sh", *PROGRAM, *words, "--out", out]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert done.returncode == 1 and str(out) in done.stderr and "free space" in done.stderr
    assert not contents(tmp_path) and "Traceback" not in done.stderr
    lidarkd(*words, "--out", out)


def test_an_interrupted_simulation_leaves_no_dataset(tmp_path, monkeypatch):
    scans = [simulator.simulate_scan(0, columns=32)]

    def until_interrupted(*_):
        assert not (tmp_path / "sequences").exists()  # Nor would a kill leave one.
        if not scans:
            raise KeyboardInterrupt
        return scans.pop()

    monkeypatch.setattr(simulator, "simulate_scan", until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        simulator.simulate(tmp_path, scans=2)
    assert not list(tmp_path.iterdir())
