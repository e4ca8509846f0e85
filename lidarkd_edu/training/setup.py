"""Everything before the first step: the recipe, the model, its starting weights and its trainer."""

from copy import deepcopy
from pathlib import Path

import torch

from lidarkd_edu.classes import SEMANTIC_KITTI
from lidarkd_edu.config import Config, change_config
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.tree import spread
from lidarkd_edu.few_labels.recipe import choose_teachers
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.student import MakeTrunk, Student
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.training.checkpoint import Checkpoint
from lidarkd_edu.training.fine_tuning import FEW_SCANS, Anchor, fit_new_classes
from lidarkd_edu.training.parts import USED_WITH, Parts
from lidarkd_edu.training.scans import Scans, beside_sequences
from lidarkd_edu.training.trainer import Trainer, new_loss


def settle(
    config: Config, scans: Scans, parts: Parts, checkpoint: Checkpoint | None, quiet: bool
) -> tuple[Config, Scans]:
    """Count the labels, choose the teachers if the config leaves that open, and try their files."""
    if not scans.census.counts:  # An ablation counts once for all its runs.
        scans = scans.counted(config.classes, quiet)
    if config.teachers == "auto":
        if checkpoint:
            teachers = checkpoint.identity()["config"]["teachers"]
        else:
            teachers = choose_teachers(scans.census, scans.train, scans.unlabelled)
            if any(teachers not in USED_WITH[name] for name in parts.given()):
                teachers = "both"  # Those have a use for every part.
        config = change_config(config, teachers=teachers)
    parts.check(config.teachers)
    fitted = config.teachers == "camera"
    return config, scans.checked(config.classes, config.uses_image or fitted, unlabelled=fitted)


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
    changes = {key: source[key] for key in kept} | {"fusion": fusion, "teachers": config.teachers}
    return change_config(config, None, **changes), start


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
        names = {c.name for c in start.blueprint.classes}
        new = torch.tensor([c.name not in names for c in config.classes])
        if new.any():
            surveyed = spread(list(range(len(batches.scans))), 16)
            samples = (batches.read(index, camera=False) for index in surveyed)
            fit_new_classes(model.student.to(group.device), samples, new)
    loss = new_loss(config.loss, batches.frequency, group.device, parts.distill, parts.feature_loss)
    trainer = Trainer(model.to(group.device), loss, backend, group)
    if start and config.uses_tutor:
        trainer.adviser = deepcopy(trainer.average)  # It has something to say from the start.
    alike = start and start.blueprint.classes == config.classes
    if alike and config.train.keep and len(batches.frames) < FEW_SCANS:
        trainer.anchor = Anchor(deepcopy(trainer.average), config.train.keep)
    return trainer


def local_weights(data: Path, encoder: str) -> Path | None:
    """The encoder's weights that `lidarkd download` put beside the scans, if it did."""
    file = beside_sequences(data) / f"{encoder}.safetensors"
    return file if file.exists() else None


def with_local_weights(config: Config, data: Path) -> Config:
    """Let the image branch use such weights."""
    file = local_weights(data, config.image.encoder)
    if config.image.weights or not (file and config.uses_image):
        return config
    return change_config(config, image={"weights": str(file)})
