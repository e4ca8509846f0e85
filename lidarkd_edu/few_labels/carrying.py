"""Carrying answers along a drive. What the camera saw ahead is soon beside the sensor.

A student that is taught only in the camera's view never meets a thing from the side, or from near.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from lidarkd_edu.data.registration import register
from lidarkd_edu.data.tree import Frame
from lidarkd_edu.few_labels.camera import Sight

EARLIER = 4
"""A scan takes answers from at most so many others."""
SAME_SPOT = 0.25
"""Metres. A point takes the answer of the nearest one that a camera saw, if it is this near."""


@dataclass(frozen=True)
class Loan:
    """Some points of a scan lie where the photographs of `lenders` showed others."""

    rows: np.ndarray
    """(L,): those points."""
    lenders: list[Frame]
    sources: np.ndarray
    """(L,): for each, a row of the lenders' seen points, one lender after another."""


def find_loans(sights: dict[Frame, Sight], ground_z: float) -> dict[Frame, Loan]:
    """Lay each scan under those before it in its folder, for as long as they show one place."""
    loans: dict[Frame, Loan] = {}
    behind: dict[Frame, np.ndarray] = {}  # The seen points (M, 3) of each, in this scan's frame.
    frames = sorted(sights, key=lambda frame: frame.scan)
    for last, frame in pairwise(frames):
        before, now, motion = sights[last], sights[frame], None
        if last.scan.parent == frame.scan.parent:
            motion = register(before.sample.points, now.sample.points, ground_z)
        if motion is None:
            behind = {}
            continue
        behind[last] = before.sample.points[before.view.seen, :3]
        recent = list(behind.items())[-EARLIER:]
        behind = {lender: xyz @ motion[:3, :3].T + motion[:3, 3] for lender, xyz in recent}
        unseen = np.delete(np.arange(len(now.sample.points)), now.view.seen)
        tree = KDTree(np.concatenate([*behind.values()]), balanced_tree=False)
        distance, source = tree.query(now.sample.points[unseen, :3], distance_upper_bound=SAME_SPOT)
        found = np.isfinite(distance)
        loans[frame] = Loan(unseen[found], list(behind), source[found])
    return loans
