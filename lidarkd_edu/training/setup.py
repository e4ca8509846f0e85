"""Everything before the first step: the scans, the model, its starting weights and its trainer."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch

from lidarkd_edu.config import RESNET, Config, change_config
from lidarkd_edu.curves import Curve
from lidarkd_edu.data.camera import camera_faults
from lidarkd_edu.data.classes import SEMANTIC_KITTI
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.scan_files import read_image, read_indices, read_scan
from lidarkd_edu.data.simulator import sample_folder
from lidarkd_edu.data.tree import (
    SPLITS,
    Frame,
    find_frames,
    labelled,
    left_out,
    require_frames,
    sequences_folder,
    spread,
)
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.fusion import MakeFusion
from lidarkd_edu.losses import Distill
from lidarkd_edu.model import LidarKD
from lidarkd_edu.pooling import Pool
from lidarkd_edu.report import describe_unlabelled
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.student import Student
from lidarkd_edu.team import Team
from lidarkd_edu.training.checkpoint import Checkpoint
from lidarkd_edu.training.trainer import Trainer, new_loss

IMAGES_CHECKED = 64
"""Of each sequence, before a run. `lidarkd check` takes the time for all."""


@dataclass(frozen=True)
class Parts:
    """The caller's own parts. None stands for the library's."""

    pool: Pool | None = None
    curves: Sequence[Curve] | None = None
    fusion: MakeFusion | None = None
    distill: Distill | None = None

    def by_name(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(Parts)}

    def given(self) -> list[str]:
        return [name for name, part in self.by_name().items() if part is not None]


@dataclass(frozen=True)
class Scans:
    """The labelled frames to train on, and those of sequence 08 if training leaves it out."""

    folder: Path
    train: list[Frame]
    held_out: list[Frame]
    unlabelled: list[Frame]
    """The frames of the training sequences that have no label file."""
    unscored: list[Frame]
    """Likewise of the held-out sequence."""

    @classmethod
    def find(cls, data: Path | str | None, config: Config) -> "Scans":
        """Find the frames. A fault that many share should not wait for the run's end."""
        scans = cls.unchecked(data, config)
        for frame in spread(scans.held_out, 8):
            read_indices(frame.labels, frame.scan, config.classes, len(read_scan(frame.scan)))
            if config.uses_image and frame.image.exists():
                read_image(frame.image)
        with_camera = scans.train + scans.held_out if config.uses_image else []
        if fault := next(camera_faults(with_camera, IMAGES_CHECKED), None):
            raise LidarKDError(fault)
        return scans

    @classmethod
    def unchecked(cls, data: Path | str | None, config: Config) -> "Scans":
        """Like `find`, with no regard to the config's classes and teachers."""
        folder = sample_folder() if data is None else Path(data).expanduser()
        sequences = config.train.sequences or SPLITS["train"]
        train = require_frames(folder, sequences, need_labels=True)
        valid = find_frames(folder, set(SPLITS["valid"]) - set(sequences))
        held_out = labelled(valid)
        unlabelled = left_out(find_frames(folder, sequences), train)
        return cls(folder, train, held_out, unlabelled, left_out(valid, held_out))

    @property
    def notes(self) -> list[str]:
        unused = {"training": self.unlabelled, "the scores": self.unscored}
        return [describe_unlabelled(frames, use) for use, frames in unused.items() if frames]


def starting_point(config: Config, checkpoint: Checkpoint | None) -> tuple[Config, Student | None]:
    """To fine-tune, return the student of `train.init`, and the config with its architecture."""
    if config.train.init is None:
        return config, None
    if checkpoint:  # That student is no longer needed, and may be gone.
        start, source = None, checkpoint.identity()["config"]
    else:
        start = Student.load(config.train.init)
        source = start.blueprint.model_dump()
    # Its classes stay too, unless the config has a map of its own.
    kept = ["student", "preparation"] + ["classes"] * (config.classes == SEMANTIC_KITTI)
    fusion = {"scales": min(config.fusion.scales, len(source["student"]["widths"]) - 1)}
    return change_config(config, None, fusion=fusion, **{key: source[key] for key in kept}), start


def new_trainer(
    batches: TrainingBatches,
    data: Path,
    parts: Parts,
    backend: Backend,
    team: Team,
    start: Student | None = None,
) -> Trainer:
    """Build the model of the batches' config. All processes draw the same weights."""
    config = batches.config
    torch.manual_seed(config.train.seed)
    model = LidarKD(_with_local_weights(config, data), parts.pool, parts.curves, parts.fusion)
    if start:
        model.student.learn_from(start)
    loss = new_loss(config.loss, batches.frequency, team.device, parts.distill)
    return Trainer(model.to(team.device), loss, backend, team)


def _with_local_weights(config: Config, data: Path) -> Config:
    """Use the ResNet34 weights that `lidarkd download` put beside the scans, if it did."""
    file = sequences_folder(data).resolve().parent / f"{RESNET}.safetensors"
    if config.image.weights or not file.exists():
        return config
    return change_config(config, image={"weights": str(file)})
