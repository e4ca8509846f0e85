"""spconv and torch-scatter against plain torch. Each test is skipped if its library is absent,
unless LIDARKD_ALL_BACKENDS is set."""

import os
import sys
from contextlib import nullcontext
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lidarkd_edu import LidarKDError, Segmenter, load_config, train
from lidarkd_edu.batch import Batch
from lidarkd_edu.data.scan_files import read_scan
from lidarkd_edu.data.tree import find_frames
from lidarkd_edu.losses import TotalLoss
from lidarkd_edu.model import LidarKD
from lidarkd_edu.runtime import Runtime
from lidarkd_edu.sparse import soundness, spconv_engine
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.sparse.products import convolve

CPU = torch.device("cpu")
REQUIRED = bool(os.environ.get("LIDARKD_ALL_BACKENDS"))
needs_spconv = pytest.mark.skipif(
    not REQUIRED and bool(spconv_engine.obstacle(CPU, training=False)), reason="needs spconv"
)
needs_scatter = pytest.mark.skipif(
    not REQUIRED and not find_spec("torch_scatter"), reason="needs torch-scatter"
)
CYLINDER3D = {"features": "point-network", "blocks": "cylinder3d", "widths": [4, 8, 16, 16, 16]}


def logits(model, batch, backend):
    with backend.active():
        ((student, teachers),) = model(batch)
    return [head.logits for head in [student, *teachers]]


def new_model(student, **changes):
    every_point = {"max_scans": None, "max_points": None}
    return LidarKD(load_config("tiny", student=student, fusion=every_point, **changes))


@needs_spconv
@pytest.mark.parametrize("student", [{}, CYLINDER3D])
@pytest.mark.parametrize("threads", [1, 2])
def test_spconv_gives_our_logits(batch, student, threads):
    model, before = new_model(student), torch.get_num_threads()
    torch.set_num_threads(threads)
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm1d):
                module.momentum = 1.0
        model(batch)  # Real statistics keep every layer's output large enough to matter.
        ours, theirs = (logits(model.eval(), batch, Backend(e)) for e in ("torch", "spconv"))
    assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    assert ours[0].std() > 0.1
    assert_close(theirs, ours, atol=1e-4, rtol=0)


@needs_spconv
def test_spconv_segments_whole_and_tiny_scans(sample, monkeypatch):
    points = read_scan(find_frames(sample, [8])[0].scan)
    expected = [Segmenter.load(device="cpu")(p).labels for p in (points, points[:1])]
    segmenter = Segmenter.load(device="cpu", engine="spconv", precision="bfloat16")
    monkeypatch.setattr("lidarkd_edu.sparse.conv.convolve", None)  # Ours must not be what runs.
    assert (segmenter(points).labels == expected[0]).mean() > 0.9999
    assert segmenter(points[:1]).labels == expected[1]


@needs_spconv
def test_spconv_refuses_to_train_on_a_cpu(sample):
    with pytest.raises(LidarKDError, match="no backward pass on a CPU"):
        train(load_config("tiny"), sample, device="cpu", engine="spconv")


@pytest.mark.parametrize(
    ("builds", "cause"),
    [
        ([], "not installed"),
        ([("spconv-cu120", "2.3.6")], "crashes with NumPy 2"),
        ([("spconv", "2.3.8")], "cannot run on cuda"),
    ],
)
def test_an_unsound_spconv_is_never_imported(monkeypatch, builds, cause):
    monkeypatch.setattr(spconv_engine, "installed_builds", lambda: builds)
    monkeypatch.setattr(spconv_engine, "_spconv", None)
    monkeypatch.setattr(np, "__version__", "2.1.0")
    cuda = torch.device("cuda")
    assert Runtime(cuda, "auto").backend(training=False).engine == "torch"
    with pytest.raises(LidarKDError, match=cause):
        Runtime(cuda, "spconv").backend(training=False)


