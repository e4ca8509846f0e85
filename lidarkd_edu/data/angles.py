"""Angles that go round."""

import numpy as np

FULL_TURN = 2 * np.pi


def wrap(angle: np.ndarray, span: float = FULL_TURN) -> np.ndarray:
    """Bring angles into [-span / 2, span / 2]."""
    return angle - span * np.rint(angle / span)
