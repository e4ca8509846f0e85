"""One step of training."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.batch import Batch
from lidarkd_edu.config import LossConfig
from lidarkd_edu.losses import Distill, TotalLoss, forward_kl, reverse_kl
from lidarkd_edu.model import LidarKD
from lidarkd_edu.training.optimizer import new_optimizers, schedule, update_average

MAX_GRADIENT_NORM = 10.0


def new_loss(
    config: LossConfig, frequency: np.ndarray, device: torch.device, distill: Distill | None = None
) -> TotalLoss:
    """Build L_total for classes that have the shares `frequency` (K,) of the points."""
    # The floor keeps a class of a few points from outweighing all the others.
    weights = torch.tensor(frequency.clip(min=1e-3) ** -config.class_weight_power)
    distill = distill or (forward_kl if config.kl == "forward" else reverse_kl)
    weights = weights.to(device, torch.float32)
    return TotalLoss(config.alpha, config.temperature, config.lovasz, weights, distill)


def loss_terms(model: LidarKD, loss: TotalLoss, batch: Batch) -> dict[str, Tensor]:
    """Return the terms of L_total by name, each averaged over the scales."""
    scales = [loss(student, teachers) for student, teachers in model(batch)]
    return {name: torch.stack([terms[name] for terms in scales]).mean() for name in scales[0]}


class Trainer:
    """Holds the model, its optimisers, and the moving average of its student."""

    def __init__(self, model: LidarKD, loss: TotalLoss) -> None:
        self.model, self.loss, self.config = model.train(), loss, model.config.train
        self.optimizers = new_optimizers(model, model.student.unet, self.config)
        self.average = deepcopy(model.student).eval()
        self.steps = 0

    def step(self, batch: Batch, progress: float) -> dict[str, float]:
        """Learn from one batch, `progress` of the way through the run. Returns the loss terms."""
        terms = loss_terms(self.model, self.loss, batch)
        values = torch.stack(list(terms.values()))
        self.model.zero_grad()
        values.sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(
            self.model.parameters(), MAX_GRADIENT_NORM, foreach=True
        )
        # One copy from the device for all that the step reports.
        *numbers, gradient_norm = torch.cat([values.detach(), norm[None]]).tolist()
        rate = self.config.learning_rate * schedule(progress, self.config.warmup)
        report = {"loss": sum(numbers), **dict(zip(terms, numbers, strict=True))}
        report |= {"gradient_norm": gradient_norm, "learning_rate": rate}
        if not np.isfinite(list(report.values())).all():
            raise FloatingPointError(", ".join(k for k, v in report.items() if not np.isfinite(v)))

        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()
        self.steps += 1
        update_average(self.average, self.model.student, self.config.average * self.steps)
        return report

    def save_student(self, path: Path) -> None:
        """Write the averaged student, with no teacher."""
        self.average.save(path, {"steps": str(self.steps)})
