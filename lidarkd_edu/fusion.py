"""The fusion module of Fig. 4. The image stream r uses it just as the sequence stream s does."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lidarkd_edu.serialization import Patches, patch_attention
from lidarkd_edu.sparse.norm import BatchNorm, LayerNorm

MakeFusion = Callable[[int, int], nn.Module]
"""Builds a module like `Fusion` from (width, heads)."""


def mlp(in_width: int, hidden_width: int, out_width: int) -> nn.Sequential:
    """Two linear layers with a ReLU between them."""
    return nn.Sequential(
        nn.Linear(in_width, hidden_width), nn.ReLU(), nn.Linear(hidden_width, out_width)
    )


def project(x: Tensor, *layers: nn.Linear) -> tuple[Tensor, ...]:
    """Apply each of these layers of one size to x (..., C), in a single matrix product."""
    W, b = torch.cat([each.weight for each in layers]), torch.cat([each.bias for each in layers])
    return F.linear(x, W, b).chunk(len(layers), dim=-1)


class Attention(nn.Module):
    """LayerNorm(Attn(Q, K, V)), with Q from one stream and K and V from another, or the same."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        # With one head this is the paper's equation, which has no projection after the attention.
        self.heads = heads
        self.W_Q, self.W_K, self.W_V = (nn.Linear(width, width) for _ in range(3))
        self.norm = LayerNorm(width)

    def forward(self, query: Tensor, context: Tensor, mask: Tensor | None) -> Tensor:
        """`query`, `context` and the result are (patches, points, channels)."""
        if query is context:
            Q, K, V = project(query, self.W_Q, self.W_K, self.W_V)
        else:
            Q, (K, V) = self.W_Q(query), project(context, self.W_K, self.W_V)
        return self.norm(patch_attention(Q, K, V, self.heads, mask))


class Fusion(nn.Module):
    """Enrich each of two streams with the other.

    The paper attends over all points, which is 10^10 pairs for one scan. We attend inside patches
    along a curve. With a single patch the two are the same.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.self_s, self.self_v = Attention(width, heads), Attention(width, heads)
        self.cross_s, self.cross_v = Attention(width, heads), Attention(width, heads)
        self.out_s = nn.Sequential(mlp(width, width, width), BatchNorm(width))
        self.out_v = nn.Sequential(mlp(width, width, width), BatchNorm(width))

    def forward(self, F_s: Tensor, F_v: Tensor, patches: Patches) -> tuple[Tensor, Tensor]:
        """Return F_{v-s} and F_{s-v}. All four are (points, channels)."""
        F_s, F_v, mask = patches.split(F_s), patches.split(F_v), patches.mask
        F_s2 = self.self_s(query=F_s, context=F_s, mask=mask) + F_s
        F_v2 = self.self_v(query=F_v, context=F_v, mask=mask) + F_v
        F_s3 = self.cross_s(query=F_s2, context=F_v2, mask=mask) + F_s2
        F_v3 = self.cross_v(query=F_v2, context=F_s2, mask=mask) + F_v2
        return self.out_s(patches.merge(F_s3)), self.out_v(patches.merge(F_v3))
