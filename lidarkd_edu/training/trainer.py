"""One step of training."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.batch import Batch
from lidarkd_edu.config import LossConfig
from lidarkd_edu.losses import Distill, FeatureLoss, TotalLoss, forward_kl, reverse_kl
from lidarkd_edu.model import LidarKD
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.student import Student
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.support.errors import is_out_of_memory
from lidarkd_edu.training.casting import HalfWeights
from lidarkd_edu.training.fine_tuning import RATE, Anchor
from lidarkd_edu.training.optimizer import (
    float_state,
    new_optimizers,
    schedule,
    set_rate,
    update_average,
)
from lidarkd_edu.training.stopping import OUT_OF_MEMORY
from lidarkd_edu.training.synced_norm import NormSynchronizer

MAX_GRADIENT_NORM = 10.0
SYNC_NORMS_ON = ("cuda",)
"""Elsewhere the wait for each norm would cost more than the step."""


def class_weights(config: LossConfig, frequency: np.ndarray) -> Tensor:
    """The weights (K,) in the cross-entropy of classes with these shares (K,) of the points."""
    # The floor keeps a class of a few points from outweighing all the others.
    return torch.tensor(frequency.clip(min=1e-3) ** -config.class_weight_power).float()


def new_loss(
    config: LossConfig,
    frequency: np.ndarray,
    device: torch.device,
    distill: Distill | None = None,
    feature_loss: FeatureLoss | None = None,
) -> TotalLoss:
    """Build L_total for classes that have the shares `frequency` (K,) of the points."""
    distill = distill or (forward_kl if config.kl == "forward" else reverse_kl)
    weights = class_weights(config, frequency).to(device)
    return TotalLoss(
        config.alpha, config.temperature, config.lovasz, weights, distill, feature_loss, config.beta
    )


def loss_terms(model: LidarKD, loss: TotalLoss, batch: Batch) -> dict[str, Tensor]:
    """Return the terms of L_total by name, each averaged over the scales."""
    scales = [loss(student, teachers) for student, teachers in model(batch)]
    return {name: torch.stack([terms[name] for terms in scales]).mean() for name in scales[0]}


class Trainer:
    """Holds the model, its optimisers, and the moving average of its student.

    Processes share their gradients once, after the backward pass. Until then none waits for a
    layer that another skips, as it would for the image branch when a batch has no camera point.
    """

    def __init__(
        self,
        model: LidarKD,
        loss: TotalLoss,
        backend: Backend | None = None,
        group: ProcessGroup | None = None,
    ) -> None:
        self.model, self.loss, self.config = model.train(), loss, model.config.train
        self.backend, self.group = (
            backend or Backend(),
            group or ProcessGroup(model.student.head.weight.device),
        )
        self.average = deepcopy(model.student).eval()
        several = self.group.size > 1 and self.group.device.type in SYNC_NORMS_ON
        synced = several and self.config.sync_norms
        self.synchronizer = NormSynchronizer(model.student) if synced else None
        self.optimizers = new_optimizers(
            model, model.student.unet, self.config, model.rate_shares()
        )
        self.weights = [p for p in model.parameters() if p.requires_grad]
        self.half_weights = HalfWeights(model, self.backend)
        self.statistics = [b.view(-1) for b in model.buffers() if b.is_floating_point()]
        self.counters = [b.view(-1) for b in model.buffers() if not b.is_floating_point()]
        # Listed once: walking through the modules at each step would keep a GPU waiting.
        self.averaged = float_state(self.average), float_state(model.student)
        # Small gradients would vanish in float16, so there the loss is magnified first.
        magnify = self.backend.dtype == torch.float16
        self.scaler = torch.amp.GradScaler(self.group.device.type, 2.0**10, enabled=magnify)
        self.steps, self.seconds, self.skipped = 0, 0.0, {"not finite": 0, OUT_OF_MEMORY: 0}
        self.lead, self.advised = 0.0, False
        """The `seconds` that fitting a teacher took, and whether `adviser` is this run's own."""
        self.adviser: Student | None = None
        """The student as it was when it last helped a fitted teacher to answer."""
        self.anchor: Anchor | None = None
        """Set when fine-tuning on a few scans."""
        self.updating = False
        """True while the weights are half changed, and must not be saved."""

    def step(self, batches: Batch | list[Batch], progress: float) -> dict[str, Any]:
        """Learn from the batches, `progress` of the way through the run. Returns the loss terms.

        A step that is not finite, or does not fit in memory, changes nothing and says "skipped".
        """
        if self.anchor:
            self.anchor.hold_norms(self.model.student)
        before = [(kind, torch.cat(kind)) for kind in (self.statistics, self.counters) if kind]
        try:
            report = self._find_gradients(batches if isinstance(batches, list) else [batches])
            self.updating = "skipped" not in report
        finally:
            if not self.updating:  # A bad forward pass has already spoilt the norms' statistics.
                for buffers, flat in before:
                    for buffer, old in zip(buffers, flat.split([*map(len, buffers)]), strict=True):
                        buffer.copy_(old)
        self.steps += 1
        rate = self.config.peak_rate(self.group.size) * schedule(progress, self.config.warmup)
        rate *= RATE if self.anchor else 1
        if self.updating:
            for optimizer in self.optimizers:
                set_rate(optimizer, rate)
                optimizer.step()
            average, current = self.averaged
            current = self.anchor.blend(current) if self.anchor else current
            update_average(average, current, self.config.average * self.steps)
        else:
            self.skipped[report["skipped"].partition(":")[0]] += 1
        self.updating = False
        return report | {"learning_rate": rate}

    def _find_gradients(self, batches: list[Batch]) -> dict[str, Any]:
        """Leave the mean gradient of all processes' batches on the weights."""
        for weight in self.weights:
            weight.grad = None
        own = [self._backward(batch, 1 / len(batches)) for batch in batches]
        passes = [terms for part in self.group.gather(own) for terms in part]
        if not all(passes):
            return {"loss": None, "skipped": OUT_OF_MEMORY}
        names = dict.fromkeys(name for terms in passes for name in terms)
        report = {name: sum(t.get(name, 0) for t in passes) / len(passes) for name in names}

        if self.group.size > 1:
            for weight in self.weights:
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            gradients = [weight.grad for weight in self.weights if weight.grad is not None]
            self.group.average(gradients + self.statistics)
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        self.scaler.update()
        norm = torch.nn.utils.clip_grad_norm_(self.weights, MAX_GRADIENT_NORM).item()
        bad = [name for name, value in report.items() if not np.isfinite(value)]
        if bad or not np.isfinite(norm):
            return {"loss": None, "skipped": f"not finite: {', '.join(bad) or 'the gradient'}"}
        return {"loss": sum(report.values()), **report, "gradient_norm": norm}

    def _backward(self, batch: Batch, share: float) -> dict[str, float]:
        """Add a share of one batch's gradient. Returns its loss terms, or none if it is too big."""
        try:
            with self.half_weights.in_use():
                with self.backend.active():
                    batch = self.anchor.answer(batch) if self.anchor else batch
                    terms = loss_terms(self.model, self.loss, batch)
                values = torch.stack(list(terms.values()))
                self.scaler.scale(share * values.sum()).backward()
            report = dict(zip(terms, values.tolist(), strict=True))  # One copy from the device.
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            report = {}
        if self.synchronizer:
            self.synchronizer.finish_pass()
        return report
