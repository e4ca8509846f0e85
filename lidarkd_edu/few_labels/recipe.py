"""What `teachers: auto` means: the best recipe that we know for the labels that are there."""

from lidarkd_edu.data.census import Census
from lidarkd_edu.data.tree import Frame
from lidarkd_edu.support.choices import Teachers

PLENTY = 500_000
"""With so many labelled points, about four whole scans, a teacher does not pay for its time."""

PLANS: dict[Teachers, str] = {
    "camera": "A camera teacher is fitted to them, and answers for all that the photographs show.",
    "self": "The student learns from them first, and then from its own answers too.",
    "none": "The student learns from them alone.",
}


def choose_teachers(census: Census, labelled: list[Frame], unlabelled: list[Frame]) -> Teachers:
    """A teacher helps only where it can say something that the labels do not."""
    read = sum(frame in census.counts for frame in labelled)
    open_frames = [frame for frame in labelled if not census.is_whole(frame)] + unlabelled
    if not open_frames or census.labels * len(labelled) / max(read, 1) >= PLENTY:
        return "none"
    photographed = (any(f.image.exists() for f in frames) for frames in (labelled, open_frames))
    return "camera" if all(photographed) else "self"
