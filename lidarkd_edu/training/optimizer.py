"""How the weights move: the optimisers, the learning rate's schedule, and weight averaging."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import cos, pi
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.optim import AdamW, Optimizer
from torch.optim.swa_utils import get_ema_multi_avg_fn

from lidarkd_edu.config import TrainConfig


def schedule(progress: float, warmup: float) -> float:
    """The share of the peak learning rate at `progress` in [0, 1]: a ramp, then half a cosine."""
    if progress < warmup:
        return 0.1 + 0.9 * progress / warmup
    return 0.5 + 0.5 * cos(pi * (progress - warmup) / max(1 - warmup, 1e-9))


def orthogonalise(G: Tensor) -> Tensor:
    """Bring the singular values of each matrix of G (b, m, n) near 1, by Newton-Schulz steps."""
    if G.shape[1] > G.shape[2]:
        return orthogonalise(G.mT).mT
    X = G / (G.norm(dim=(1, 2), keepdim=True) + 1e-12)
    # Each step is X ← B X, with B a polynomial of A = X Xᵀ. These are small where X is long, so
    # the steps are taken on A alone, and their product Q meets X once.
    A, Q = X @ X.mT, None
    for steps_left in reversed(range(5)):
        B = torch.baddbmm(A, A, A, beta=-4.7750, alpha=2.0315)
        B.diagonal(dim1=1, dim2=2).add_(3.4445)
        Q, A = B if Q is None else B @ Q, B @ A @ B if steps_left else A
    return Q @ X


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
            # Matrices with the same short side are orthogonalised together, which spares many
            # small products. The rows of zeros that even out their long sides change nothing.
            by_width = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    G = self._direction(weight, group["momentum"]).flatten(0, -2)
                    by_width[min(G.shape)].append((weight, G))
            for pairs in by_width.values():
                stack = pad_sequence(
                    [G if _is_tall(G) else G.T for _, G in pairs], batch_first=True
                )
                for (weight, G), padded in zip(pairs, orthogonalise(stack), strict=True):
                    update = padded[: len(G)] if _is_tall(G) else padded[: G.shape[1]].T
                    size = 0.2 * max(G.shape) ** 0.5  # As large as a typical step of AdamW.
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.add_(update.reshape(weight.shape), alpha=-group["lr"] * size)

    def _direction(self, weight: Any, momentum: float) -> Tensor:
        """Nesterov's momentum: update the velocity, and look one step further along it."""
        if not self.state[weight]:
            self.state[weight]["velocity"] = torch.zeros_like(weight)
        velocity = self.state[weight]["velocity"].lerp_(weight.grad, 1 - momentum)
        return weight.grad.lerp(velocity, momentum)


def _is_tall(G: Tensor) -> bool:
    return G.shape[0] >= G.shape[1]


def new_optimizers(
    model: nn.Module,
    student_trunk: nn.Module,
    config: TrainConfig,
    shares: Mapping[Tensor, float] | None = None,
) -> list[Optimizer]:
    """AdamW, except that with Muon chosen the matrices of the student's trunk use that.

    The weights in `shares` are grouped by their share of the learning rate, for `set_rate`.
    """
    matrices = {p for p in student_trunk.parameters() if config.optimizer == "muon" and p.dim() > 1}
    weights = [p for p in model.parameters() if p.requires_grad]
    rest = {p: (shares or {}).get(p, 1.0) for p in weights if p not in matrices}
    groups: list[dict[str, Any]] = []
    for share in dict.fromkeys(rest.values()):
        own = [p for p in rest if rest[p] == share]
        groups += [
            {"params": [p for p in own if p.dim() > 1], "share": share},
            {"params": [p for p in own if p.dim() <= 1], "share": share, "weight_decay": 0.0},
        ]
    rate, decay = config.learning_rate, config.weight_decay
    optimizers: list[Optimizer] = [AdamW(groups, rate, weight_decay=decay, fused=True)]
    if matrices:
        optimizers.append(Muon([p for p in weights if p in matrices], rate, decay))
    return optimizers


def set_rate(optimizer: Optimizer, rate: float) -> None:
    """Give each group of weights its share of the learning rate."""
    for group in optimizer.param_groups:
        group["lr"] = rate * group.get("share", 1.0)


def float_state(network: nn.Module) -> list[Tensor]:
    """The live weights and running statistics of `network`, without its counters."""
    return [value for value in network.state_dict().values() if value.is_floating_point()]


def update_average(average: list[Tensor], current: list[Tensor], window: float) -> None:
    """Move `average` towards `current`, so that it spans about the last `window` steps."""
    get_ema_multi_avg_fn(1 - 1 / max(window, 1))(average, current, None)
