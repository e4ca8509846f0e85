import json
from unittest.mock import patch

import pytest

from lidarkd_edu import Arm, LidarKDError, ablate, load_config
from lidarkd_edu.config import change_config
from lidarkd_edu.data.census import Census
from lidarkd_edu.training import comparison, scans
from lidarkd_edu.training.ablation import ARMS
from lidarkd_edu.training.folder import RunFolder
from tests.helpers import read_log, short


def test_chosen_arms_run_once_and_are_then_reused(lidarkd, sample, tmp_path):
    (own := tmp_path / "my <arm>.yaml").write_text("teachers: none\ntrain: {steps: 99, seed: 5}")
    out = tmp_path / "out"
    command = ["ablate", sample, "--out", out, "--preset", "tiny", "--steps", 2]
    assert "alone" in lidarkd(*command, "--arms", f"alone, {own}", "--seeds", 2)
    assert lidarkd.notes.startswith("4 runs of 2 steps to do, and 0 to reuse. Expect")
    arms = json.loads((out / "results.json").read_text())["arms"]
    scores = [[run["miou"] for run in runs] for runs in arms.values()]
    assert scores[0] == scores[1] and scores[0][0] != scores[0][1]  # Equal steps, equal seeds.
    assert "my \\<arm\\>" in (out / "results.md").read_text(encoding="utf-8")

    before = (out / "alone/seed-0/student.safetensors").stat().st_mtime_ns
    lidarkd(*command, "--arms", "alone,no-kd", "--seeds", 1)
    assert lidarkd.notes.startswith("1 run of 2 steps to do, and 1 to reuse")
    assert (out / "alone/seed-0/student.safetensors").stat().st_mtime_ns == before
    (run,) = json.loads((out / "results.json").read_text())["arms"]["no-kd"]
    assert {"image", "sequence", "fused", "student_vs_image"} <= run["heads"].keys()
    assert read_log(out / "no-kd/seed-0")[0]["distill_sequence"] == 0
    assert RunFolder(out / "no-kd/seed-0").read_config().loss.alpha == 0
    assert (out / "results.png").stat().st_size > 5000
    assert "train.steps was 2" in lidarkd(*command[:-1], 3, "--arms", "alone", fails=True)
    assert "no arm 'alnoe'" in lidarkd(*command, "--arms", "alnoe", fails=True)


def test_the_runs_share_one_count_of_labels_and_one_check(sample, tmp_path):
    arms = dict.fromkeys("ab", ARMS["alone"])
    with (
        patch.object(Census, "take", wraps=Census.take) as count,
        patch.object(scans, "camera_faults", wraps=scans.camera_faults) as check,
    ):
        ablate(short(1), sample, tmp_path, arms, 2, quiet=True)
    assert count.call_count == check.call_count == 1


def test_runs_on_changed_data_are_not_reused_as_they_are(tree, tmp_path):
    assert ablate(short(1), tree, tmp_path / "out", ["alone"], 1, quiet=True)["scans"] == 2
    (tree / "sequences/08/velodyne/000001.bin").unlink()
    assert ablate(short(1), tree, tmp_path / "out", ["alone"], 1, quiet=True)["scans"] == 1
    labels = tree / "sequences/00/labels/000002.label"
    labels.write_bytes(bytes(400) + labels.read_bytes()[400:])
    with pytest.raises(LidarKDError, match="the training data was"):
        ablate(short(1), tree, tmp_path / "out", ["alone"], 1, quiet=True)


def test_the_seven_arms_differ_and_one_is_the_preset_with_both_teachers():
    base = load_config("laptop", teachers="both")
    configs = {name: change_config(base, arm.file, **arm.changes) for name, arm in ARMS.items()}
    assert len(set(configs.values())) == 7 and configs["d-gridpool"] == base


def test_an_arm_cannot_write_outside_the_folder(sample, tmp_path):
    with pytest.raises(LidarKDError, match="suits a folder"):
        ablate(short(), sample, tmp_path, {"../up": Arm()})


def test_the_table_gives_mean_spread_small_classes_and_teachers():
    def run(miou):
        heads = {"image": miou / 2, "student_vs_image": miou}
        iou = {"car": 1, "pole": miou, "person": 0.1, "bicycle": 0}
        return {"miou": miou, "iou": iou, "heads": heads, "seconds": 90}

    points = {"car": 900, "pole": 9, "person": 1, "bicycle": 0}
    _, rows = comparison.table({"points": points, "arms": {"a": [run(0.3), run(0.4), run(0.5)]}})
    assert rows == [["a", "40.0 ± 10.0", "70.0 ± 5.0", "25.0 ± 5.0", "20.0 (40.0)", "1.5"]]


def test_an_ablation_of_no_steps_is_refused(sample, tmp_path):
    with pytest.raises(LidarKDError, match="With 0 steps"):
        ablate(load_config("tiny", train={"steps": 0}), sample, tmp_path, ["alone"])
