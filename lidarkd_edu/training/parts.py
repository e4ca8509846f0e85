"""The parts of the system that a caller can replace with their own."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from torch import nn

from lidarkd_edu.branches.encoders import MakeEncoder
from lidarkd_edu.config import Config
from lidarkd_edu.curves import Curve
from lidarkd_edu.fusion import MakeFusion
from lidarkd_edu.losses import Distill, FeatureLoss
from lidarkd_edu.model import LidarKD
from lidarkd_edu.pooling import Pool
from lidarkd_edu.student import MakeTrunk
from lidarkd_edu.support.choices import Teachers
from lidarkd_edu.support.errors import LidarKDError

ANY_TEACHER = ("both", "image", "sequence")
USED_WITH = {
    "pool": ("both", "sequence"),
    "curves": ANY_TEACHER,
    "fusion": ANY_TEACHER,
    "distill": (*ANY_TEACHER, "camera"),
    "encoder": ("both", "image", "camera"),
    "trunk": (*ANY_TEACHER, "none", "camera", "self"),
    "feature_loss": ANY_TEACHER,
}
"""The values of `teachers` with which each part is called."""
MODULES = ("pool", "fusion", "encoder", "trunk")
"""These are given as classes, since the library builds them, after it has set the seed."""


@dataclass(frozen=True)
class Parts:
    """The caller's own parts. None stands for the library's."""

    pool: Pool | None = None
    curves: Sequence[Curve] | Curve | None = None
    fusion: MakeFusion | None = None
    distill: Distill | None = None
    encoder: MakeEncoder | None = field(default=None, kw_only=True)
    trunk: MakeTrunk | None = field(default=None, kw_only=True)
    feature_loss: FeatureLoss | None = field(default=None, kw_only=True)

    def given(self) -> dict[str, Any]:
        """The parts that are not the library's, by name. A single curve becomes a list."""
        parts = {part.name: getattr(self, part.name) for part in fields(Parts)}
        if callable(self.curves):
            parts["curves"] = [self.curves]
        return {name: part for name, part in parts.items() if part is not None}

    def check(self, teachers: Teachers) -> None:
        """Refuse a part that would never be called, or that cannot be."""
        for name, part in self.given().items():
            if teachers not in USED_WITH[name]:
                raise LidarKDError(
                    f"Your `{name}` would never be used with `teachers: {teachers}`. "
                    f"Leave it out, or set teachers to {' or '.join(USED_WITH[name])}."
                )
            if fault := _fault(name, part):
                raise LidarKDError(f"Your `{name}` is of type {type(part).__name__}. {fault}")

    def build(self, config: Config) -> LidarKD:
        """Build the model of `config` with these parts."""
        curves = self.given().get("curves")
        return LidarKD(config, self.pool, curves, self.fusion, self.encoder, self.trunk)


def _fault(name: str, part: Any) -> str | None:
    if name == "encoder" and isinstance(part, str):
        return "Give a name from timm as image.encoder in the config, or give a class here."
    if name in MODULES:
        built = isinstance(part, nn.Module) or not callable(part)
        return "Give a class, not an instance." if built else None
    functions = part if name == "curves" and isinstance(part, list | tuple) else [part]
    if not functions or not all(callable(f) and not isinstance(f, type) for f in functions):
        return f"Give a function{', or a list of them' * (name == 'curves')}."
    learns = isinstance(part, nn.Module) and any(p.requires_grad for p in part.parameters())
    if name == "feature_loss" and learns:
        return "Its weights would not be trained. Drop them: F_v already has a learned projection."
    return None
