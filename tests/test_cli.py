import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from lidarkd_edu import Segmenter
from lidarkd_edu.data import simulator
from lidarkd_edu.data.classes import to_indices
from lidarkd_edu.data.scan_files import read_scan
from lidarkd_edu.data.tree import Frame, describe_unlabelled

SCAN, LABELS = "sequences/08/velodyne/000000.bin", "sequences/08/labels/000000.label"


def cut(path, n_bytes):
    path.write_bytes(path.read_bytes()[:-n_bytes])


def test_from_simulation_to_scores(lidarkd, tmp_path):
    data, run, out = tmp_path / "data", tmp_path / "run", tmp_path / "predicted"
    lidarkd("simulate", "--out", data, "--scans", 2, "--seed", 3)
    assert "traffic-sign" in lidarkd("train", data, "--out", run, "--preset", "tiny", "--steps", 2)
    lidarkd("predict", data, "--out", out, "--model", run, "--split", "valid")
    assert [p.relative_to(out).as_posix() for p in out.rglob("*.label")] == [
        "sequences/08/predictions/000000.label"
    ]
    by_model = json.loads(lidarkd("evaluate", data, "--model", run, "--json"))
    by_files = json.loads(lidarkd("evaluate", data, "--predictions", out, "--json"))
    assert all(by_model[key] == by_files[key] for key in ("miou", "accuracy", "iou", "scans"))
    stated = [by_model[key] for key in ("split", "votes", "seed", "steps", "trained_on")]
    assert stated == ["valid", 1, 0, 2, [0]] and by_model["config"]["teachers"] == "both"
    assert by_model["scans"] == 1 and len(by_model["iou"]) == 19 and 0 < by_model["miou"] < 1


def test_zero_steps_write_an_untrained_student(lidarkd, sample, tmp_path):
    lidarkd("train", sample, "--out", tmp_path, "--preset", "tiny", "--steps", 0)
    assert (tmp_path / "metrics.jsonl").read_text() == ""
    assert Segmenter.load(tmp_path)(read_scan(sample / SCAN)).labels.any()


def test_predict_writes_the_segmenters_labels(lidarkd, sample, tmp_path):
    expected = Segmenter.load()(read_scan(sample / SCAN)).labels
    for name, source in [("file", sample / SCAN), ("folder", (sample / SCAN).parent)]:
        lidarkd("predict", source, "--out", tmp_path / name)
        assert np.array_equal(np.fromfile(tmp_path / name / "000000.label", "<u4"), expected)


def test_show_finds_the_truth_beside_a_scan(lidarkd, tree, tmp_path):
    lidarkd("show", tree / SCAN, "--out", tmp_path / "new/page.html")
    assert '"Errors"' in (tmp_path / "new/page.html").read_text(encoding="utf-8")
    assert (tmp_path / "new/page.preview.png").exists()
    (tree / LABELS).unlink()
    lidarkd("show", tree / SCAN, "--out", tmp_path / "bare.html")
    assert '"Errors"' not in (tmp_path / "bare.html").read_text(encoding="utf-8")


def test_the_demo_learns(lidarkd, sample, tmp_path, monkeypatch):
    monkeypatch.setattr(simulator, "sample_folder", lambda: sample)
    monkeypatch.setattr("lidarkd_edu.training.scans.sample_folder", lambda: sample)
    assert "simulated sample" in lidarkd("demo", "--out", tmp_path)
    assert json.loads((tmp_path / "scores.json").read_text())["miou"] > 0.3
    assert (tmp_path / "simulated_scan.html").exists()


