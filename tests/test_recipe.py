"""The settings that the GPU presets add to a plain run, and the casting of their weights."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from lidarkd_edu import load_config
from lidarkd_edu.branches.encoders import RESNET_REVISION, timm_encoder
from lidarkd_edu.config import ImageConfig
from lidarkd_edu.losses import TotalLoss
from lidarkd_edu.model import LidarKD
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.training.casting import HalfWeights
from lidarkd_edu.training.trainer import Trainer, loss_terms
from tests.helpers import short


@pytest.mark.parametrize("pretrained", [True, False])
def test_each_part_moves_at_its_own_rate(batch, pretrained):
    rates = {"learning_rate": 0.01, "rate_scans": 8, "encoder_rate": 0.1, "attention_rate": 0.3}
    train = rates | {"optimizer": "adamw", "weight_decay": 0, "warmup": 0}
    config = short(image={"pretrained": pretrained}, train=train)
    model = LidarKD(config, encoder=lambda: torch.nn.Conv2d(3, 8, 8, 8))
    before = deepcopy(model)
    Trainer(model, TotalLoss(alpha=1)).step(batch, 0)
    # Two scans are a quarter of eight, so the rate is halved. AdamW's first step is just that long.
    shares = {"image.encoder": 0.1 if pretrained else 1, "sequence.encoder": 0.3}
    shares |= {"sequence.decoder": 0.3, "sequence.stem": 1, "image.decode": 1, "student": 1}
    for part, share in shares.items():
        new, old = (m.get_submodule(part).parameters() for m in (model, before))
        moved = max((a - b).abs().max().item() for a, b in zip(new, old, strict=True))
        assert moved == pytest.approx(0.005 * share, rel=1e-2), part


def test_the_rate_grows_with_the_root_of_the_gpus():
    paper, laptop = load_config("paper").train, load_config("laptop").train
    assert [paper.peak_rate(n) for n in (1, 4)] == [paper.learning_rate, 2 * paper.learning_rate]
    assert laptop.peak_rate(4) == laptop.learning_rate


@pytest.mark.parametrize(("coarse", "expected"), [(None, [2, 2]), (0.5, [2, 0.5]), (0, [2, 0])])
def test_coarse_heads_have_their_own_weight(batch, coarse, expected):
    loss = {"lambda_v": 2, "lambda_coarse": coarse}
    model = LidarKD(short(teachers="none", fusion={"scales": 2}, loss=loss))
    assert [student.weight for student, _ in model(batch)] == expected


@pytest.mark.parametrize("camera", [True, False])
def test_casting_all_weights_at_once_gives_autocasts_gradients(batch, camera):
    batch = batch if camera else replace(batch, pixels=torch.full_like(batch.pixels, -1))
    mixed, model = Backend(dtype=torch.bfloat16, autocast="cpu"), LidarKD(short())

    def gradients(casting):
        model.zero_grad()
        torch.manual_seed(0)
        with HalfWeights(model, casting).in_use(), mixed.active():
            sum(loss_terms(model, TotalLoss(alpha=1), batch).values()).backward()
        return {name: w.grad for name, w in model.named_parameters() if w.grad is not None}

    together, one_by_one = gradients(mixed), gradients(Backend())
    assert together.keys() == one_by_one.keys()
    assert ("image.lateral.0.weight" in together) == camera
    a, b = (torch.cat([g.flatten() for g in grads.values()]) for grads in (together, one_by_one))
    assert (a - b).norm() < 0.02 * b.norm()
    assert model.teaching[0].fused_head[0].weight.dtype == torch.float32


def test_the_resnet_is_fetched_at_one_revision(monkeypatch):
    def fetch(model_id, *_, **__):
        raise SystemExit(model_id)

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", fetch)
    with pytest.raises(SystemExit, match=f"^timm/resnet34.a1_in1k@{RESNET_REVISION}$"):
        timm_encoder(ImageConfig())
