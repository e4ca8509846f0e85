"""The image branch: an encoder, by default ResNet34, and a decoder that is read at the pairs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lidarkd_edu.batch import Batch, Photo
from lidarkd_edu.branches.encoders import (
    IMAGENET,
    Geometry,
    MakeEncoder,
    feature_maps,
    timm_encoder,
)
from lidarkd_edu.config import ImageConfig
from lidarkd_edu.serialization import count_by_scan

REMEMBERED_PHOTOS = 48
"""A frozen encoder keeps its features for this many images: 14 MB each for ResNet34 and KITTI."""


class ImageBranch(nn.Module):
    """Gives F_r. ResNet34's four scales have strides 2, 4, 8 and 16, times its stem's stride."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, config: ImageConfig, scales: int, encoder: MakeEncoder | None = None
    ) -> None:
        super().__init__()
        self.frozen, width = config.frozen, config.decoder_width
        self.encoder = encoder() if encoder else timm_encoder(config)
        self.geometry = Geometry.of(self.encoder)
        self.encoder.train()
        if config.frozen:
            self.encoder.requires_grad_(False)
        # An encoder expects the colours that it was trained on.
        colours = IMAGENET | getattr(self.encoder, "pretrained_cfg", {})
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(colours[name])[:, None, None], False)
        self.lateral = nn.ModuleList(nn.Linear(C, width) for C in self.geometry.widths)
        self.decode = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width))
            for _ in self.lateral
        )
        self.out_widths = (width,) * scales
        self.remembered: dict[str, list[Tensor]] = {}

    def forward(self, pairs: Batch) -> list[Tensor]:
        """Return F_r (M, C) at each scale, finest first, for M points that all have a pixel."""
        counts = count_by_scan(pairs.scan, pairs.n_scans)
        seen = [
            (photo, pixels)
            for photo, pixels in zip(pairs.photos, pairs.pixels.split(counts), strict=True)
            if photo is not None and len(pixels)
        ]
        encoded = self.encode([photo for photo, _ in seen])
        x = self.mean.new_zeros(())
        scales: list[Tensor] = []
        # Only paired pixels are ever supervised or fused, so only they are decoded, coarse to fine.
        for stage in reversed(range(len(self.lateral))):
            lateral = [
                read_pixels(
                    self.lateral[stage](maps[stage]),
                    self.geometry.cells(pixels, photo.rgb.shape[1:], stage),
                )
                for maps, (photo, pixels) in zip(encoded, seen, strict=True)
            ]
            x = x + torch.cat(lateral)
            x = x + self.decode[stage](x)
            scales.insert(0, x)
        # An encoder with fewer maps than scales lends its coarsest to the rest.
        return [scales[min(s, len(scales) - 1)] for s in range(len(self.out_widths))]

    def encode(self, photos: list[Photo]) -> list[list[Tensor]]:
        """Return, for each photo, the encoder's feature maps (H, W, C)."""
        if not self.frozen:
            return self._run_encoder(photos)
        self.encoder.eval()  # Frozen includes the statistics of its norms.
        encoded = []
        for photo in photos:
            maps = self.remembered.get(photo.name or "") or self._run_encoder([photo])[0]
            if photo.name and len(self.remembered) < REMEMBERED_PHOTOS:
                self.remembered[photo.name] = maps
            encoded.append(maps)
        return encoded

    def _run_encoder(self, photos: list[Photo]) -> list[list[Tensor]]:
        images = self.geometry.fit([(photo.rgb - self.mean) / self.std for photo in photos])
        stages = feature_maps(self.encoder, images)
        return [list(maps) for maps in zip(*stages, strict=True)]


def read_pixels(feature_map: Tensor, pixels: Tensor) -> Tensor:
    """Interpolate a map (H, W, C) at fractional (row, column) places (M, 2). Returns (M, C)."""
    H, W, _ = feature_map.shape
    row, column = (pixels + 0.5).T
    grid = torch.stack([column * (2 / W), row * (2 / H)], dim=1) - 1  # The edges are at ±1.
    image = feature_map.permute(2, 0, 1)[None].float()
    values = F.grid_sample(image, grid[None, None], padding_mode="border", align_corners=False)
    return values.flatten(0, 2).T
