"""LiDAR semantic segmentation with knowledge distillation, to learn and to run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lidarkd_edu.config import Config, load_config
    from lidarkd_edu.errors import LidarKDError
    from lidarkd_edu.segmenter import Segmenter
    from lidarkd_edu.training.loop import train

__all__ = ["Config", "LidarKDError", "Segmenter", "load_config", "train"]

_HOMES = {
    "Config": "config",
    "LidarKDError": "errors",
    "Segmenter": "segmenter",
    "load_config": "config",
    "train": "training.loop",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `lidarkd --help` does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
