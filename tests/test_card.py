"""The path that a GPU takes, run on the stand-in of `benchmarks.card`."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

pytest.importorskip("triton")

from benchmarks.card import AS_ON_A_CARD, Card
from benchmarks.counts import CARD, count, measure
from lidarkd_edu.branches.chunks import sparingly
from lidarkd_edu.losses import TotalLoss
from lidarkd_edu.model import LidarKD
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.sparse.norm import BatchNorm
from lidarkd_edu.training.trainer import Trainer
from tests.helpers import short
from tests.test_model import EVERY_POINT, NARROW_CYLINDER3D


def test_operators_waits_and_bytes_are_counted():
    with Card().active() as card:
        x = torch.arange(1000.0, device=CARD)
        y = (x + 1).view(10, 100).T
        del x
        assert y[y > 998].tolist() == [999, 1000]
        torch.ones(10**6).sum().item()  # The host's work does not count.
    assert (card.operators.total(), card.waits.total()) == (5, 2)
    assert (card.bytes, card.peak) == (4000, 8000)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.arange(3),
        lambda x: x * torch.tensor([1, 2, 3]),
        lambda x: x - torch.from_numpy(x.cpu().numpy()),
        lambda x: x.numpy(),
    ],
)
def test_a_tensor_on_the_wrong_device_fails(mistake):
    with Card().active():
        x = torch.ones(3, device=CARD) + torch.arange(3).to(CARD) * torch.tensor(2)
        with pytest.raises(RuntimeError, match="on the card"):
            mistake(x)


def test_skipping_the_arithmetic_changes_no_count(batch):
    def counted(hollow):
        trainer = Trainer(LidarKD(short(fusion=EVERY_POINT)), TotalLoss(alpha=1), AS_ON_A_CARD)
        card = Card()
        card.skip_arithmetic(trainer.weights if hollow else [])
        return count(card, lambda: (torch.manual_seed(0), trainer.step(batch, 0.5)))

    assert counted(hollow=True) == pytest.approx(counted(hollow=False), rel=0.01)


@pytest.mark.parametrize("mixed", [False, True])
def test_a_cards_step_finds_the_gradients_of_a_cpus(batch, mixed):
    model = LidarKD(short(student=NARROW_CYLINDER3D, fusion=EVERY_POINT | {"scales": 2}))
    backends = Backend(), AS_ON_A_CARD if mixed else Backend("triton")
    cpu, card = (Trainer(deepcopy(model), TotalLoss(alpha=1), backend) for backend in backends)
    torch.manual_seed(0)
    expected = cpu.step(batch, 0.5)
    torch.manual_seed(0)
    with Card().active():
        assert card.step(batch, 0.5) == pytest.approx(expected, rel=0.1 if mixed else 1e-3)
    for part in ("image", "sequence", "teaching") if mixed else ("",):
        a, b = (
            torch.cat([w.grad.flatten() for w in t.model.get_submodule(part).parameters()])
            for t in (cpu, card)
        )
        assert torch.cosine_similarity(a, b, dim=0) > (0.9 if mixed else 0.999), part


def test_running_layers_again_saves_memory_and_changes_nothing():
    plain = nn.Sequential(nn.Linear(4, 256), BatchNorm(256), nn.ReLU(), nn.Linear(256, 4))
    again, x = deepcopy(plain), torch.randn(1000, 4)
    plain(x).square().sum().backward()
    with Card().active() as card:
        y = sparingly(again, x)
        assert card.bytes < 1000 * 256  # A quarter of one hidden layer.
        y.square().sum().backward()
    assert_close(again.state_dict(), plain.state_dict())
    assert_close(*([w.grad for w in net.parameters()] for net in (again, plain)))
    assert again[1].momentum == plain[1].momentum


def test_the_paper_preset_stays_within_its_counts(sample):
    both, alone, labels = measure(sample, "paper", 9, augmentation={"crop_degrees": 60}).values()
    assert 6500 < both.operators < 7300 and both.waits <= 45 and both.peak_bytes < 3e9
    assert alone.operators < 1200 and alone.waits <= 8
    assert labels.operators < 600 and labels.waits <= 13
