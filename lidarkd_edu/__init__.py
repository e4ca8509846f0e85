"""LiDAR semantic segmentation with knowledge distillation, to learn and to run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lidarkd_edu.clicking.widget import Clicker as Clicker
    from lidarkd_edu.config import Config, load_config
    from lidarkd_edu.data.scan_files import read_scan
    from lidarkd_edu.segmenter import Segmenter
    from lidarkd_edu.support.errors import LidarKDError
    from lidarkd_edu.training.ablation import Arm, ablate
    from lidarkd_edu.training.run import train
    from lidarkd_edu.training.teachers import load_teachers, score_teachers

# Without Clicker, so that `import *` needs no extra.
__all__ = [
    "Arm",
    "Config",
    "LidarKDError",
    "Segmenter",
    "ablate",
    "load_config",
    "load_teachers",
    "read_scan",
    "score_teachers",
    "train",
]

_HOMES = {
    "Arm": "training.ablation",
    "Clicker": "clicking.widget",
    "Config": "config",
    "LidarKDError": "support.errors",
    "Segmenter": "segmenter",
    "ablate": "training.ablation",
    "load_config": "config",
    "load_teachers": "training.teachers",
    "read_scan": "data.scan_files",
    "score_teachers": "training.teachers",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `lidarkd --help` does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
