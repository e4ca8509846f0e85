"""The losses of Fig. 5. A negative label marks a point with no class, which supervision skips."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from lidarkd_edu.sparse.stacking import for_each_head

Distill = Callable[[Tensor, Tensor], Tensor]
"""Takes the student's logits and a teacher's, both (N, K), and returns a scalar."""
FeatureLoss = Callable[[Tensor, Tensor], Tensor]
"""Takes the student's features and a teacher's, both (N, C), and returns a scalar."""


@dataclass(frozen=True)
class Head:
    """What one segmentation head says about the N voxels or points that it could see."""

    name: str
    logits: Tensor
    """(N, K)."""
    labels: Tensor
    """(N,): the ground truth, G_v, G_r or G_s."""
    weight: float = 1.0
    """The paper's λ."""
    voxels: Tensor | None = None
    """(N,): for a teacher's head, the student's voxel under each of its points."""
    teaches: bool = True
    features: tuple[Tensor, Tensor] | None = None
    """(N, C) each: the student's F_v at a teacher's points, and what that teacher's head reads."""
    learns: bool = True
    """False for a teacher that was fitted beforehand."""


def cross_entropy(logits: Tensor, labels: Tensor, class_weights: Tensor | None = None) -> Tensor:
    """The mean of -log P(label) for logits (N, K) and labels (N,). It is 0 with no labels."""
    # Unlabeled points get no weight. Dropping them instead would make Python wait for a GPU.
    known, labels = labels >= 0, labels.clamp(min=0)
    weight = known * (1.0 if class_weights is None else class_weights[labels])
    losses = F.cross_entropy(logits.float(), labels, reduction="none")
    return (weight * losses).sum() / weight.sum().clamp(min=1e-12)


def lovasz(logits: Tensor, labels: Tensor) -> Tensor:
    """Lovász-softmax, a smooth 1 - IoU, averaged over the classes that `labels` (N,) holds."""
    classes = torch.arange(logits.shape[1], device=logits.device)
    g, p = labels == classes[:, None], logits.float().T.softmax(0)  # (K, N) each.
    if labels.is_cpu:  # Skip the absent classes. A GPU would have to stop and say which they are.
        present = classes[g.any(1)]
        g, p = g[present], p.index_select(0, present)
    g = g.float()
    # An unlabeled point gets no error, so it sorts last and adds nothing.
    e = (g - p).abs() * (labels >= 0)
    with torch.no_grad():  # The order is held fixed, so that the loss is linear in e.
        order = _falling_order(e)  # e.argsort(dim=1, descending=True), only faster.
        g = g.gather(1, order)
        G, found = g.sum(1, keepdim=True), g.cumsum(1)
        k = torch.arange(1, len(labels) + 1, device=g.device)
        J = 1 - (G - found) / (G + k - found)  # 1 - IoU, if the k worst points were all wrong.
        steps = J.diff(dim=1, prepend=torch.zeros_like(G)) * (G > 0)  # An absent class adds none.
        slope = torch.empty_like(steps).scatter(1, order, steps)  # Back in the points' own order.
    return (e * slope).sum() / (G > 0).sum().clamp(min=1)


def _falling_order(e: Tensor) -> Tensor:
    """Argsort each row of e (K, N), whose values lie in [0, 1], from the largest down."""
    # Torch sorts one flat list of integers by radix, several times faster than rows of floats.
    # So each key holds its row in the high bits, and 1 - e as a whole number in the low 25.
    # That runs up to 2²⁴ itself, and a NaN would stray into another row.
    dtype = torch.int32 if len(e) <= 64 else torch.int64  # Half the bits, half the passes.
    row = torch.arange(len(e), device=e.device, dtype=dtype)[:, None]
    key = row << 25 | ((1 - e.nan_to_num()) * 2**24).to(dtype)
    return key.flatten().argsort().view_as(e) - row * e.shape[1]


def kl(P_logits: Tensor, Q_logits: Tensor) -> Tensor:
    """KL(P ‖ Q) for logits (N, K): summed over classes, averaged over points."""
    log_P, log_Q = P_logits.float().log_softmax(1), Q_logits.float().log_softmax(1)
    return (log_P.exp() * (log_P - log_Q)).sum() / max(len(log_P), 1)


def forward_kl(student: Tensor, teacher: Tensor) -> Tensor:
    """KL(teacher ‖ student), the usual direction: cover all that the teacher finds likely."""
    return kl(teacher, student)


def reverse_kl(student: Tensor, teacher: Tensor) -> Tensor:
    """KL(student ‖ teacher), the paper's direction: avoid all that the teacher finds unlikely."""
    return kl(student, teacher)


@dataclass(frozen=True)
class TotalLoss:
    """L_total = L_sup + α L_distill."""

    alpha: float
    temperature: float = 1.0
    lovasz_weight: float = 0.0
    class_weights: Tensor | None = None
    distill: Distill = forward_kl
    feature_loss: FeatureLoss | None = None
    beta: float = 1.0
    """The paper distils logits only. With a `feature_loss`, L_total gains β L_features."""

    def __call__(self, student: Head, teachers: list[Head]) -> dict[str, Tensor]:
        """Return the weighted terms by name. L_total is their sum."""
        learners = [student, *(t for t in teachers if t.learns)]
        each = for_each_head(self._loss, [h.logits for h in learners], [h.labels for h in learners])
        L_sup = {f"sup_{h.name}": h.weight * L for h, L in zip(learners, each, strict=True)}
        T = self.temperature
        # Detached: knowledge flows to the student, and its mistakes do not flow back.
        # T² keeps the gradient's size similar at any temperature.
        L_distill = {
            f"distill_{t.name}": self.distill(
                self._soften(student.logits).index_select(0, t.voxels),
                self._soften(t.logits.detach()),
            )
            for t in teachers
            if t.teaches and t.voxels is not None
        }
        L_features = {
            f"features_{t.name}": self.feature_loss(
                t.features[0].float(), t.features[1].detach().float()
            )
            for t in teachers
            if self.feature_loss and t.features
        }
        return (
            L_sup
            | {name: self.alpha * T**2 * term for name, term in L_distill.items()}
            | {name: self.beta * term for name, term in L_features.items()}
        )

    def supervise(self, head: Head) -> Tensor:
        """How far one head is from its ground truth."""
        return self._loss(head.logits, head.labels)

    def _soften(self, logits: Tensor) -> Tensor:
        return logits if self.temperature == 1 else logits / self.temperature

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        loss = cross_entropy(logits, labels, self.class_weights)
        if self.lovasz_weight:
            loss = loss.add(lovasz(logits, labels), alpha=self.lovasz_weight)
        return loss
