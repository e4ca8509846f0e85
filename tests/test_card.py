"""The path that a GPU takes, run on the stand-in of `benchmarks.card`."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

pytest.importorskip("triton")

from benchmarks.card import AS_ON_A_CARD, Card
from benchmarks.counts import CARD, count, measure
from lidarkd_edu import Segmenter, read_scan
from lidarkd_edu.branches.chunks import sparingly
from lidarkd_edu.data.tree import find_frames
from lidarkd_edu.losses import Head, TotalLoss
from lidarkd_edu.model import LidarKD
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.sparse.conv import SubmanifoldConv
from lidarkd_edu.sparse.norm import BatchNorm
from lidarkd_edu.sparse.voxels import Voxels
from lidarkd_edu.training.casting import HalfWeights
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


def test_in_inference_a_cast_counts_if_it_copies():
    with torch.inference_mode(), Card().active() as card:
        x = torch.ones(4, 6, device=CARD)
        x.float().contiguous().reshape(-1)
        assert card.operators.total() == 1
        x.T.contiguous().half()
    assert card.operators.total() == 3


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


def test_a_tensor_inside_vmap_knows_its_device():
    with Card().active():
        stacks = torch.ones(2, 3), torch.ones(2, 3, device=CARD)
        assert [torch.vmap(lambda x: x * x.is_cpu)(x).sum().item() for x in stacks] == [6, 0]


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


def test_running_layers_again_saves_memory_and_changes_nothing(monkeypatch):
    plain = nn.Sequential(nn.Linear(4, 256), BatchNorm(256), nn.ReLU(), nn.Linear(256, 4))
    monkeypatch.setattr("lidarkd_edu.branches.chunks.SMALL", 4000)
    again, x = deepcopy(plain), torch.randn(1000, 4)
    plain(x).square().sum().backward()
    with Card().active() as card:
        y = sparingly(again, x)
        assert card.bytes < 1000 * 256  # A quarter of one hidden layer.
        y.square().sum().backward()
    assert_close(again.state_dict(), plain.state_dict())
    assert_close(*([w.grad for w in net.parameters()] for net in (again, plain)))
    assert again[1].momentum == plain[1].momentum


@pytest.mark.parametrize("shape", [(30, 21, 8), (5, 2, 1)])
def test_sizes_counted_ahead_give_the_same_voxels_with_one_wait(shape):
    cells = torch.stack([torch.randint(side, (40,)) for side in shape], dim=1)
    scan, strides = torch.arange(40) % 2 * 2, [(2, 2, 2), (2, 2, 2), (2, 2, 1)]

    def levels():
        voxels, found = Voxels.occupied_by(cells, scan, shape)[0], []
        voxels.count_ahead(strides)
        for stride in strides:
            voxels, table = voxels.strided(stride)
            found += [voxels.keys, table.rows]
        return found

    expected = levels()
    with Card().active() as card:
        actual = levels()
    assert_close(actual, expected)
    assert card.waits["_unique2"] == card.waits["tolist"] == 1


def test_stacked_heads_have_the_losses_and_gradients_of_single_ones(monkeypatch):
    monkeypatch.setattr("lidarkd_edu.sparse.stacking.MOST_ROWS", 50)
    logits = [torch.randn(n, 5, requires_grad=True) for n in (50, 80, 1, 7, 9)]
    labels = [torch.randint(-1, 4, (len(x),)) for x in logits[:-1]] + [torch.full((9,), -1)]
    student, *teachers = map(Head, "abcde", logits, labels)
    loss = TotalLoss(alpha=1, lovasz_weight=0.5, class_weights=torch.rand(5))

    def terms_and_gradients():
        terms = loss(student, teachers)
        return terms, torch.autograd.grad(list(terms.values()), logits)

    expected = terms_and_gradients()
    with Card().active() as card:
        actual = terms_and_gradients()
    assert_close(actual, expected)
    assert card.operators["sort"] == 2


def test_kernels_that_are_cast_together_follow_their_weights():
    voxels = Voxels.occupied_by(torch.randint(4, (30, 3)), torch.zeros(30).long(), (4, 4, 4))[0]
    conv, x = SubmanifoldConv(3, 5), torch.randn(len(voxels), 3).bfloat16()
    half = HalfWeights(conv, AS_ON_A_CARD)

    def run():
        out = conv(x, voxels)
        return out, torch.autograd.grad(out.sum(), conv.weight)

    for _ in range(2):
        with Card().active() as card, AS_ON_A_CARD.active():
            with half.in_use():
                together = run()
            assert not card.operators["_to_copy"]
            assert_close(together, run(), atol=0, rtol=0)
        conv.weight.data *= 2


def test_a_card_gives_the_labels_of_a_cpu(sample):
    segmenter, points = Segmenter.load(device=CARD), read_scan(find_frames(sample, [8])[0].scan)
    expected, segmenter.backend = segmenter(points), Backend("triton")
    with Card().active():
        actual = segmenter(points)
    assert (actual.labels == expected.labels).mean() > 0.999
    assert_close(actual.confidence, expected.confidence, atol=1e-3, rtol=0)


def test_the_paper_preset_stays_within_its_counts(sample):
    both, alone, labels = measure(sample, "paper", 9, augmentation={"crop_degrees": 60}).values()
    assert 5000 < both.operators < 5734 and both.waits <= 12 and both.peak_bytes < 3.5e9
    assert alone.operators < 1200 and alone.waits <= 4
    assert labels.operators < 600 and labels.waits <= 6
