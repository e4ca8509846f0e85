"""Opening the teachers of a run again, to look at them or to score them."""

from pathlib import Path
from typing import Any

import torch

from lidarkd_edu.config import Config
from lidarkd_edu.data.tree import SPLITS, require_frames
from lidarkd_edu.model import LidarKD
from lidarkd_edu.runtime import Runtime, choose_device
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.training.folder import RunFolder
from lidarkd_edu.training.heads import score_heads
from lidarkd_edu.training.identity import describe_parts, differences
from lidarkd_edu.training.parts import MODULES, Parts
from lidarkd_edu.training.setup import with_local_weights


def load_teachers(run: Path | str, data: Path | str | None = None, **parts: Any) -> LidarKD:
    """Return a run's whole model as of its last step, in evaluation mode, on the CPU.

    Give the same `pool`, `curves`, `fusion`, `encoder` and `trunk` as to `train`. A frozen
    ResNet's weights are looked for in `data`, and else online.
    """
    checkpoint, own = RunFolder(run).checkpoint, Parts(**parts)
    if not checkpoint.exists():
        raise LidarKDError(f"{checkpoint.path} does not exist. Give the folder of a whole run.")
    identity = checkpoint.identity()
    config = Config.model_validate(identity["config"])
    if not (config.uses_image or config.uses_sequence):
        camera = " The camera's score is in its scores.json." * (config.teachers == "camera")
        raise LidarKDError(
            f"{run} was trained with no teachers that a checkpoint holds.{camera} "
            "Give a run with --teachers both, image or sequence."
        )
    needed = describe_parts(own, config.teachers, only=(*MODULES, "curves"))
    if changed := differences(identity, {"config": identity["config"], **needed}):
        raise LidarKDError(
            f"The teachers of {run} cannot be built, because {'; '.join(changed)}. "
            "Call lidarkd_edu.load_teachers with the parts that the run was trained with."
        )
    with torch.random.fork_rng([]):
        torch.manual_seed(config.train.seed)  # A frozen random encoder is drawn again.
        model = own.build(with_local_weights(config, Path(data)) if data else config)
    checkpoint.load_model(model)
    return model.eval()


def score_teachers(
    run: Path | str, data: Path | str, device: str | None = None, **parts: Any
) -> dict[str, float]:
    """Return the mIoU of each of a run's heads on the sequences that it validates on in `data`."""
    runtime, model = Runtime(choose_device(device)), load_teachers(run, data, **parts)
    sequences = model.config.train.validate_on or SPLITS["valid"]
    frames = require_frames(Path(data), sequences, need_labels=True)
    return score_heads(model.to(runtime.device), frames, runtime.backend(training=True))
