"""The image branch: a ResNet34 encoder, and a decoder that is read at the paired pixels."""

from typing import Any

import timm
import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from timm.models.resnet import BasicBlock, ResNet
from torch import Tensor, nn

from lidarkd_edu.batch import Batch, Photo
from lidarkd_edu.config import RESNET, ImageConfig
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.serialization import count_by_scan

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
REMEMBERED_PHOTOS = 48
"""A frozen encoder keeps its features for this many images, at 14 MB each for KITTI."""


def new_resnet(config: ImageConfig) -> Any:
    """ResNet34 with ImageNet's weights, or a random ResNet of any size, with no classifier."""
    if not config.pretrained:
        return ResNet(BasicBlock, config.depths, channels=config.widths, num_classes=0)
    source = {"file": config.weights} if config.weights else {}
    try:
        return timm.create_model(RESNET, True, pretrained_cfg_overlay=source, num_classes=0)
    except (OSError, RuntimeError, SafetensorError) as error:
        if config.weights:
            raise LidarKDError(
                f"{config.weights} is missing, cut short, or not the weights of {RESNET}. "
                "Delete it and run `lidarkd download` again."
            ) from error
        raise LidarKDError(
            f"The ImageNet weights timm/{RESNET} could not be fetched from huggingface.co "
            f"({type(error).__name__}). Connect once, or train with --teachers sequence."
        ) from error


class ImageBranch(nn.Module):
    """Gives F_r. Its four scales have strides 2, 4, 8 and 16, times the stem's stride."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: ImageConfig, scales: int) -> None:
        super().__init__()
        self.frozen, width = config.frozen, config.decoder_width
        self.encoder = new_resnet(config).requires_grad_(not config.frozen)
        self.encoder.conv1.stride = (config.stem_stride,) * 2
        self.strides = [config.stem_stride * 2**stage for stage in range(1, 5)]
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_MEAN)[:, None, None], False)
        self.register_buffer("std", 255 * torch.tensor(IMAGENET_STD)[:, None, None], False)
        stage_widths = [stage["num_chs"] for stage in self.encoder.feature_info[1:]]
        self.lateral = nn.ModuleList(nn.Linear(channels, width) for channels in stage_widths)
        self.decode = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width)) for _ in range(4)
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
        x, scales = self.mean.new_zeros(()), []
        # Only paired pixels are ever supervised or fused, so only they are decoded, coarse to fine.
        for stage in reversed(range(4)):
            lateral = [
                read_pixels(self.lateral[stage](maps[stage]), pixels / self.strides[stage])
                for maps, (_, pixels) in zip(encoded, seen, strict=True)
            ]
            x = x + torch.cat(lateral)
            x = x + self.decode[stage](x)
            scales.append(x)
        return scales[::-1][: len(self.out_widths)]

    def encode(self, photos: list[Photo]) -> list[list[Tensor]]:
        """Return, for each photo, the four stages' feature maps (H, W, C)."""
        if not self.frozen:
            return self._run_encoder(photos)
        self.encoder.eval()
        encoded = []
        for photo in photos:
            maps = self.remembered.get(photo.name or "") or self._run_encoder([photo])[0]
            if photo.name and len(self.remembered) < REMEMBERED_PHOTOS:
                self.remembered[photo.name] = maps
            encoded.append(maps)
        return encoded

    def _run_encoder(self, photos: list[Photo]) -> list[list[Tensor]]:
        H, W = (max(photo.rgb.shape[axis] for photo in photos) for axis in (1, 2))
        images = [(photo.rgb - self.mean) / self.std for photo in photos]
        x = torch.stack([F.pad(im, (0, W - im.shape[2], 0, H - im.shape[1])) for im in images])
        stages = self.encoder.forward_intermediates(
            x.contiguous(memory_format=torch.channels_last), indices=4, intermediates_only=True
        )
        return [[stage[i].permute(1, 2, 0) for stage in stages] for i in range(len(photos))]


def read_pixels(feature_map: Tensor, pixels: Tensor) -> Tensor:
    """Interpolate a map (H, W, C) at fractional (row, column) places (M, 2). Returns (M, C)."""
    H, W, _ = feature_map.shape
    grid = torch.stack([(pixels[:, 1] + 0.5) / W, (pixels[:, 0] + 0.5) / H], dim=1) * 2 - 1
    image = feature_map.permute(2, 0, 1)[None].float()
    return F.grid_sample(image, grid[None, None], padding_mode="border", align_corners=False)[
        0, :, 0
    ].T
