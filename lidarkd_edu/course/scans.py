"""The scans that a lesson works on."""

from pathlib import Path

import torch

from lidarkd_edu.batch import Batch
from lidarkd_edu.classes import SEMANTIC_KITTI
from lidarkd_edu.config import load_config
from lidarkd_edu.data.sample import collate, read_sample
from lidarkd_edu.data.simulator import sample_folder
from lidarkd_edu.data.tree import SPLITS, Frame, require_frames

NAMES = [c.name for c in SEMANTIC_KITTI]
CHECKOUT_SAMPLE = Path(__file__).parents[2] / "data_samples"


class LessonData:
    """A SemanticKITTI tree, by default the simulated sample. Opening it also seeds torch."""

    def __init__(self, folder: Path | str | None = None) -> None:
        self.simulated = folder is None
        if folder is None:
            folder = CHECKOUT_SAMPLE if CHECKOUT_SAMPLE.is_dir() else sample_folder()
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
