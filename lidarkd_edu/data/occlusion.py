"""Which points a photograph really shows. The LiDAR stands apart, and sees behind things."""

import numpy as np
import torch
import torch.nn.functional as F

SQUARES = 240
"""Across the image. A point can be hidden by those in its own square and the eight around it."""
BEHIND = 0.15, 1.0
"""A point is hidden if it lies both this share and so many metres behind one of those."""


def unhidden(pixels: np.ndarray, distance: np.ndarray, width: int) -> np.ndarray:
    """Return which (M,) of the points at `pixels` (M, 2) and `distance` (M,) nothing hides."""
    if not len(pixels):
        return np.zeros(0, dtype=bool)
    row, column = (pixels * SQUARES // max(width, SQUARES)).T
    nearest = np.full((row.max() + 1, column.max() + 1), np.inf, dtype=np.float32)
    np.minimum.at(nearest, (row, column), distance.astype(np.float32))
    around = -F.max_pool2d(-torch.from_numpy(nearest)[None], 3, 1, 1)[0].numpy()[row, column]
    return distance < around + np.maximum(BEHIND[0] * around, BEHIND[1])
