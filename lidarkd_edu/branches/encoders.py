"""Image encoders: the paper's ResNet34, any other model of timm, or a module of your own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from torch import Tensor, nn

from lidarkd_edu.config import RESNET, ImageConfig
from lidarkd_edu.support.errors import LidarKDError

MakeEncoder = Callable[[], nn.Module]
"""Builds a module that turns images (B, 3, H, W) into a list of maps (B, C, h, w), finest first."""

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
RESNET_REVISION = "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf"
"""Checkpoints leave out a frozen encoder, so its weights must never change under a run."""
STAGES = 4
"""At most so many of an encoder's last maps are decoded."""


def timm_encoder(config: ImageConfig) -> nn.Module:
    """Build the model that `config.encoder` names, without its classifier."""
    import timm  # This takes seconds, which a run with no camera should not wait for.

    name = config.encoder.removeprefix("timm/")
    known = name in timm.list_pretrained(name) if "." in name else timm.is_model(name)
    if not (known or ":" in name):  # A colon names a source, as in "hf-hub:owner/model".
        raise LidarKDError(
            f"image.encoder is '{name}', which is no model of timm. "
            "Choose one from timm.list_models(pretrained=True)."
        )
    options: dict[str, Any] = {"features_only": True, "pretrained": config.pretrained}
    if config.weights and config.pretrained:
        options["pretrained_cfg_overlay"] = {"file": config.weights}
    elif name == RESNET:
        options["pretrained_cfg_overlay"] = {"hf_hub_id": f"timm/{RESNET}@{RESNET_REVISION}"}
    if name == RESNET and not config.pretrained:
        options |= {"layers": config.depths, "channels": config.widths}
    if timm.models.is_model_in_modules(name, ["vision_transformer", "deit", "eva"]):
        options["dynamic_img_size"] = True  # They can stretch their positions to a wide picture.
    try:
        encoder: Any = timm.create_model(name, **options)
    except (OSError, RuntimeError, SafetensorError) as error:
        if config.weights:
            raise LidarKDError(
                f"{config.weights} is missing, cut short, or not the weights of {name}. "
                "Delete it and run `lidarkd download` again."
            ) from error
        raise LidarKDError(
            f"The image encoder timm/{name} could not be built with weights from huggingface.co "
            f"({type(error).__name__}: {str(error).partition(chr(10))[0][:150]}). Connect once, "
            "choose another image.encoder, or train with --teachers sequence."
        ) from error
    if name == RESNET:
        encoder.conv1.stride = (config.stem_stride,) * 2
    return encoder


@dataclass(frozen=True)
class Geometry:
    """How an encoder's maps lie over the image. It is measured, so an encoder need not state it."""

    widths: list[int]
    strides: list[int]
    """For each map: its channels, and the pixels of the encoder's input in one of its cells."""
    patch: int | None
    """The side of the patches that it cuts, as a ViT does. None if it slides a padded kernel."""
    fixed_size: tuple[int, int] | None
    """The only size of image that it takes, if there is one."""

    @classmethod
    @torch.no_grad()
    def of(cls, encoder: nn.Module) -> Self:
        """Try a blank image. The encoder is left in evaluation mode."""
        notes = getattr(encoder, "pretrained_cfg", {})
        H, W = notes.get("input_size", (3, 224, 224))[1:]
        stretches = any(getattr(m, "dynamic_img_size", False) for m in encoder.modules())
        fixed_size = (H, W) if notes.get("fixed_input_size") and not stretches else None
        maps = feature_maps(encoder.eval(), torch.zeros(1, 3, H, W))
        # A first kernel that is as wide as its stride cuts the image into patches.
        first = next((m for m in encoder.modules() if isinstance(m, nn.Conv2d)), None)
        patch = first.stride[0] if first and first.kernel_size == first.stride else None
        widths, strides = [m.shape[3] for m in maps], [round(H / m.shape[1]) for m in maps]
        if strides != sorted(strides):
            raise LidarKDError(
                f"The image encoder's maps have strides {strides}. Put the finest first."
            )
        return cls(widths, strides, patch, fixed_size)

    def fit(self, images: list[Tensor]) -> Tensor:
        """Bring images (3, H, W) to one size that the encoder takes. Returns (B, 3, H', W')."""
        if self.fixed_size:
            resized = [F.interpolate(im[None], self.fixed_size, mode="area") for im in images]
            return torch.cat(resized)
        whole = max(self.strides) if self.patch else 1  # A part of a patch would be dropped.
        H, W = (-(-max(im.shape[axis] for im in images) // whole) * whole for axis in (1, 2))
        return torch.stack([F.pad(im, (0, W - im.shape[2], 0, H - im.shape[1])) for im in images])

    def cells(self, pixels: Tensor, size: torch.Size, stage: int) -> Tensor:
        """Where the pixels (M, 2) of an image of `size` lie on one map, in fractional cells."""
        if self.fixed_size:
            zoom = pixels.new_tensor(self.fixed_size) / pixels.new_tensor(size)
            pixels = (pixels + 0.5) * zoom - 0.5
        # A patch's features belong to its middle, and a padded kernel's to its cell's first pixel.
        middle = (self.strides[stage] - 1) / 2 if self.patch else 0
        return (pixels - middle) / self.strides[stage]


def feature_maps(encoder: nn.Module, images: Tensor) -> list[Tensor]:
    """Images (B, 3, H, W) -> the encoder's last maps, each (B, h, w, C)."""
    maps = encoder(images.contiguous(memory_format=torch.channels_last))
    maps = maps.values() if isinstance(maps, dict) else maps  # As torchvision's extractors give.
    maps = [maps] if isinstance(maps, Tensor) else list(maps)[-STAGES:]
    if not maps or any(m.dim() != 4 for m in maps):
        raise LidarKDError(
            f"The image encoder gives tensors of shapes {[tuple(m.shape) for m in maps]}. "
            "Make it return a list of feature maps (B, C, h, w), finest first."
        )
    channels_last = getattr(encoder, "output_fmt", None) == "NHWC"  # As timm's Swin has them.
    return maps if channels_last else [m.permute(0, 2, 3, 1) for m in maps]
