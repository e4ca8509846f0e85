"""The LiDAR-only network that is left after training, and its file."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from lidarkd_edu.batch import Batch
from lidarkd_edu.branches.cylinders import PointNetwork, partition
from lidarkd_edu.branches.residual import ResidualUNet
from lidarkd_edu.branches.statistics import CellStatistics
from lidarkd_edu.branches.voxel import Cylinder3D, Scale
from lidarkd_edu.config import PreparationConfig, StudentConfig
from lidarkd_edu.damage import is_damaged, with_checksum
from lidarkd_edu.data.classes import Classes
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.files import write_whole
from lidarkd_edu.section import Section
from lidarkd_edu.sparse.conv import SubmanifoldConv

FILE_NAME = "student.safetensors"
SHIPPED = Path(__file__).parent / "weights" / FILE_NAME
FORMAT_VERSION = "1"


class Blueprint(Section):
    """All that a student needs beside its weights. Its file stores this."""

    student: StudentConfig
    preparation: PreparationConfig
    classes: Classes


class Student(nn.Module):
    """The voxel branch with a head of its own: the solid path of Fig. 1."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.history: dict[str, Any] = {}
        """How it was trained: steps, seed, sequences and config. Its file stores this too."""
        config = blueprint.student
        self.describe = (
            CellStatistics(blueprint.preparation.sensor_height)
            if config.features == "statistics"
            else PointNetwork()
        )
        self.unet = (
            ResidualUNet(self.describe.width, config.widths, config.depth)
            if config.blocks == "residual"
            else Cylinder3D(self.describe.width, config.widths)
        )
        self.head = self.new_head(scale=0)

    def new_head(self, scale: int) -> SubmanifoldConv:
        """Make a head that turns F_v of one scale into logits."""
        width, n_classes = self.unet.out_widths[scale], len(self.blueprint.classes)
        return SubmanifoldConv(width, n_classes, self.unet.head_kernel, bias=True)

    def features(self, batch: Batch) -> tuple[list[Scale], Tensor]:
        """Return F_v at each scale, finest first, and each point's finest voxel (N,)."""
        part = partition(batch, self.blueprint.student.grid)
        return self.unet(self.describe(batch.points, part), part.voxels), part.index

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each voxel's logits (V, K), and each point's voxel (N,)."""
        scales, voxel = self.features(batch)
        return self.head(*scales[0]), voxel

    def learn_from(self, other: "Student") -> None:
        """Take the weights of a student of the same architecture, whose classes may differ.

        The head keeps what it knows of each class of the same name, and starts afresh for others.
        """
        self.describe.load_state_dict(other.describe.state_dict())
        self.unet.load_state_dict(other.unet.state_dict())
        known = {c.name: index for index, c in enumerate(other.blueprint.classes)}
        for own, theirs in zip(self.head.parameters(), other.head.parameters(), strict=True):
            for index, c in enumerate(self.blueprint.classes):
                if c.name in known:
                    own.data[..., index] = theirs.data[..., known[c.name]]

    def save(self, path: Path) -> None:
        """Write the weights, the blueprint and the history to one safetensors file."""
        metadata = {
            "format_version": FORMAT_VERSION,
            "blueprint": self.blueprint.model_dump_json(),
            "history": json.dumps(self.history),
        }
        tensors = {name: value.cpu().contiguous() for name, value in self.state_dict().items()}
        write_whole(path, save(tensors, with_checksum(tensors, metadata)), durable=True)

    @classmethod
    def load(cls, model: Path | str | None = None) -> "Student":
        """Read a student's file, or that of a run folder, or by default the shipped one."""
        path = SHIPPED if model in (None, "shipped") else Path(model or "").expanduser()
        path = path / FILE_NAME if path.is_dir() else path
        cure = f"Give a finished run's folder, or its {FILE_NAME}."
        if not path.is_file():
            raise LidarKDError(f"{path} does not exist. {cure}")
        try:
            with safe_open(path, framework="pt") as file:
                metadata = file.metadata() or {}
                # Copied, so that the file can be replaced while this student lives.
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if metadata["format_version"] != FORMAT_VERSION:
                raise LidarKDError(
                    f"{path} has format version {metadata['format_version']}, and this release "
                    f"reads version {FORMAT_VERSION}. Upgrade lidarkd_edu."
                )
            if is_damaged(tensors, metadata):
                raise LidarKDError(
                    f"{path} is damaged: its numbers are not those that were saved. "
                    "Copy it again from a sound source, or write it anew with train --resume."
                )
            with torch.device("meta"):  # Skips drawing random weights that would be thrown away.
                student = cls(Blueprint.model_validate_json(metadata["blueprint"]))
            student.load_state_dict(tensors, assign=True)
            student.history = json.loads(metadata.get("history", "{}"))
        except (SafetensorError, KeyError, ValueError):
            raise LidarKDError(f"{path} is cut short or is not a student's file. {cure}") from None
        except RuntimeError as error:
            detail = str(error).splitlines()[-1].strip()[:200]
            raise LidarKDError(f"{path} has weights that do not fit: {detail} {cure}") from None
        return student.float().eval()
