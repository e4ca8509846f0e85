"""Everything before the first step: the scans, the model, its starting weights and its trainer."""

from dataclasses import dataclass
from pathlib import Path

import torch

from lidarkd_edu.classes import SEMANTIC_KITTI, Classes
from lidarkd_edu.config import RESNET, Config, TrainConfig, change_config
from lidarkd_edu.data.camera import camera_faults
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.scan_files import read_image, read_indices, read_scan
from lidarkd_edu.data.simulator import sample_folder
from lidarkd_edu.data.tree import (
    SPLITS,
    Frame,
    describe_sequences,
    describe_unlabelled,
    find_frames,
    labelled,
    left_out,
    require_frames,
    sequences_folder,
    spread,
)
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.student import MakeTrunk, Student
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.training.checkpoint import Checkpoint
from lidarkd_edu.training.parts import Parts
from lidarkd_edu.training.trainer import Trainer, new_loss

IMAGES_CHECKED = 64
"""Of each sequence, before a run. `lidarkd check` takes the time for all."""


@dataclass(frozen=True)
class Scans:
    """The labelled frames to train on, and those to validate on, which training leaves out."""

    folder: Path
    train: list[Frame]
    held_out: list[Frame]
    unlabelled: list[Frame]
    """The frames of the training sequences that have no label file."""
    unscored: list[Frame]
    """Likewise of the held-out sequence."""

    @classmethod
    def find(cls, data: Path | str | None, config: TrainConfig) -> "Scans":
        """Find the frames of the config's sequences."""
        folder = sample_folder() if data is None else Path(data).expanduser()
        validate_on = config.validate_on or ()
        sequences = config.sequences or [n for n in SPLITS["train"] if n not in validate_on]
        for number in validate_on:  # Sequence 08 may be absent, but none that was asked for.
            if not labelled(find_frames(folder, [number])):
                raise LidarKDError(
                    f"{folder} has no labelled scans in sequence {number:02d}. Change validate_on."
                )
        if validate_on and not find_frames(folder, sequences):
            raise LidarKDError(
                f"With {describe_sequences(validate_on)} left out for validate_on, {folder} has no "
                "scans to train on. Name others in train.sequences."
            )
        train = require_frames(folder, sequences, need_labels=True)
        valid = find_frames(folder, sorted(set(validate_on or SPLITS["valid"]) - set(sequences)))
        held_out = labelled(valid)
        unlabelled = left_out(find_frames(folder, sequences), train)
        return cls(folder, train, held_out, unlabelled, left_out(valid, held_out))

    def checked(self, classes: Classes, camera: bool) -> "Scans":
        """Try some files. A fault that many share should not wait for the run's end."""
        for frame in spread(self.held_out, 8):
            read_indices(frame.labels, frame.scan, classes, len(read_scan(frame.scan)))
            if camera and frame.image.exists():
                read_image(frame.image)
        with_camera = self.train + self.held_out if camera else []
        if fault := next(camera_faults(with_camera, IMAGES_CHECKED), None):
            raise LidarKDError(fault)
        return self

    @property
    def notes(self) -> list[str]:
        unused = {"training": self.unlabelled, "the scores": self.unscored}
        return [describe_unlabelled(frames, use) for use, frames in unused.items() if frames]


def starting_point(
    config: Config, checkpoint: Checkpoint | None, trunk: MakeTrunk | None
) -> tuple[Config, Student | None]:
    """To fine-tune, return the student of `train.init`, and the config with its architecture."""
    if config.train.init is None:
        return config, None
    if checkpoint:  # That student is no longer needed, and may be gone.
        start, source = None, checkpoint.identity()["config"]
    else:
        start = Student.load(config.train.init, trunk)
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
    group: ProcessGroup,
    start: Student | None = None,
) -> Trainer:
    """Build the model of the batches' config. All processes draw the same weights."""
    config = batches.config
    torch.manual_seed(config.train.seed)
    model = parts.build(with_local_weights(config, data))
    if start:
        model.student.initialize_from(start)
    loss = new_loss(config.loss, batches.frequency, group.device, parts.distill, parts.feature_loss)
    return Trainer(model.to(group.device), loss, backend, group)


def with_local_weights(config: Config, data: Path) -> Config:
    """Use the ResNet34 weights that `lidarkd download` put beside the scans, if it did."""
    file = sequences_folder(data).resolve().parent / f"{RESNET}.safetensors"
    if config.image.weights or config.image.encoder != RESNET or not file.exists():
        return config
    return change_config(config, image={"weights": str(file)})
