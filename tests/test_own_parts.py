"""Swapping the encoder, the trunk, the losses and the validation scans; and what is refused."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lidarkd_edu import LidarKDError, Segmenter, ablate, load_config, load_teachers, train
from lidarkd_edu.batch import Photo
from lidarkd_edu.branches.image import ImageBranch, read_pixels
from lidarkd_edu.config import AS_WRITTEN
from lidarkd_edu.curves import ORDERS, curve
from lidarkd_edu.fusion import Fusion
from lidarkd_edu.losses import TotalLoss, forward_kl
from lidarkd_edu.model import LidarKD
from lidarkd_edu.pooling import GridPool
from lidarkd_edu.student import Student
from lidarkd_edu.support.naming import details_of
from lidarkd_edu.training.trainer import loss_terms
from tests.helpers import read_log, same_tensors, short

CPU = {"device": "cpu", "quiet": True}


class Flat(nn.Module):
    def __init__(self, in_width, widths):
        super().__init__()
        self.linear, self.out_widths = nn.Linear(in_width, 8), [8]
        self.register_buffer("gain", torch.full((8,), 2.0), persistent=False)

    def forward(self, x, voxels):
        return [(self.gain * self.linear(x), voxels)]


def test_the_manuals_examples_run(sample, tmp_path, monkeypatch):
    page = (sample.parent / "docs/own-parts.md").read_text("utf-8")
    shutil.copytree(sample, tmp_path / "data_samples")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names := {"__name__": "page"})
    assert isinstance(names["segmenter"].student.unet, names["MyTrunk"])
    record = json.loads(Path("runs/swapped/scores.json").read_text())
    assert (record["sequences"], record["trained_on"], record["scans"]) == ([0], [8], 6)


@pytest.mark.parametrize(
    "name",
    ["test_vit", "test_convnext", "test_efficientnet", "resnet10t", "swin_tiny_patch4_window7_224"],
)
def test_timms_encoders_learn_from_a_wide_photo(batch, name):
    branch = ImageBranch(load_config("tiny", image={"encoder": name}).image, scales=4)
    F_r = branch(pairs := batch.take(batch.paired.nonzero()[:, 0]))
    assert [f.shape for f in F_r] == [(len(pairs.points), 16)] * 4
    F_r[0].square().sum().backward()
    assert next(branch.encoder.parameters()).grad.any()


@pytest.mark.parametrize(
    ("kernel", "padding", "notes"),
    [(8, 0, {}), (9, 4, {}), (8, 0, {"fixed_input_size": True, "input_size": (3, 64, 64)})],
    ids=["patches", "sliding", "resized"],
)
def test_an_encoders_maps_are_read_at_the_right_place(kernel, padding, notes):
    def averaging():
        conv = nn.Conv2d(3, 3, kernel, 8, padding, groups=3, bias=False)
        conv.weight.data.fill_(1 / kernel**2)
        conv.pretrained_cfg = notes | {"mean": (0,) * 3, "std": (1 / 255,) * 3}
        return conv

    # Each pixel's colour is its own row and column, and so is the mean around it.
    rows, columns = torch.meshgrid(torch.arange(100), torch.arange(250), indexing="ij")
    photo = Photo(torch.stack([rows, columns, rows]).to(torch.uint8))
    branch = ImageBranch(load_config("tiny").image, 1, averaging)
    pixels = torch.tensor([[30, 40], [61, 203]])
    ((feature_map,),) = branch.encode([photo])
    read = read_pixels(feature_map, branch.geometry.cells(pixels, photo.rgb.shape[1:], 0))
    assert_close(read[:, :2], pixels.float(), atol=0.3, rtol=0)


def test_an_unknown_encoder_is_named():
    with pytest.raises(LidarKDError, match=r"'resnet43', which is no model of timm"):
        LidarKD(load_config("tiny", image={"encoder": "resnet43"}))


def test_an_own_trunk_opens_only_with_its_class(lidarkd, sample, tmp_path, samples):
    run = train(short(teachers="none"), sample, tmp_path, trunk=Flat, **CPU)
    expected = Segmenter(run.student, "cpu")(samples[0].points).labels
    assert (Segmenter.load(tmp_path, "cpu", trunk=Flat)(samples[0].points).labels == expected).all()
    assert "trunk 'Flat'" in lidarkd("evaluate", sample, "--model", tmp_path, fails=True)
    with pytest.raises(LidarKDError, match="Leave out `trunk=`"):
        Student.load(trunk=Flat)
    with pytest.raises(LidarKDError, match="'Flat', not 'Other'"):
        Student.load(tmp_path, type("Other", (Flat,), {}))
    tuned = train(short(0, train={"init": str(tmp_path)}), sample, trunk=Flat, **CPU)
    assert torch.equal(tuned.student.unet.linear.weight, run.student.unet.linear.weight)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x, voxels: x, "a list of"),
        (lambda x, voxels: [(x, voxels.pooled((2, 2, 2))[0]), (x, voxels)], "finest first"),
        (lambda x, voxels: [(x[:, :5], voxels)], r"out_widths\[0\] = 8"),
        (lambda x, voxels: [(x[:9], voxels)], r"features \(9, 8\)"),
    ],
)
def test_a_trunks_wrong_output_is_explained(batch, spoil, cause):
    class Wrong(Flat):
        def forward(self, x, voxels):
            return spoil(self.linear(x), voxels)

    with pytest.raises(LidarKDError, match=cause):
        LidarKD(short(teachers="none"), trunk=Wrong)(batch)


def test_a_feature_loss_pulls_only_on_the_students_side(batch):
    model = LidarKD(load_config("tiny"))
    loss = TotalLoss(alpha=0, feature_loss=nn.functional.mse_loss, beta=3)
    torch.manual_seed(1)
    ((_, (image, *_)),) = model(batch)
    torch.manual_seed(1)
    terms = loss_terms(model, loss, batch)
    assert_close(
        terms["features_image"], 3 * (image.features[0] - image.features[1]).square().mean()
    )
    (terms["features_image"] + terms["features_sequence"]).backward()
    for name, weight in model.named_parameters():
        pulled = name.startswith(("student.describe", "student.unet")) or "project_v" in name
        assert (weight.grad is not None) == pulled, name


@pytest.mark.parametrize(
    ("teachers", "parts", "cause"),
    [
        ("none", {"pool": GridPool}, "`pool` would never be used"),
        ("image", {"pool": GridPool}, "`pool` would never be used"),
        ("none", {"distill": forward_kl}, "`distill` would never be used"),
        ("none", {"feature_loss": forward_kl}, "`feature_loss` would never be used"),
        ("sequence", {"encoder": nn.Identity}, "`encoder` would never be used"),
        ("both", {"fusion": Fusion(16, 1)}, "a class, not an instance"),
        ("both", {"curves": ["hilbert"]}, "a function, or a list of them"),
        ("both", {"curves": []}, "a function, or a list of them"),
        ("both", {"validate_on": [3]}, "no labelled scans in sequence 03"),
        ("both", {"validate_on": [0]}, "sequence 00 left out for validate_on"),
        ("both", {"encoder": "resnet18"}, "as image.encoder"),
        ("both", {"feature_loss": nn.MSELoss}, "Give a function"),
        ("both", {"feature_loss": nn.Bilinear(16, 16, 1)}, "would not be trained"),
    ],
)
def test_what_cannot_work_is_refused(sample, tmp_path, teachers, parts, cause):
    with pytest.raises(LidarKDError, match=cause):
        train(short(teachers=teachers), sample, tmp_path / "run", **parts, **CPU)
    assert not (tmp_path / "run").exists()


def test_validation_is_left_out_of_training(lidarkd, tree, tmp_path):
    shutil.copytree(tree / "sequences/08", tree / "sequences/03")
    run = train(short(0, teachers="none"), tree, tmp_path / "run", validate_on=[0], **CPU)
    assert "6 scans of the valid split (sequence 00)" in lidarkd(
        "evaluate", tree, "--model", tmp_path / "run"
    )
    assert run.student.history["sequences"] == [3] and run.scores.scans == 6
    with pytest.raises(LidarKDError, match=r"\[3\] cannot be in both"):
        short(train={"sequences": [0, 3], "validate_on": [3]})


def test_the_default_curves_give_the_default_run(sample, tmp_path):
    for name, curves in [("default", None), ("given", [curve(order) for order in ORDERS])]:
        train(short(), sample, tmp_path / name, curves=curves, **CPU)
    assert same_tensors(*(tmp_path / n / "checkpoint.safetensors" for n in ("default", "given")))


def test_another_curve_of_the_same_name_cannot_resume(sample, tmp_path):
    train(short(1), sample, tmp_path, curves=curve("z"), **CPU)
    train(short(1), sample, tmp_path, resume=True, curves=[curve("z")], **CPU)
    with pytest.raises(LidarKDError, match=r"was .*'z'.*and is now .*'hilbert'"):
        train(short(1), sample, tmp_path, resume=True, curves=[curve("hilbert")], **CPU)


def test_parts_of_one_name_are_told_apart():
    def scaled(factor):
        def loss(a, b):
            return factor * forward_kl(a, b)

        return loss

    parts = [scaled(1), scaled(2), lambda a: a.sum(), lambda a: a.mean(), lambda a: 2 * a.sum()]
    parts += [partial(GridPool, stage=1), partial(GridPool, stage=2), partial(Fusion, stage=1)]
    parts += [nn.HuberLoss(delta=1), nn.HuberLoss(delta=2)]
    assert len(set(map(details_of, parts))) == len(parts)
    assert details_of(scaled(1)) == details_of(parts[0])


def test_scores_name_what_the_starting_student_was_trained_on(lidarkd, sample, tmp_path):
    train(short(1, teachers="none", train={"sequences": [0, 8]}), sample, tmp_path / "a", **CPU)
    command = ["train", sample, "--out", tmp_path / "b", "--steps", 1, "--teachers", "none"]
    for more in (["--preset", "tiny", "--init", tmp_path / "a"], ["--resume"]):
        assert "started from, was trained on sequence 08" in lidarkd(*command, *more)
        shutil.rmtree(tmp_path / "a", ignore_errors=True)
    assert Student.load(tmp_path / "b").history["sequences"] == [0, 8]


def test_a_finished_runs_teachers_score_as_they_did(lidarkd, sample, run_folder):
    heads = json.loads(lidarkd("evaluate", sample, "--model", run_folder, "--teachers", "--json"))
    assert heads == json.loads((run_folder / "scores.json").read_text())["heads"]
    assert heads["image"] == read_log(run_folder)[-1]["miou_image"] > 0
    assert "sequence" in lidarkd("evaluate", sample, "--model", run_folder, "--teachers")
    with pytest.raises(LidarKDError, match="`pool` was not given, and is now GridPool"):
        load_teachers(run_folder, pool=GridPool)


def test_teachers_are_scored_at_their_training_density(sample, tmp_path):
    counts = {True: [], False: []}

    class Counting(Fusion):
        def forward(self, F_s, F_v, patches):
            counts[self.training].append(len(F_s))
            return super().forward(F_s, F_v, patches)

    fusion = {"max_scans": 2, "max_points": 1000}
    train(short(1, teachers="sequence", fusion=fusion), sample, tmp_path, fusion=Counting, **CPU)
    # Two scans of four sectors. As in training, two sectors share the 1,000 points.
    assert counts == {True: [1000], False: [1000] * 4}


def test_rescoring_an_ablation_rescores_its_teachers(tree, tmp_path):
    def image_head():
        return ablate(short(1), tree, tmp_path / "out", ["image"], 1, quiet=True)["arms"]["image"][
            0
        ]["heads"]

    before = image_head()
    (tree / "sequences/08/velodyne/000001.bin").unlink()
    assert image_head()["fused"] != before["fused"]


@pytest.mark.parametrize("name", ["as_written", "lidarkd_edu/configs/as_written.yaml"])
def test_the_packages_configs_work_by_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config("tiny", name) == load_config("tiny", AS_WRITTEN) != load_config("tiny")
    Path("as_written").write_text("teachers: none")
    assert load_config("tiny", "as_written").teachers == "none"  # The user's own file comes first.


def test_as_written_trains_all_of_the_fusion(batch):
    model = LidarKD(load_config("tiny", AS_WRITTEN))
    sum(loss_terms(model, TotalLoss(alpha=0.05), batch).values()).backward()
    assert all(w.grad.any() for name, w in model.teaching.named_parameters() if w.dim() > 1)


def test_scores_hold_the_confusion_and_the_iou_by_distance(run_folder, sample):
    from lidarkd_edu import read_scan
    from lidarkd_edu.data.classes import to_indices
    from lidarkd_edu.data.tree import find_frames

    frames, segmenter = find_frames(sample, [8]), Segmenter.load(run_folder, "cpu")
    truth = to_indices(np.concatenate([np.fromfile(f.labels, "<u4") for f in frames]))
    guess = np.concatenate([segmenter(read_scan(f.scan)).indices for f in frames])
    distance = np.hypot(*np.concatenate([read_scan(f.scan) for f in frames])[:, :2].T)
    record, road, sidewalk = json.loads((run_folder / "scores.json").read_text()), 8, 10
    assert record["confusion"][sidewalk][road] == np.sum((truth == sidewalk) & (guess == road)) > 0
    band = (distance >= 10) & (distance < 20) & (truth >= 0)
    a, b = truth[band] == road, guess[band] == road
    assert record["by_distance"]["10-20 m"]["road"] == pytest.approx((a & b).sum() / (a | b).sum())
    assert all(
        (run_folder / n).stat().st_size > 9000 for n in ("confusion.png", "iou_by_distance.png")
    )
