"""The one value that every branch reads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Photo:
    """A camera image."""

    rgb: Tensor
    """(3, H, W), uint8."""
    name: str | None = None
    """Set if the image is just as in its file, so that a frozen encoder may reuse its work."""


@dataclass(frozen=True)
class Batch:
    """The N prepared points of several scans, one scan after another."""

    points: Tensor
    """(N, 4): x, y, z and intensity."""
    scan: Tensor
    """(N,): the scan that each point belongs to."""
    labels: Tensor
    """(N,): class indices, -1 where unknown."""
    pixels: Tensor
    """(N, 2): row and column in the scan's photo, -1 for a point that the camera does not see."""
    photos: tuple[Photo | None, ...]
    """One for each scan."""
    answers: tuple[Tensor, Tensor] | None = None
    """From a teacher that was fitted beforehand: some points (M,), and their log P (M, K)."""

    @classmethod
    def of_points(cls, points: Tensor) -> Self:
        """Wrap one scan (N, 4) that has no labels and no camera."""
        unknown = points.new_full((1,), -1, dtype=torch.int64).expand(len(points))
        return cls(
            points, torch.zeros_like(unknown), unknown, unknown[:, None].expand(-1, 2), (None,)
        )

    @property
    def n_scans(self) -> int:
        return len(self.photos)

    @property
    def paired(self) -> Tensor:
        """(N,): whether each point has a pixel."""
        return self.pixels[:, 0] >= 0

    def take(self, index: Tensor) -> "Batch":
        """Keep the points `index` (M,), given in rising order."""
        fields = (self.points, self.scan, self.labels, self.pixels)
        points, scan, labels, pixels = (field.index_select(0, index) for field in fields)
        return Batch(points, scan, labels, pixels, self.photos)

    def to(self, device: torch.device) -> "Batch":
        """Move everything to `device`."""
        return self._map(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> "Batch":
        """Torch's loader calls this, so that the copy to a GPU can overlap with other work."""
        return self._map(Tensor.pin_memory)

    def _map(self, move: Callable[[Tensor], Tensor]) -> "Batch":
        points, scan, labels, pixels = map(move, (self.points, self.scan, self.labels, self.pixels))
        photos = tuple(p and replace(p, rgb=move(p.rgb)) for p in self.photos)
        answers = self.answers and (move(self.answers[0]), move(self.answers[1]))
        return Batch(points, scan, labels, pixels, photos, answers)
