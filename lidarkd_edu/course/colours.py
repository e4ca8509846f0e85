"""An image encoder for simulated streets, in which a colour nearly gives the class away."""

import torch.nn.functional as F
from torch import Tensor, nn


class Colours(nn.Module):
    """A stand-in for DINOv2 that needs no download: waves of each 4 x 4 patch's colour."""

    def __init__(self) -> None:
        super().__init__()
        self.waves = nn.Linear(3, 96)

    def forward(self, images: Tensor) -> list[Tensor]:
        """(B, 3, H, W) -> one map (B, 96, H / 4, W / 4)."""
        patches = F.avg_pool2d(images, 4).movedim(1, -1)
        return [(4 * self.waves(patches)).sin().movedim(-1, 1)]
