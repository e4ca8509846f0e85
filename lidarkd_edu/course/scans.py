"""The scans that a lesson works on."""

import os
from pathlib import Path

import torch
from torch import Tensor

from lidarkd_edu.batch import Batch
from lidarkd_edu.classes import SEMANTIC_KITTI
from lidarkd_edu.config import load_config
from lidarkd_edu.course.work import work_folder
from lidarkd_edu.data import download
from lidarkd_edu.data.sample import collate, read_sample
from lidarkd_edu.data.simulator import sample_folder
from lidarkd_edu.data.tree import SPLITS, Frame, require_frames
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.terminal import progress_bar

NAMES = [c.name for c in SEMANTIC_KITTI]
CHECKOUT_SAMPLE = Path(__file__).parents[2] / "data_samples"


class LessonData:
    """A SemanticKITTI tree: the simulated sample, a folder, or for "real" the 45 real scans.

    Opening it also seeds torch.
    """

    def __init__(self, folder: Path | str | None = None) -> None:
        self.simulated = folder is None
        if folder is None:
            folder = CHECKOUT_SAMPLE if CHECKOUT_SAMPLE.is_dir() else sample_folder()
        elif folder == "real":
            folder = os.environ.get("LIDARKD_DATA") or _downloaded(work_folder() / "kitti")
        self.folder = Path(folder).expanduser()
        self.train = require_frames(self.folder, SPLITS["train"], need_labels=True)
        self.valid = require_frames(self.folder, SPLITS["valid"], need_labels=True)
        # Sequence 07 opens on a street with people and bicycles, which several lessons look at.
        self.frame = next((f for f in self.train if f.sequence.name == "07"), self.train[0])
        torch.manual_seed(0)

    def __repr__(self) -> str:
        source = "The simulated sample" if self.simulated else str(self.folder)
        return f"{source}: {len(self.train)} training and {len(self.valid)} validation scans"

    def scan(self, frame: Frame | None = None) -> Batch:
        """Return one prepared scan with its labels and photo; by default the course's example.

        It is not thinned, so its rows are those of the frame's files.
        """
        frame = frame or self.frame
        return collate([read_sample(frame, load_config("tiny"), camera=True, every_point=True)])


def nearest_of(name: str, p: Tensor, labels: Tensor, radius: float) -> Tensor:
    """Which points p (N, 3) are of that class, and within `radius` of its nearest? Returns (N,)."""
    present = [NAMES[index] for index in labels[labels >= 0].unique()]
    if name not in present:
        raise LidarKDError(f"This scan has no {name!r}. Choose one of: {', '.join(present)}.")
    of_class = labels == NAMES.index(name)
    nearest = p[of_class][p[of_class].norm(dim=1).argmin()]
    return of_class & ((p - nearest).norm(dim=1) < radius)


def _downloaded(folder: Path) -> Path:
    """Fetch whatever `folder` still lacks. Once it is whole, this needs no network."""
    if not folder.exists():
        print(f"Downloading 234 MB to {folder}.\n\n{download.LICENCE}")
    with progress_bar("Downloading", quiet=False) as show:
        download.download(folder, show)
    return folder
