"""How the weights move: the optimisers, the learning rate's schedule, and weight averaging."""

from collections.abc import Iterable
from math import cos, pi
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from lidarkd_edu.config import TrainConfig


def schedule(progress: float, warmup: float) -> float:
    """The share of the peak learning rate at `progress` in [0, 1]: a ramp, then half a cosine."""
    if progress < warmup:
        return 0.1 + 0.9 * progress / warmup
    return 0.5 + 0.5 * cos(pi * (progress - warmup) / max(1 - warmup, 1e-9))


def orthogonalise(G: Tensor) -> Tensor:
    """Bring all singular values of G (m, n) near 1, by five Newton-Schulz steps."""
    if len(G) > G.shape[1]:
        return orthogonalise(G.T).T
    X = G / (G.norm() + 1e-12)
    for _ in range(5):
        A = X @ X.T
        X = torch.addmm(X, torch.addmm(A, A, A, beta=-4.7750, alpha=2.0315), X, beta=3.4445)
    return X


class Muon(Optimizer):
    """Momentum whose update is orthogonalised, so that weak directions learn as fast as strong.

    From Jordan et al. (2024). Torch's own takes no sparse kernels (K, C_in, C_out), and works in
    bfloat16, which many laptop CPUs only emulate.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.9})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
                velocity = self.state[weight]["velocity"].lerp_(weight.grad, 1 - group["momentum"])
                update = orthogonalise(weight.grad.lerp(velocity, group["momentum"]).flatten(0, -2))
                size = 0.2 * max(update.shape) ** 0.5  # As large as a typical step of AdamW.
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update.view_as(weight), alpha=-group["lr"] * size)


def new_optimizers(
    model: nn.Module, student_trunk: nn.Module, config: TrainConfig
) -> list[Optimizer]:
    """AdamW, except that with Muon chosen the matrices of the student's trunk use that."""
    matrices = {p for p in student_trunk.parameters() if config.optimizer == "muon" and p.dim() > 1}
    weights = [p for p in model.parameters() if p.requires_grad]
    rest = [p for p in weights if p not in matrices]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in rest if p.dim() > 1]},
        {"params": [p for p in rest if p.dim() <= 1], "weight_decay": 0.0},
    ]
    rate, decay = config.learning_rate, config.weight_decay
    optimizers: list[Optimizer] = [AdamW(groups, rate, weight_decay=decay, fused=True)]
    if matrices:
        optimizers.append(Muon([p for p in weights if p in matrices], rate, decay))
    return optimizers


@torch.no_grad()
def update_average(average: nn.Module, current: nn.Module, window: float) -> None:
    """Move `average` towards `current`, so that it spans about the last `window` steps."""
    pairs = zip(average.state_dict().values(), current.state_dict().values(), strict=True)
    for old, new in pairs:
        if old.is_floating_point():
            old.lerp_(new, 1 / max(window, 1))
