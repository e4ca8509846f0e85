"""How much of the training data is labelled: whole scans, scribbles or single clicks."""

from dataclasses import dataclass

import numpy as np

from lidarkd_edu.classes import Classes
from lidarkd_edu.data.clicks import CLICKED
from lidarkd_edu.data.scan_files import read_indices
from lidarkd_edu.data.tree import Frame, spread
from lidarkd_edu.support.terminal import counted, track

SURVEYED = 64
"""If so many scans, evenly spaced, all have more than clicks, the others are taken to as well."""
WHOLE = 0.5
"""Scans with labels on this share of their points count as wholly labelled."""


@dataclass(frozen=True)
class Census:
    """What the label files of some frames hold."""

    counts: dict[Frame, np.ndarray]
    """The labelled points of each class (K,), for each frame that was read."""
    points: dict[Frame, int]

    @classmethod
    def take(cls, frames: list[Frame], classes: Classes, quiet: bool = True) -> "Census":
        """Read some of the label files, and all if those are nearly empty."""
        census = cls({}, {})
        for some in (spread(frames, SURVEYED), frames):
            for frame in track([f for f in some if f not in census.counts], "Counting", quiet):
                labels, _ = read_indices(frame.labels, frame.scan, classes)
                census.counts[frame] = np.bincount(labels + 1, minlength=len(classes) + 1)[1:]
                census.points[frame] = len(labels)
            if all(n.sum() >= CLICKED * census.points[f] for f, n in census.counts.items()):
                break
        return census

    def is_blank(self, frame: Frame) -> bool:
        """Whether the frame's label file is known to label nothing."""
        return frame in self.counts and not self.counts[frame].any()

    def is_whole(self, frame: Frame) -> bool:
        """Whether the frame is known to leave a teacher nothing to add."""
        return frame in self.counts and self.counts[frame].sum() >= WHOLE * self.points[frame]

    @property
    def labels(self) -> int:
        return int(sum(n.sum() for n in self.counts.values()))

    @property
    def share(self) -> float:
        """Of the points of the scans that have any label."""
        return self.labels / max(sum(n for f, n in self.points.items() if not self.is_blank(f)), 1)

    def describe(self, n_scans: int) -> str:
        """Such as "170 labelled points of 17 classes in 38 scans"."""
        scans = counted(n_scans, "scan")
        if self.share >= CLICKED:
            return f"labels on {self.share:.0%} of the points of {scans}"
        found = np.count_nonzero(sum(self.counts.values()))
        classes = f"{found} class{'es' * bool(found != 1)}"
        return f"{counted(self.labels, 'labelled point')} of {classes} in {scans}"

    def richest(self, frames: list[Frame], most: int) -> list[Frame]:
        """Choose `most` of the frames, in order, so that a rare class keeps the few that it has."""
        if len(frames) <= most or not all(frame in self.counts for frame in frames):
            return spread(frames, most)
        has = np.array([self.counts[frame] > 0 for frame in frames])
        # A frame's turn comes as early as it would in the shortest queue of its classes.
        place = np.random.default_rng(0).permutation(len(frames))
        turn = np.where(has[place], has[place].cumsum(0), len(frames)).min(1)
        return [frames[i] for i in np.sort(place[np.argsort(turn, kind="stable")[:most]])]
