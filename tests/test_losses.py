import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from lidarkd_edu.losses import Head, TotalLoss, cross_entropy, forward_kl, lovasz, reverse_kl


@pytest.fixture
def logits():
    return torch.randn(60, 5, requires_grad=True)


@pytest.fixture
def labels():
    return torch.randint(-1, 4, (60,))  # Some unlabeled, and the last class absent.


def test_cross_entropy_equals_torchs(logits, labels):
    for weights in (None, torch.rand(5)):
        expected = F.cross_entropy(logits, labels, weights, ignore_index=-1)
        assert_close(cross_entropy(logits, labels, weights), expected)


def test_lovasz_equals_its_definition(logits, labels):
    P, known = logits.softmax(1)[labels >= 0], labels[labels >= 0]
    expected = 0
    for c in range(4):
        g = (known == c).float()
        e, order = (g - P[:, c]).abs().sort(descending=True)
        g, before = g[order], 0
        for k in range(len(e)):
            J = 1 - (g.sum() - g[: k + 1].sum()) / (g.sum() + (1 - g[: k + 1]).sum())
            expected, before = expected + e[k] * (J - before) / 4, J
    ours = lovasz(logits, labels)
    assert_close(ours, expected)
    assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, expected)))


def test_lovasz_of_sure_answers_is_one_minus_iou():
    truth, guess = torch.randint(3, (2, 200))
    iou = [
        ((truth == c) & (guess == c)).sum() / ((truth == c) | (guess == c)).sum() for c in range(3)
    ]
    assert_close(lovasz(100.0 * F.one_hot(guess), truth), 1 - torch.stack(iou).mean())


@pytest.mark.parametrize("loss", [cross_entropy, lovasz])
@pytest.mark.parametrize("n", [0, 60])
def test_no_labels_give_zero(logits, loss, n):
    value = loss(logits[:n], torch.full((n,), -1))
    assert value == 0
    assert not torch.autograd.grad(value, logits)[0].any()


@pytest.mark.parametrize("distill", [forward_kl, reverse_kl])
def test_distillation_has_its_direction_and_temperature(logits, labels, distill):
    voxels, teacher = torch.randint(60, (25,)), torch.randn(25, 5, requires_grad=True)
    terms = TotalLoss(alpha=0.3, temperature=2, distill=distill)(
        Head("student", logits, labels), [Head("image", teacher, labels[voxels], voxels=voxels)]
    )
    P, Q = (torch.distributions.Categorical(logits=x / 2) for x in (teacher, logits[voxels]))
    divergence = torch.distributions.kl_divergence(*((P, Q) if distill is forward_kl else (Q, P)))
    assert_close(terms["distill_image"], 0.3 * 4 * divergence.mean())

    terms["distill_image"].backward()
    assert teacher.grad is None
    assert logits.grad.any()
