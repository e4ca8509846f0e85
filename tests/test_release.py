"""What users stored, what the manual tells them to run, and the systems that they run it on."""

import json
import os
import re
import shutil
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
import torch

from lidarkd_edu import Segmenter, load_config, read_scan
from lidarkd_edu.batch import Batch
from lidarkd_edu.data.tree import find_frames
from lidarkd_edu.results import recorded
from lidarkd_edu.student import SHIPPED
from lidarkd_edu.training.comparison import mean_and_spread
from scripts import write_results
from tests.helpers import PROGRAM, read_log

ROOT, STORED = Path(__file__).parents[1], Path(__file__).parent / "stored"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def test_a_student_of_format_1_gives_the_logits_that_it_did(sample):
    points, segmenter = (
        read_scan(find_frames(sample, [8])[0].scan),
        Segmenter.load(STORED / "student-1", "cpu"),
    )
    logits, voxel = segmenter.student(Batch.of_points(torch.from_numpy(points)))
    assert logits[voxel].mean(0)[:6].tolist() == pytest.approx(
        [-0.0765, -0.6223, -0.6014, 1.1709, -0.8242, -0.9688], abs=1e-3
    )
    assert logits[voxel].std(0).mean().item() == pytest.approx(0.5797, abs=1e-3)
    assert np.mean(segmenter(points).labels == 40) == pytest.approx(0.58, abs=0.02)


def test_a_stored_config_means_the_same_under_any_preset():
    a, b = (load_config(p, STORED / "student-1/config.yaml") for p in ("laptop", "paper"))
    assert a == b and not a.fusion.shortcut and a.student.widths == (4, 4) and a.train.steps == 20


def test_a_checkpoint_of_format_1_resumes(lidarkd, sample, tmp_path):
    run = shutil.copytree(STORED / "checkpoint-1", tmp_path / "run")
    lidarkd("train", sample, "--out", run, "--resume")
    assert [line["step"] for line in read_log(run)] == [3]


def test_the_manuals_script_trains_resumes_and_ablates_with_spawned_workers(sample, tmp_path):
    (script,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text("utf-8"), re.S
    )
    as_on_windows = (
        "import multiprocessing; multiprocessing.set_start_method('spawn', force=True)\n"
    )
    script = script.replace("pool=MeanPool, resume", "pool=MeanPool, device='cpu', resume")
    script = script.replace("run = train(config,", "run = train(with_worker(config),")
    helper = "from lidarkd_edu.config import change_config\n"
    helper += "def with_worker(config): return change_config(config, train={'workers': 1})\n"
    (tmp_path / "my_pool.py").write_text(as_on_windows + helper + script, encoding="utf-8")
    command = [sys.executable, tmp_path / "my_pool.py", sample, tmp_path / "my runs", "tiny", "1"]
    first, second = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert first.returncode == 0 and "6 runs of 1 step to do" in first.stderr, first.stderr
    assert "Resuming after step 1" in second.stderr and "6 to reuse" in second.stderr
    results = json.loads((tmp_path / "my runs/ablation/results.json").read_text())
    assert list(results["arms"]) == ["paper", "mean"]
    assert "own: pool" in (tmp_path / "my runs/ablation/mean/seed-2/config.yaml").read_text()


def test_an_ascii_locale_and_awkward_names(tree, tmp_path):
    config, run = tmp_path / "my config.yaml", tmp_path / "é run"
    classes = "classes: [{name: Straße, raw_ids: [40]}, {name: 車, raw_ids: [10]}]"
    config.write_text(classes, encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for arguments in [
        ["train", tree, "--out", run, "--preset", "tiny", "--steps", "1", "--config", config],
        ["train", tree, "--out", run, "--resume"],
        ["ablate", tree, "--out", run / "a", "--preset", "tiny", "--steps", "1", "--arms", "alone"],
        ["show", find_frames(tree, [8])[0].scan, "--model", run, "--out", run / "é.html"],
    ]:
        done = subprocess.run(
            [*PROGRAM, *arguments], capture_output=True, env=os.environ | ascii_only
        )
        assert done.returncode == 0 and b"Traceback" not in done.stderr, done.stderr
    assert Segmenter.load(run).classes[1].name == "車"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_published_results_are_the_recorded_ones():
    assert (ROOT / "docs/results.md").read_text("utf-8") == write_results.page()
    card, readme = recorded("student"), (ROOT / "README.md").read_text("utf-8")
    assert card["sha256"] == sha256(SHIPPED.read_bytes()).hexdigest()
    assert f"{write_results.headline(card)} mIoU" in readme
    for runs in recorded("clicks_10")["arms"].values():
        assert mean_and_spread([run["miou"] for run in runs]) in readme
