import json
import shutil
from collections import Counter
from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from lidarkd_edu import LidarKDError, curves, load_config, train
from lidarkd_edu.config import LossConfig
from lidarkd_edu.fusion import Fusion
from lidarkd_edu.losses import Head, TotalLoss, forward_kl
from lidarkd_edu.model import LidarKD
from lidarkd_edu.pooling import GridPool
from lidarkd_edu.student import Student
from lidarkd_edu.training.optimizer import (
    Muon,
    float_state,
    orthogonalise,
    schedule,
    update_average,
)
from lidarkd_edu.training.trainer import Trainer, new_loss
from tests.helpers import read_log, short


def test_all_four_heads_learn(run_folder):
    log = read_log(run_folder)
    assert [line["step"] for line in log] == list(range(1, 41))
    assert {"loss", "seconds", "world_size"} <= log[0].keys()
    for head in ("student", "image", "sequence", "fused"):
        losses = [line[f"sup_{head}"] for line in log if f"sup_{head}" in line]
        assert sum(losses[-5:]) < 0.9 * sum(losses[:5]), head
    assert json.loads((run_folder / "scores.json").read_text())["accuracy"] > 0.5


def test_the_run_keeps_its_config_and_no_teacher(run_folder):
    assert load_config("paper", run_folder / "config.yaml") == short(40)
    parts = {name.split(".")[0] for name in load_file(run_folder / "student.safetensors")}
    assert parts == {"describe", "unet", "head"}


def test_a_seed_fixes_the_weights(sample):
    a, b, c = (
        train(short(train={"seed": seed}), sample, device="cpu", quiet=True).student.head.weight
        for seed in (1, 1, 2)
    )
    assert torch.equal(a, b) and not torch.equal(a, c)


def test_minutes_end_the_run(sample, tmp_path):
    train(load_config("tiny", train={"minutes": 0.01}), sample, tmp_path, quiet=True)
    *earlier, last = [line["seconds"] for line in read_log(tmp_path)]
    assert max(earlier, default=0) <= 0.6 <= last


