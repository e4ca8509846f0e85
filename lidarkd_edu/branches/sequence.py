"""The sequence branch (Fig. 3): Point Transformer V3 (Wu et al., 2024), with any pooling."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from lidarkd_edu.batch import Batch
from lidarkd_edu.branches.chunks import sparingly
from lidarkd_edu.config import SequenceConfig
from lidarkd_edu.curves import Curve
from lidarkd_edu.pooling import Pool
from lidarkd_edu.serialization import (
    DEPTH,
    Patches,
    Tokens,
    patch_attention,
    quantise,
    tokenize,
)
from lidarkd_edu.sparse.conv import SubmanifoldConv
from lidarkd_edu.sparse.norm import LayerNorm, gelu, norm_and_gelu
from lidarkd_edu.sparse.segments import segment_mean, segment_sum
from lidarkd_edu.sparse.voxels import Voxels


class Layout:
    """How one stage's tokens are arranged. Its encoder and decoder blocks all share this."""

    def __init__(self, tokens: Tokens, stage: int, patch_size: int, shuffle: bool) -> None:
        self.tokens, self.patch_size = tokens, patch_size
        shape, V = (2 ** (DEPTH - stage),) * 3, tokens.occupied(stage)
        self.voxels, self.voxel = Voxels.occupied_by(tokens.q >> stage, tokens.scan, shape, n=V)
        self.size = segment_sum(tokens.p.new_ones(len(self.voxel)), self.voxel, V)
        # Shuffled in training, as in PTv3, so that no block comes to rely on one curve.
        self.curves = (torch.randperm if shuffle else torch.arange)(len(tokens.codes)).tolist()
        self._patches: dict[int, Patches] = {}

    def patches(self, block: int) -> Patches:
        """Successive blocks follow different curves, so no patch border stays in one place."""
        curve = self.curves[block % len(self.curves)]
        if curve not in self._patches:
            self._patches[curve] = self.tokens.patches(curve, self.patch_size)
        return self._patches[curve]

    def convolve(self, conv: nn.Module, x: Tensor) -> Tensor:
        """Apply a sparse convolution to x (N, C). Tokens smaller than a voxel share one."""
        if len(self.voxels) == len(x):  # Each has its own, so they only change places.
            on_grid = segment_sum(x, self.voxel, len(x))
        else:
            on_grid = segment_mean(x, self.voxel, len(self.voxels), self.size)
        return conv(on_grid, self.voxels).index_select(0, self.voxel)


class Block(nn.Module):
    """A positional convolution, attention inside patches, and an MLP."""

    def __init__(self, width: int, heads: int, drop_path: float) -> None:
        super().__init__()
        self.heads, self.drop_path = heads, drop_path
        self.conv = SubmanifoldConv(width, width, bias=True)
        self.position = nn.Sequential(nn.Linear(width, width), LayerNorm(width))
        self.qkv = nn.Sequential(LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            LayerNorm(width), nn.Linear(width, 4 * width), gelu(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, layout: Layout, patches: Patches) -> Tensor:
        """(N, C) -> (N, C)."""
        x = x + self.position(layout.convolve(self.conv, x))
        Q, K, V = self.qkv(patches.split(x)).chunk(3, dim=2)
        attended = patches.merge(patch_attention(Q, K, V, self.heads, patches.mask))
        x = self._add(x, self.out(attended))
        return self._add(x, sparingly(self.mlp, x))  # Its middle is four times as wide as x.

    def _add(self, x: Tensor, change: Tensor) -> Tensor:
        """x + change, except for the tokens that skip the layer."""
        if not (self.training and self.drop_path):
            return x + change
        share = 1 - self.drop_path
        return x.addcmul(change, x.new_empty(len(x), 1).bernoulli_(share), value=1 / share)


class Stage(nn.ModuleList):
    """The blocks of one resolution."""

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        """(N, C) -> (N, C)."""
        for j, block in enumerate(self):
            x = block(x, layout, layout.patches(j))
        return x


class Unpool(nn.Module):
    """Copy each cell's features back to its tokens, and add the encoder's."""

    def __init__(self, in_width: int, skip_width: int, out_width: int) -> None:
        super().__init__()
        self.coarse = nn.Sequential(nn.Linear(in_width, out_width), norm_and_gelu(out_width))
        self.skip = nn.Sequential(nn.Linear(skip_width, out_width), norm_and_gelu(out_width))

    def forward(self, x: Tensor, skip: Tensor, cell: Tensor) -> Tensor:
        """x (M, C_in), skip (N, C_skip) and each token's cell (N,) -> (N, C_out)."""
        return self.coarse(x).index_select(0, cell) + self.skip(skip)


def _stages(
    widths: Sequence[int], depths: Sequence[int], config: SequenceConfig, decoder: bool
) -> nn.ModuleList:
    """One stage for each width. DropPath rises with depth, and falls again through the decoder."""
    rates = torch.linspace(0, config.drop_path, sum(depths), device="cpu").split(list(depths))
    return nn.ModuleList(
        Stage(
            Block(width, width // config.head_width, rate)
            for rate in sorted(stage_rates.tolist(), reverse=decoder)
        )
        for width, stage_rates in zip(widths, rates, strict=True)
    )


class SequenceBranch(nn.Module):
    """Gives F_s: a U-Net of patch attention over serialized points."""

    def __init__(
        self, config: SequenceConfig, pool: Pool, curves: Sequence[Curve], scales: int = 1
    ) -> None:
        super().__init__()
        self.config, self.curves = config, curves
        widths, decoder_widths = config.widths, config.decoder_widths
        self.stem = SubmanifoldConv(4, widths[0], (config.stem_kernel,) * 3)
        self.stem_activation = norm_and_gelu(widths[0])
        self.pools = nn.ModuleList(pool(a, b, s) for s, (a, b) in enumerate(pairwise(widths), 1))
        self.encoder = _stages(widths, config.depths, config, decoder=False)
        self.unpools = nn.ModuleList(
            Unpool(coarse, widths[s], fine)
            for s, (fine, coarse) in enumerate(pairwise([*decoder_widths, widths[-1]]))
        )
        self.decoder = _stages(decoder_widths, config.decoder_depths, config, decoder=True)
        self.out_widths = decoder_widths[:scales]

    def forward(self, batch: Batch) -> list[Tensor]:
        """Return F_s (N, C) for each of the batch's points, at each scale, finest first."""
        p, size = batch.points[:, :3], self.config.patch_size
        q = quantise(p, batch.scan, batch.n_scans, self.config.grid_size)
        tokens, kept, token = tokenize(p, q, batch.scan, self.curves, self.training, batch.n_scans)
        layout = Layout(tokens, 0, size, shuffle=self.training)
        x = self.stem_activation(layout.convolve(self.stem, batch.points[kept]))
        x = self.encoder[0](x, layout)

        skips, scales = [], []
        for s, pool in enumerate(self.pools, start=1):
            pooled, tokens, cell = pool(x, tokens)
            skips.append((x, layout, cell, token))
            layout, token = Layout(tokens, s, size, shuffle=self.training), cell[token]
            x = self.encoder[s](pooled, layout)
        for s in reversed(range(len(self.decoder))):
            skip, layout, cell, token = skips.pop()
            x = self.decoder[s](self.unpools[s](x, skip, cell), layout)
            if s < len(self.out_widths):
                scales.append(x.index_select(0, token))
        return scales[::-1]
