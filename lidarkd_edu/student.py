"""The LiDAR-only network that is left after training, and its file."""

import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from lidarkd_edu.batch import Batch
from lidarkd_edu.branches.cylinders import PointNetwork, partition
from lidarkd_edu.branches.residual import ResidualUNet
from lidarkd_edu.branches.statistics import CellStatistics
from lidarkd_edu.branches.voxel import Cylinder3D, Scale
from lidarkd_edu.classes import Classes
from lidarkd_edu.config import Config, PreparationConfig, StudentConfig
from lidarkd_edu.sparse.conv import SubmanifoldConv
from lidarkd_edu.sparse.voxels import Voxels
from lidarkd_edu.support.checksums import is_damaged, with_checksum
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import write_whole
from lidarkd_edu.support.naming import details_of
from lidarkd_edu.support.settings import Settings

FILE_NAME = "student.safetensors"
SHIPPED = Path(__file__).parent / "weights" / FILE_NAME
FORMAT_VERSION = "1"

MakeTrunk = Callable[[int, tuple[int, ...]], nn.Module]
"""Builds a module like `branches.voxel.Cylinder3D` from (input width, the config's widths)."""


class Blueprint(Settings):
    """All that a student needs beside its weights. Its file stores this."""

    student: StudentConfig
    preparation: PreparationConfig
    classes: Classes

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(student=config.student, preparation=config.preparation, classes=config.classes)


class Student(nn.Module):
    """The voxel branch with a head of its own: the solid path of Fig. 1."""

    def __init__(self, blueprint: Blueprint, trunk: MakeTrunk | None = None) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.own_trunk = details_of(trunk) if trunk else None
        """The name of a trunk that is not the library's. The file stores this, but not its code."""
        self.history: dict[str, Any] = {}
        """How it was trained: steps, seed, sequences and config. Its file stores this too."""
        config = blueprint.student
        self.describe = (
            CellStatistics(blueprint.preparation.sensor_height)
            if config.features == "statistics"
            else PointNetwork()
        )
        residual = partial(ResidualUNet, depth=config.depth)
        trunk = trunk or (residual if config.blocks == "residual" else Cylinder3D)
        self.unet: Any = trunk(self.describe.width, config.widths)
        self.head = self.new_head(scale=0)

    def new_head(self, scale: int) -> SubmanifoldConv:
        """Make a head that turns F_v of one scale into logits."""
        widths = getattr(self.unet, "out_widths", ())
        if scale >= len(widths):
            raise LidarKDError(
                f"The trunk has no out_widths[{scale}]. Give it `out_widths`, the channels of each "
                "scale that it returns, and set fusion.scales to at most their number."
            )
        kernel = getattr(self.unet, "head_kernel", (1, 1, 1))  # Cylinder3D's head is 3 x 3 x 3.
        return SubmanifoldConv(widths[scale], len(self.blueprint.classes), kernel, bias=True)

    def features(self, batch: Batch) -> tuple[list[Scale], Tensor]:
        """Return F_v at each scale, finest first, and each point's finest voxel (N,)."""
        part = partition(batch, self.blueprint.student.grid)
        scales = self.unet(self.describe(batch.points, part), part.voxels)
        if self.own_trunk:
            _check_scales(scales, part.voxels, self.unet.out_widths)
        return scales, part.index

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each voxel's logits (V, K), and each point's voxel (N,)."""
        scales, voxel = self.features(batch)
        return self.head(*scales[0]), voxel

    def initialize_from(self, other: "Student") -> None:
        """Take the weights of a student of the same architecture, whose classes may differ.

        The head keeps what it knows of each class of the same name, and starts afresh for others.
        """
        self.history = {"sequences": other.history.get("sequences", [])}  # It has seen those too.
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
        } | ({"trunk": self.own_trunk} if self.own_trunk else {})
        tensors = {
            name: value.cpu().contiguous().clone() for name, value in self.state_dict().items()
        }
        write_whole(path, save(tensors, with_checksum(tensors, metadata)), durable=True)

    @classmethod
    def load(cls, model: Path | str | None = None, trunk: MakeTrunk | None = None) -> "Student":
        """Read a student's file, or that of a run folder, or by default the shipped one.

        No file can bring code, so a student with a `trunk` of your own needs that again.
        """
        path = SHIPPED if model in (None, "shipped") else Path(model or "").expanduser()
        path = path / FILE_NAME if path.is_dir() else path
        fix = f"Give a finished run's folder, or its {FILE_NAME}."
        if not path.is_file():
            raise LidarKDError(f"{path} does not exist. {fix}")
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
            blueprint = Blueprint.model_validate_json(metadata["blueprint"])
            history = json.loads(metadata.get("history", "{}"))
        except (SafetensorError, KeyError, ValueError):
            raise LidarKDError(f"{path} is cut short or is not a student's file. {fix}") from None
        _require_trunk(path, metadata.get("trunk"), trunk)
        # "meta" skips drawing random weights. A caller's trunk may hold unsaved tensors too.
        with nullcontext() if trunk else torch.device("meta"):
            student = cls(blueprint, trunk)
        student.history = history
        try:
            student.load_state_dict(tensors, assign=not trunk)
        except RuntimeError as error:
            detail = str(error).splitlines()[-1].strip()[:200]
            raise LidarKDError(f"{path} has weights that do not fit: {detail} {fix}") from None
        if is_damaged(tensors, metadata):
            raise LidarKDError(
                f"{path} is damaged: its numbers are not those that were saved. "
                "Copy it again from a sound source, or write it anew with train --resume."
            )
        return student.float().eval()


def _require_trunk(path: Path, stored: str | None, given: MakeTrunk | None) -> None:
    if stored and not given:
        raise LidarKDError(
            f"{path} was trained with the trunk {stored!a}, whose code a file cannot hold. "
            "Open it in Python, and pass that class as `trunk=`."
        )
    if given and not stored:
        raise LidarKDError(f"{path} has one of the library's trunks. Leave out `trunk=`.")
    if given and details_of(given) != stored:
        raise LidarKDError(
            f"{path} was trained with the trunk {stored!a}, not {details_of(given)!a}. "
            "Pass that class, under that name."
        )


def _check_scales(scales: Any, voxels: Voxels, widths: Sequence[int]) -> None:
    """A mistake in a caller's trunk would otherwise surface far away, as an index out of range."""
    pairs = isinstance(scales, list | tuple) and all(
        isinstance(scale, list | tuple) and len(scale) == 2 for scale in scales
    )
    if not (pairs and scales and len(scales[0][1]) == len(voxels)):
        raise LidarKDError(
            "The trunk must return a list of (features, voxels), finest first, and the first must "
            "have the voxels that it was given."
        )
    for s, ((F, its_voxels), width) in enumerate(zip(scales, widths, strict=False)):
        if F.shape != (len(its_voxels), width):
            raise LidarKDError(
                f"The trunk's scale {s} has features {tuple(F.shape)}, but {len(its_voxels)} "
                f"voxels and out_widths[{s}] = {width}. Return one row of that width for each."
            )