def test_a_learners_own_parts_are_really_used(sample, tmp_path):
    calls = Counter()

    def counted(name, function):
        return lambda *args: (calls.update([name]), function(*args))[1]

    class MyPool(GridPool):
        aggregate = counted("pool", GridPool.aggregate)

    class MyFusion(Fusion):
        forward = counted("fusion", Fusion.forward)

    parts = {"pool": MyPool, "fusion": MyFusion, "distill": counted("distill", forward_kl)}
    parts["curves"] = [counted("curves", curves.curve("z-trans"))]
    train(short(1), sample, tmp_path, quiet=True, **parts)
    assert calls.keys() == parts.keys()
    assert "pool, curves, fusion, distill" in (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize("gone", ["00/image_2/000001.png", "00/image_2"])
def test_scans_with_no_image_train_and_score(tree, gone):
    path = tree / "sequences" / gone
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.rmtree(tree / "sequences/08/image_2")
    run = train(short(3), tree, quiet=True)
    assert run.steps == 3 and run.scores.scans == 2


def test_five_scans_train_at_batch_size_two(tree):
    (tree / "sequences/00/velodyne/000000.bin").unlink()
    assert train(load_config("tiny", train={"epochs": 1}), tree, quiet=True).steps == 3


def test_accumulating_a_batch_twice_gives_its_own_gradient(batch):
    model, loss = LidarKD(short(teachers="none")), TotalLoss(alpha=0)
    once, twice = (Trainer(deepcopy(model), loss).step(b, 0.5) for b in (batch, [batch, batch]))
    assert twice == pytest.approx(once, rel=1e-4)


def test_workers_give_the_same_batches(sample):
    a, b = (
        train(short(train={"workers": n}), sample, device="cpu", quiet=True).student.head.weight
        for n in (0, 1)
    )
    torch.testing.assert_close(a, b, atol=1e-3, rtol=0)


@pytest.mark.parametrize("fault", ["interrupt", "nan"])
def test_a_stopped_run_keeps_a_sound_student(sample, tmp_path, fault):
    def distill(student, teacher):
        if len(read_log(tmp_path)) < 2:
            return forward_kl(student, teacher)
        if fault == "interrupt":
            raise KeyboardInterrupt
        return student.sum() * torch.nan

    with pytest.raises(KeyboardInterrupt if fault == "interrupt" else LidarKDError) as caught:
        train(short(9, train={"max_skips": 3}), sample, tmp_path, distill=distill, quiet=True)
    assert fault == "interrupt" or "distill_sequence" in str(caught.value)
    assert all(value.isfinite().all() for value in Student.load(tmp_path).state_dict().values())


def test_a_run_is_never_overwritten(sample, run_folder):
    before = (run_folder / "student.safetensors").read_bytes()
    with pytest.raises(LidarKDError, match="already holds a run"):
        train(short(), sample, run_folder)
    assert (run_folder / "student.safetensors").read_bytes() == before


def test_the_schedule_rises_then_falls_to_zero():
    assert [schedule(p, 0.2) for p in (0, 0.2, 0.6, 1)] == pytest.approx([0.1, 1, 0.5, 0])


@pytest.mark.parametrize("shape", [(40, 8), (8, 40)])
def test_orthogonalising_keeps_directions_and_evens_their_sizes(shape):
    G = torch.randn(shape) * torch.logspace(0, -1, shape[1])
    U, _, Vh = torch.linalg.svd(G, full_matrices=False)
    core = U.T @ orthogonalise(torch.stack([G, 100 * G.flip(0)]))[0] @ Vh.T
    assert (core - core.diag().diag()).abs().max() < 1e-3
    assert core.diag().min() > 0.6 and core.diag().max() < 1.25


def test_muon_moves_each_matrix_against_its_own_gradients_polar_factor():
    weights = [torch.zeros(shape, requires_grad=True) for shape in [(3, 8, 6), (3, 8, 6), (5, 9)]]
    for size, weight in zip((1, 1000, 0.01), weights, strict=True):
        weight.grad = size * torch.randn_like(weight)
    Muon(weights, lr=0.1, weight_decay=0).step()
    for weight in weights:
        U, _, Vh = torch.linalg.svd(weight.grad.flatten(0, -2), full_matrices=False)
        assert torch.cosine_similarity(weight.flatten(), -(U @ Vh).flatten(), dim=0) > 0.97
        assert weight.square().mean().sqrt().item() == pytest.approx(0.2 * 0.1, rel=0.25)


def test_a_class_with_an_eighth_of_the_points_counts_double():
    frequency = np.array([0.8, 0.1, 0.001, 1e-6])
    loss = new_loss(LossConfig(lovasz=0), frequency, torch.device("cpu"))
    assert (loss.class_weights / loss.class_weights[0])[:2].tolist() == pytest.approx([1, 2])
    assert loss.class_weights[2] == loss.class_weights[3]  # The floor.
    logits, labels = torch.randn(50, 4), torch.randint(-1, 4, (50,))
    expected = F.cross_entropy(logits, labels, loss.class_weights, ignore_index=-1)
    torch.testing.assert_close(loss.supervise(Head("student", logits, labels)), expected)


def test_the_average_includes_running_statistics():
    average, current = torch.nn.BatchNorm1d(1), torch.nn.BatchNorm1d(1)
    current.running_mean += 8
    update_average(float_state(average), float_state(current), window=4)
    assert average.running_mean == 2


def test_the_student_is_saved_during_the_run(sample, tmp_path):
    saved = []

    def distill(student, teacher):
        saved.append((tmp_path / "student.safetensors").exists())
        return forward_kl(student, teacher)

    train(short(train={"save_minutes": 0}), sample, tmp_path, distill=distill, quiet=True)
    assert not saved[0] and saved[-1]


def test_a_run_that_fails_at_once_can_be_tried_again(sample, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(short(), sample, tmp_path, distill=lambda *_: 1 / 0, quiet=True)
    assert not (tmp_path / "student.safetensors").exists()
    assert train(short(), sample, tmp_path, quiet=True).steps == 2


def test_muon_moves_matrices_together_as_it_would_move_each_alone():
    weights = [torch.zeros(shape) for shape in [(9, 4, 4), (4, 6), (5, 4), (4, 4), (3, 7)]]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    Muon(weights, lr=1.0, weight_decay=0.0).step()
    for weight in weights:
        G = weight.grad.flatten(0, -2)
        alone = -0.2 * max(G.shape) ** 0.5 * orthogonalise(G[None])
        torch.testing.assert_close(weight, alone.view_as(weight), atol=2e-3, rtol=0)
