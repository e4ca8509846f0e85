"""All that a run needs to go on, in one safetensors file: opening it runs no code."""

import json
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lidarkd_edu.model import LidarKD
from lidarkd_edu.support.checksums import is_damaged, with_checksum
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import write_whole
from lidarkd_edu.training.fine_tuning import Anchor
from lidarkd_edu.training.trainer import Trainer

FORMAT_VERSION = "1"
FIX = "Put a sound copy back, or start a new run from this one's student with --init."


@dataclass(frozen=True)
class Checkpoint:
    """It holds no random state: the seed and the step decide each step's random numbers."""

    path: Path

    def exists(self) -> bool:
        return self.path.exists()

    def write(self, trainer: Trainer, identity: dict[str, Any]) -> None:
        """Save `trainer`. `identity` is what must not change if the run is to go on from here."""
        tensors = _weights(trainer)
        for number, optimizer in enumerate(trainer.optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer/{number}/{index}/{k}": v for k, v in state.items()}
        counters = {
            "steps": trainer.steps,
            "seconds": trainer.seconds,
            "skipped": trainer.skipped,
            "lead": trainer.lead,
            "advised": trainer.advised,
            "inherited": trainer.model.student.history,
        }
        metadata = {
            "format_version": FORMAT_VERSION,
            "identity": json.dumps(identity),
            "counters": json.dumps(counters | {"scaler": trainer.scaler.state_dict()}),
        }
        tensors = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
        write_whole(self.path, save(tensors, with_checksum(tensors, metadata)), durable=True)

    def identity(self) -> dict[str, Any]:
        """Return the `identity` that was saved."""
        return self._note("identity")

    def restore(self, trainer: Trainer) -> None:
        """Load into `trainer`, by way of the CPU, so that the device never holds two copies."""
        counters = self._note("counters")
        states: list[dict[int, dict]] = [defaultdict(dict) for _ in trainer.optimizers]
        tensors = self._tensors()
        roles = {name.partition("/")[0] for name in tensors}
        trainer.adviser = deepcopy(trainer.average) if "adviser" in roles else None
        if "anchor" in roles:
            trainer.anchor = Anchor(deepcopy(trainer.average), trainer.config.keep)
        self._copy(tensors, _weights(trainer))
        for name, value in tensors.items():
            if name.startswith("optimizer/"):
                _, number, index, key = name.split("/")
                states[int(number)][int(index)][key] = value
        for optimizer, state in zip(trainer.optimizers, states, strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(state)})
        if counters["scaler"]:  # Only float16 has one, and the precision may change.
            trainer.scaler.load_state_dict(counters["scaler"])
        trainer.steps, trainer.seconds = counters["steps"], counters["seconds"]
        trainer.lead, trainer.advised = counters.get("lead", 0.0), counters.get("advised", False)
        trainer.skipped = counters["skipped"]
        trainer.model.student.history = counters.get("inherited", {})

    def load_model(self, model: LidarKD) -> None:
        """Give `model` the weights of the last step, its teachers' included."""
        self._copy(self._tensors(), _model_weights(model))

    def _tensors(self) -> dict[str, Tensor]:
        with safe_open(self.path, framework="pt") as file:
            # Copied, so that the next checkpoint can replace the file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if is_damaged(tensors, file.metadata()):
                raise LidarKDError(f"{self.path} is damaged: its numbers have changed. {FIX}")
        return tensors

    def _copy(self, tensors: dict[str, Tensor], live: dict[str, Tensor]) -> None:
        for name, value in live.items():
            if name not in tensors or tensors[name].shape != value.shape:
                raise LidarKDError(f"{self.path} has no {name} of the right shape. {FIX}")
            value.copy_(tensors[name])

    def _note(self, name: str) -> dict[str, Any]:
        try:
            with safe_open(self.path, framework="pt") as file:
                metadata = file.metadata() or {}
            if metadata["format_version"] != FORMAT_VERSION:
                raise LidarKDError(f"{self.path} is from a newer release. Upgrade lidarkd_edu.")
            return json.loads(metadata[name])
        except (SafetensorError, KeyError, ValueError):
            raise LidarKDError(f"{self.path} is cut short or is not a checkpoint. {FIX}") from None


def _weights(trainer: Trainer) -> dict[str, Tensor]:
    """The live tensors of the model, of the averaged student, and of its earlier selves."""
    anchor = trainer.anchor and trainer.anchor.start
    students = {"average": trainer.average, "adviser": trainer.adviser, "anchor": anchor}
    return _model_weights(trainer.model) | {
        f"{role}/{name}": value
        for role, student in students.items()
        for name, value in (student.state_dict() if student else {}).items()
    }


def _model_weights(model: LidarKD) -> dict[str, Tensor]:
    """Frozen weights are left out, since building the model brings them again."""
    frozen = {name for name, p in model.named_parameters() if not p.requires_grad}
    return {f"model/{k}": v for k, v in model.state_dict().items() if k not in frozen}