def test_a_missing_folder_gives_one_line_and_no_traceback(tmp_path):
    command = [sys.executable, "-m", "lidarkd_edu", "evaluate", str(tmp_path / "nowhere")]
    done = subprocess.run(command, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and not done.stdout
    assert "nowhere does not exist. Give the folder that holds sequences/" in line


@pytest.mark.parametrize("command", ["train", "evaluate", "predict", "show"])
def test_a_cut_off_scan(lidarkd, tree, tmp_path, command):
    cut(tree / SCAN, 6)
    out = [] if command == "evaluate" else ["--out", tmp_path / "out.html"]
    message = lidarkd(command, tree / SCAN if command == "show" else tree, *out, fails=True)
    assert str(tree / SCAN) in message and "cut short" in message and "again" in message
    assert (tmp_path / "out.html").exists() == (command == "predict")  # It does the other scans.


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_labels_of_the_wrong_length(lidarkd, tree, tmp_path, command):
    cut(tree / LABELS, 4)
    out = ["--out", tmp_path / "run"] if command == "train" else []
    message = lidarkd(command, tree, *out, fails=True)
    assert str(tree / LABELS) in message and "cut short" in message and "again" in message


def test_a_calibration_with_no_tr(lidarkd, tree, tmp_path):
    calib = tree / "sequences/00/calib.txt"
    calib.write_text(calib.read_text().split("Tr:")[0])
    train = ["train", tree, "--out", tmp_path / "run", "--preset", "tiny", "--steps", 1]
    message = lidarkd(*train, fails=True)
    assert str(calib) in message and "no line 'Tr:'" in message and "odometry_calib.zip" in message
    lidarkd(*train, "--teachers", "sequence")


def test_a_missing_prediction_is_named(lidarkd, sample, tmp_path):
    lidarkd("predict", sample, "--out", tmp_path, "--split", "valid")
    (tmp_path / "sequences/08/predictions/000001.label").unlink()
    message = lidarkd("evaluate", sample, "--predictions", tmp_path, fails=True)
    assert "000001.label is missing" in message


def test_inputs_and_ground_truth_are_never_overwritten(lidarkd, tree):
    before = [(tree / name).read_bytes() for name in (SCAN, LABELS)]
    lidarkd("predict", tree / SCAN, "--out", (tree / LABELS).parent, fails=True)
    lidarkd("show", tree / SCAN, "--out", tree / SCAN, fails=True)
    lidarkd("simulate", "--out", tree, fails=True)
    assert [(tree / name).read_bytes() for name in (SCAN, LABELS)] == before


def test_other_mistakes_are_explained(lidarkd, sample, tmp_path):
    assert "--device cpu" in lidarkd("evaluate", sample, "--device", "cuda:99", fails=True)
    assert "no scans in sequence 11" in lidarkd("evaluate", sample, "--split", "test", fails=True)
    assert "does not exist" in lidarkd("evaluate", sample, "--model", tmp_path, fails=True)
    (tmp_path / "file").touch()
    assert "Check that path" in lidarkd("predict", sample, "--out", tmp_path / "file", fails=True)


def test_one_sequence_is_predicted_and_scored_by_its_models_classes(lidarkd, sample, tmp_path):
    config, run, out = tmp_path / "two.yaml", tmp_path / "run", tmp_path / "out"
    config.write_text("classes: [{name: flat, raw_ids: [40, 48]}, {name: tall, raw_ids: [50]}]")
    lidarkd("train", sample, "--out", run, "--preset", "tiny", "--steps", 2, "--config", config)
    lidarkd("predict", sample / "sequences/08", "--out", out, "--model", run)
    scores = lidarkd("evaluate", sample, "--model", run, "--json")
    by_files = lidarkd("evaluate", sample, "--model", run, "--predictions", out, "--json")
    assert json.loads(scores)["iou"] == json.loads(by_files)["iou"]
    assert list(json.loads(scores)["iou"]) == ["flat", "tall"]


def test_votes_and_training_on_the_validation_split_are_stated(lidarkd, sample, tmp_path):
    train = ["train", sample, "--out", tmp_path, "--preset", "tiny", "--steps", 1, "--seed", 7]
    assert "mIoU" not in lidarkd(*train, "--with-valid")
    printed = lidarkd("evaluate", sample, "--model", tmp_path, "--votes", 2)
    assert (
        "Votes: 2. Seed 7, trained on sequences 00, 08." in printed and "no test of it" in printed
    )


def test_a_tilde_means_the_home_folder(lidarkd, sample, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    lidarkd("predict", sample / SCAN, "--out=~/labelled")
    assert (tmp_path / "labelled/000000.label").exists()


def test_scans_with_no_label_file_are_named(lidarkd, tree, tmp_path):
    for name in ("00/labels/000001", "00/labels/000003", "00/labels/000004", "08/labels/000001"):
        (tree / f"sequences/{name}.label").unlink()
    unscored = f"no label file: 1 scan.\n  {tree / 'sequences/08/labels'} lacks 000001.\n"
    lidarkd("train", tree, "--out", tmp_path / "run", "--preset", "tiny", "--steps", 1)
    assert "3 scans" in lidarkd.notes and "lacks 000001, 000003-000004.\n" in lidarkd.notes
    assert unscored in lidarkd.notes
    assert json.loads(lidarkd("evaluate", tree, "--json"))["scans"] == 1
    assert unscored in lidarkd.notes


def test_a_long_list_of_gaps_is_counted():
    frames = [Frame(Path(f"00/velodyne/{n:06d}.bin")) for n in range(1000) if n % 10]
    heading, line = describe_unlabelled(frames, "training").splitlines()
    assert "900 scans" in heading and line.endswith("000191-000199 and 80 more gaps.")


def test_show_reads_labels_as_the_other_commands_do(lidarkd, tree, tmp_path):
    raw, mine = np.fromfile(tree / LABELS, "<u4"), tmp_path / "mine.label"
    show = ["show", tree / SCAN, "--out", tmp_path / "page.html", "--labels", mine]
    (to_indices(raw) + 1).astype("<u4").tofile(mine)
    assert "train ids" in lidarkd(*show, fails=True) and not (tmp_path / "page.html").exists()
    np.where(raw == 40, 77, raw).astype("<u4").tofile(mine)
    lidarkd(*show)
    assert "raw ids 77" in lidarkd.notes


def test_held_out_train_ids_stop_a_run_at_its_start(lidarkd, tree, tmp_path):
    (to_indices(np.fromfile(tree / LABELS, "<u4")) + 1).astype("<u4").tofile(tree / LABELS)
    train = ["train", tree, "--out", tmp_path / "run", "--preset", "tiny", "--steps", 1]
    assert "train ids" in lidarkd(*train, fails=True) and not (tmp_path / "run").exists()


def test_a_predicted_0_is_a_miss(lidarkd, sample, tmp_path):
    (folder := tmp_path / "sequences/08/predictions").mkdir(parents=True)
    roads = []
    for keep, truth in enumerate(sorted((sample / LABELS).parent.iterdir())):
        raw = np.fromfile(truth, "<u4")
        (raw * keep).tofile(folder / truth.name)
        roads.append(np.isin(raw, (40, 60)).sum())
    scores = json.loads(lidarkd("evaluate", sample, "--predictions", tmp_path, "--json"))
    assert scores["iou"]["road"] == pytest.approx(roads[1] / sum(roads)) and not scores["unmapped"]
