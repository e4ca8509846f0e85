import pytest
import torch
from torch.testing import assert_close

from lidarkd_edu.fusion import Fusion
from lidarkd_edu.serialization import cut_patches


def attend(module, queries, context, heads):
    """LayerNorm(Softmax(Q Kᵀ / √d_k) V), with Q = F W + B."""
    Q = queries @ module.W_Q.weight.T + module.W_Q.bias
    K = context @ module.W_K.weight.T + module.W_K.bias
    V = context @ module.W_V.weight.T + module.W_V.bias
    parts = zip(Q.chunk(heads, 1), K.chunk(heads, 1), V.chunk(heads, 1), strict=True)
    out = torch.cat([(q @ k.T / q.shape[1] ** 0.5).softmax(1) @ v for q, k, v in parts], 1)
    return normalise(out, module.norm, dim=1)


def normalise(x, norm, dim):
    variance = x.var(dim, keepdim=True, correction=0)
    return (x - x.mean(dim, keepdim=True)) / (variance + norm.eps).sqrt() * norm.weight + norm.bias


@pytest.mark.parametrize("heads", [1, 2])
def test_one_patch_gives_the_papers_equations(heads):
    fusion, F_s, F_v = Fusion(8, heads), torch.randn(20, 8), torch.randn(20, 8)
    for weight in fusion.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    F_s2 = attend(fusion.self_s, F_s, F_s, heads) + F_s
    F_v2 = attend(fusion.self_v, F_v, F_v, heads) + F_v
    F_s3 = attend(fusion.cross_s, F_s2, F_v2, heads) + F_s2
    F_v3 = attend(fusion.cross_v, F_v2, F_s2, heads) + F_v2
    F_vs = normalise(fusion.out_s[0](F_s3), fusion.out_s[1], dim=0)
    F_sv = normalise(fusion.out_v[0](F_v3), fusion.out_v[1], dim=0)
    one_patch = cut_patches(torch.randperm(20), [20], 1024)
    assert_close(fusion(F_s, F_v, one_patch), (F_vs, F_sv), atol=1e-4, rtol=1e-4)


def test_a_short_scan_ignores_its_empty_slots():
    fusion, F_s, F_v = Fusion(8, 2).eval(), torch.randn(23, 8), torch.randn(23, 8)
    together = fusion(F_s, F_v, cut_patches(torch.arange(23), [3, 20], 8))
    alone = fusion(F_s[:3], F_v[:3], cut_patches(torch.arange(3), [3], 8))
    assert_close([out[:3] for out in together], list(alone))
