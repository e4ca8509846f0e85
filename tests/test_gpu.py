"""Each engine and precision against plain torch on the CPU. They need a GPU."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lidarkd_edu import Segmenter, load_config, read_scan, train
from lidarkd_edu.data.tree import find_frames
from lidarkd_edu.model import LidarKD
from lidarkd_edu.runtime import Runtime, choose_device, triton_obstacle
from lidarkd_edu.sparse import spconv_engine
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.training.trainer import loss_terms, new_loss
from tests.helpers import read_log, short

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA card")
DEVICE, CPU = choose_device(None), torch.device("cpu")
CYLINDER3D = {"features": "point-network", "blocks": "cylinder3d", "widths": [16, 16, 32]}
OBSTACLES = {
    "torch": None,
    "triton": triton_obstacle(DEVICE),
    "spconv": spconv_engine.obstacle(DEVICE, training=True),
}
engines = pytest.mark.parametrize(
    "engine",
    [
        pytest.param(name, marks=pytest.mark.skipif(bool(obstacle), reason=str(obstacle)))
        for name, obstacle in OBSTACLES.items()
    ],
)
precisions = pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])


def losses_and_gradient(model, batch, backend, device):
    loss = new_loss(model.config.loss, torch.ones(19).numpy() / 19, device)
    with backend.active():
        terms = torch.stack(list(loss_terms(model.to(device), loss, batch.to(device)).values()))
    gradients = torch.autograd.grad(256 * terms.sum(), list(model.student.parameters()))
    return terms.detach().cpu(), torch.cat([g.flatten() for g in gradients]).cpu()


@engines
@precisions
@pytest.mark.parametrize("student", [{}, CYLINDER3D], ids=["residual", "cylinder3d"])
def test_losses_and_gradients_are_those_of_the_cpu(batch, engine, precision, student):
    every_point = {"max_scans": None, "max_points": None, "scales": 2}
    model = LidarKD(load_config("tiny", student=student, fusion=every_point)).eval()
    model.student.train()  # The teachers draw random numbers in training, and devices differ.
    backend = Runtime(DEVICE, engine, precision=precision).backend(training=True)
    terms, gradient = losses_and_gradient(model, batch, Backend(), CPU)
    actual_terms, actual_gradient = losses_and_gradient(model, batch, backend, DEVICE)
    torch.testing.assert_close(actual_terms, terms, rtol=0.02, atol=0.002)
    assert torch.cosine_similarity(actual_gradient, gradient, dim=0) > 0.95


@engines
@precisions
def test_the_shipped_student_gives_the_cpus_labels(sample, engine, precision):
    points = read_scan(find_frames(sample, [8])[0].scan)
    expected = Segmenter.load(device="cpu")(points).labels
    actual = Segmenter.load(device=DEVICE, engine=engine, precision=precision)(points).labels
    assert (actual == expected).mean() > 0.99


@engines
@precisions
def test_train_then_validate(sample, tmp_path, engine, precision):
    config = short(2, student=CYLINDER3D, train={"workers": 1, "accumulate": 2})
    run = train(config, sample, tmp_path, engine=engine, precision=precision, quiet=True)
    assert all(line["loss"] for line in read_log(tmp_path)) and 0 < run.scores.accuracy <= 1
    assert train(config, sample, tmp_path, resume=True, engine=engine, quiet=True).steps == 2


@pytest.mark.slow
def test_the_one_command_fills_its_table(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu", "--out", tmp_path]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[1])
    page = (tmp_path / "gpu.md").read_text(encoding="utf-8")
    assert " passed" in page and re.search(r"\| torch( \| \d+\.\d){4} \|", page)