@pytest.mark.parametrize("flaw", [None, "output", "weight gradient", "fails on cpu"])
def test_spconv_is_used_only_if_it_agrees_with_our_engine(monkeypatch, flaw):
    def submanifold(x, weight, voxels, kernel):
        if flaw == "fails on cpu":
            raise AssertionError("can't find suitable algorithm")
        if flaw == "weight gradient":
            weight = weight.detach() + 2 * (weight - weight.detach())
        return convolve(x, weight, voxels.neighbours(kernel)) * (1.1 if flaw == "output" else 1)

    def strided(x, weight, fine, stride):
        return convolve(x, weight, fine.strided(stride)[1].transposed)

    def inverse(x, weight, fine, stride):
        return convolve(x, weight, fine.strided(stride)[1])

    for stand_in in (submanifold, strided, inverse):
        monkeypatch.setattr(spconv_engine, stand_in.__name__, stand_in)
    monkeypatch.setattr(spconv_engine, "obstacle", lambda *_: None)
    monkeypatch.setattr(soundness, "fault", soundness.fault.__wrapped__)  # Without its memory.
    with pytest.raises(LidarKDError, match=flaw) if flaw else nullcontext():
        assert Runtime(CPU, "spconv", precision="float32").backend(training=True).engine == "spconv"


def test_a_torch_scatter_built_for_another_torch_is_explained(monkeypatch):
    def import_module(name):
        raise OSError("undefined symbol")

    monkeypatch.setattr("lidarkd_edu.runtime.import_module", import_module)
    assert Segmenter.load().backend.segments == "torch"
    with pytest.raises(LidarKDError, match="matches your torch"):
        Segmenter.load(segments="torch-scatter")


@needs_scatter
@pytest.mark.parametrize(("student", "pooling"), [({}, "dynamic"), (CYLINDER3D, "grid")])
def test_torch_scatter_gives_our_logits_and_gradients(batch, student, pooling, monkeypatch):
    import torch_scatter

    used, scatter = set(), torch_scatter.scatter
    monkeypatch.setattr(
        torch_scatter, "scatter", lambda *a, **k: (used.add(k["reduce"]), scatter(*a, **k))[1]
    )
    model, results = new_model(student, sequence={"pooling": pooling}).eval(), []
    for segments in ("torch", "torch-scatter"):
        outputs = logits(model, batch, Backend(segments=segments))
        total = sum(out.square().mean() for out in outputs)
        results.append((outputs, torch.autograd.grad(total, list(model.parameters()))))
    assert used == {"sum", "max", "min"}
    assert_close(*results, atol=1e-5, rtol=1e-4)


def test_a_missing_torch_scatter_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_scatter", None)
    with pytest.raises(LidarKDError, match="--segments torch"):
        Segmenter.load(segments="torch-scatter")


@needs_spconv
def test_the_benchmarks_peer_does_the_same_work(samples):
    from benchmarks.cylinder3d_peer import PublishedPipeline
    from benchmarks.students import random_cylinder3d

    student, points = random_cylinder3d(4, samples[0].points), samples[0].points
    with torch.no_grad(), spconv_engine._one_thread():
        logits, voxel = student(Batch.of_points(torch.from_numpy(points)))
        theirs = PublishedPipeline(student)(points)
    assert len(np.unique(theirs)) > 5
    assert (logits.argmax(1)[voxel].numpy() == theirs).mean() > 0.99


@needs_spconv
def test_the_benchmarks_peer_trains_on_the_same_loss(batch):
    from benchmarks.cylinder3d_peer import PublishedTraining

    model = new_model(CYLINDER3D, teachers="none")
    with torch.no_grad(), spconv_engine._one_thread():
        ((student, _),) = model(batch)
        theirs = PublishedTraining(model.student).loss(batch)
    assert_close(theirs, TotalLoss(alpha=0, lovasz_weight=1).supervise(student), atol=0.01, rtol=0)
