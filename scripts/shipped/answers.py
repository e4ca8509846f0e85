"""The camera teacher's answers on disk, so that labelling needs neither DINOv2 nor photographs."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.data.tree import Frame

STEP, FLOOR = 0.25, -6.0
"""Log-probabilities are rounded to this step. Below the floor they say nothing more."""


def save_answers(folder: Path, frame: Frame, index: Tensor, log_P: Tensor) -> None:
    """Store log P (M, K) of the points `index` (M,) that the camera sees."""
    steps = (log_P.clamp(min=FLOOR) / STEP).round().to(torch.int8)
    np.savez_compressed(_file(folder, frame), index=index.int().numpy(), steps=steps.T.numpy())


def load_answers(folder: Path, frame: Frame) -> tuple[Tensor, Tensor] | None:
    """Return what `save_answers` stored, or None for a frame with no photograph."""
    if not _file(folder, frame).exists():
        return None
    with np.load(_file(folder, frame)) as stored:
        return torch.from_numpy(stored["index"]).long(), torch.from_numpy(stored["steps"]).T * STEP


def _file(folder: Path, frame: Frame) -> Path:
    return folder / f"{frame.sequence.name}-{frame.scan.stem}.npz"
