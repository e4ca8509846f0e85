"""Fitting a linear head to a few labels, with the help of many points that have none."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from torch import Tensor

STIFF, SUPPLE = 0.3, 0.03
"""L2 penalties: for 170 clicks or fewer, and for thousands of examples."""
TEMPERATURE = 0.5
"""Such penalties leave a head too unsure of itself, so its logits are sharpened."""
NEIGHBOURS, REACH = 10, 0.9
"""In propagation: how many points each one hears, and how much of its belief comes from them."""
RECRUITS = 300
"""At most so many points of each class join the examples after propagation."""


@dataclass(frozen=True)
class LinearHead:
    """log P = log softmax(x W + b), with W (C, K) and b (K,)."""

    W: Tensor
    b: Tensor

    def __call__(self, X: Tensor) -> Tensor:
        return (X @ self.W + self.b).log_softmax(1)

    def calibrated(self, pool: Tensor) -> "LinearHead":
        """Sharpen this head, and let it expect the classes' shares among the points (P, C)."""
        sharp = LinearHead(self.W / TEMPERATURE, self.b / TEMPERATURE)
        return LinearHead(sharp.W, sharp.b + log_prior(sharp(pool)))


def fit_head(X: Tensor, y: Tensor, pool: Tensor, n_classes: int, clicks: int) -> LinearHead:
    """Learn from features X (M, C) with class indices y (M,), and a `pool` (P, C) with none.

    `clicks` is how many labels were given, since those around one click say nearly the same.
    """
    penalty = float(np.clip(STIFF * 170 / clicks, SUPPLE, STIFF))
    first = logistic_regression(X, y, n_classes, penalty)
    # Ten clicks show a class in a few of its looks. Chains of similar points lead to the others.
    sureness, guess = propagate(first.calibrated(pool)(pool).exp(), pool).max(1)
    shuffled = torch.randperm(len(pool), generator=torch.Generator().manual_seed(0))
    shuffled = shuffled[sureness[shuffled] > 0.4]
    recruits = torch.cat([shuffled[guess[shuffled] == c][:RECRUITS] for c in range(n_classes)])
    X, y = torch.cat([X, pool[recruits]]), torch.cat([y, guess[recruits]])
    second = logistic_regression(X, y, n_classes, SUPPLE)
    # The first head has a say too: it knows the rare classes, which propagation drowns.
    return LinearHead(second.W.lerp(first.W, 0.3), second.b.lerp(first.b, 0.3)).calibrated(pool)


def logistic_regression(
    X: Tensor,
    y: Tensor,
    n_classes: int,
    penalty: float,
    known: tuple[Tensor, Tensor] | None = None,
) -> LinearHead:
    """Minimise the cross-entropy, with class weights of count^(-1/2), plus `penalty` · |W|².

    `known` are logits (M, K) to add to, and the classes (K,) whose logits must stay as they are.
    """
    counts = torch.bincount(y, minlength=n_classes)
    given, fixed = known or (X.new_zeros(()), counts < 0)
    weights, never = counts.clamp(min=1) ** -0.5, -30.0 * (counts == 0)
    W, b = X.new_zeros(X.shape[1], n_classes).requires_grad_(), X.new_zeros(n_classes)
    optimizer = torch.optim.LBFGS([W, b.requires_grad_()], 1, 30, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = given + (X @ W + b + never) * ~fixed
        value = F.cross_entropy(logits, y, weights) + penalty * W.square().sum()
        value.backward()
        return value.detach()

    optimizer.step(loss)
    return LinearHead(W.detach(), b.detach() + never * ~fixed)


def log_prior(log_P: Tensor) -> Tensor:
    """What to add (K,) to the answers log P (N, K) of a model that saw every class equally often.

    Equal clicks hide that road is common and bicycles are rare, but the model's own answers show
    it. The power of 0.8 keeps a rare class from being argued away altogether.
    """
    prior = log_P.new_zeros(log_P.shape[1])
    for _ in range(4):
        prior = 0.8 * (log_P + prior).softmax(1).mean(0).add(1e-5).log()
    return prior


def propagate(P: Tensor, X: Tensor) -> Tensor:
    """Let beliefs P (N, K) flow between the points whose features X (N, C) are most alike.

    This is label spreading: Q ← REACH · S Q + (1 - REACH) · P, on a graph S of nearest neighbours.
    """
    N, k = len(X), min(NEIGHBOURS + 1, len(X))
    # The leading components find the same neighbours, in a fraction of the time.
    some = X[:: max(N // 4000, 1)]
    Z = F.normalize(X @ torch.linalg.eigh(some.T @ some).eigenvectors[:, -192:])
    nearest = torch.cat([(rows @ Z.T).topk(k).indices for rows in Z.split(1024)]).numpy()
    A = coo_array((np.ones(N * k, "f4"), (np.arange(N).repeat(k), nearest.ravel())), (N, N))
    A = (A + A.T).tocsr()
    scale, Q = A.sum(1)[:, None] ** -0.5, P.numpy()
    for _ in range(12):
        Q = REACH * scale * (A @ (scale * Q)) + (1 - REACH) * P.numpy()
    return F.normalize(torch.from_numpy(Q), p=1)
