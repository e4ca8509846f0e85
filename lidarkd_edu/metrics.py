"""Intersection over union, exactly as the SemanticKITTI benchmark computes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor


def confusion_matrix(truth: Tensor, prediction: Tensor, n_classes: int) -> Tensor:
    """Count points by [truth + 1, prediction + 1]. Both are (N,), with -1 for unlabeled."""
    side = n_classes + 1
    return ((truth + 1) * side + prediction + 1).bincount(minlength=side**2).view(side, side)


@dataclass(frozen=True)
class Scores:
    """Scores as fractions. A class that has no points scores 0 and still counts in the mean."""

    miou: float
    accuracy: float
    iou: dict[str, float]
    points: dict[str, int]
    """How many points truly are of each class."""
    scans: int
    unmapped: tuple[int, ...] = ()
    """Raw ids in the files that no class has. Their points count as unlabeled."""
    confusion: list[list[int]] = field(default_factory=list)
    """Points by [true class][predicted class]. A last column counts those predicted "unlabeled"."""
    by_distance: dict[str, dict[str, float]] | None = None
    """For bands such as "10-20 m", the IoU of each class that the band has."""


def score(confusion: Tensor, names: Sequence[str], scans: int) -> Scores:
    """Score a confusion matrix (K + 1, K + 1) that was summed over `scans` scans."""
    labelled = confusion[1:].double()  # Points with no true class are left out.
    TP = labelled[:, 1:].diagonal()
    FP = labelled[:, 1:].sum(0) - TP
    FN = labelled.sum(1) - TP  # Predicting "unlabeled" is a miss, but nobody's false alarm.
    IoU = TP / (TP + FP + FN).clamp(min=1)
    return Scores(
        miou=IoU.mean().item(),
        accuracy=(TP.sum() / (TP + FP).sum().clamp(min=1)).item(),
        iou=dict(zip(names, IoU.tolist(), strict=True)),
        points=dict(zip(names, (TP + FN).to(torch.int64).tolist(), strict=True)),
        scans=scans,
        confusion=confusion[1:].roll(-1, dims=1).tolist(),
    )
