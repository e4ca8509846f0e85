"""One loss for several heads at once: a GPU does a small head's sums faster than it starts them."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

MOST_ROWS = 2**17
"""A head with more keeps a GPU busy by itself, and filling others up to it would waste memory."""


def for_each_head(
    loss: Callable[[Tensor, Tensor], Tensor], logits: list[Tensor], labels: list[Tensor]
) -> list[Tensor]:
    """Return the loss of each head's logits (N, K) and labels (N,), whose N differ."""
    small = [h for h, x in enumerate(logits) if len(x) <= MOST_ROWS and not x.is_cpu]
    together = {}
    if len(small) > 1:
        # Shorter heads are filled up with unlabeled points, which change no loss.
        N = max(len(labels[h]) for h in small)
        P = torch.stack([F.pad(logits[h], (0, 0, 0, N - len(logits[h]))) for h in small])
        G = torch.stack([F.pad(labels[h], (0, N - len(labels[h])), value=-1) for h in small])
        together = dict(zip(small, torch.vmap(loss)(P, G), strict=True))
    heads = enumerate(zip(logits, labels, strict=True))
    return [together[h] if h in together else loss(*head) for h, head in heads]
