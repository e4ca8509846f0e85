"""The camera as a teacher: a small head on frozen DINOv2 features, read at each point's pixel.

    python -m scripts.shipped.camera KITTI UNLABELLED --out camera

It learns from KITTI's training scans, and saves its answers for sequence 08 and for UNLABELLED.
"""

from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Annotated

import numpy as np
import timm
import torch
import torch.nn.functional as F
import typer
from torch import Tensor, nn

from lidarkd_edu import load_config, read_scan
from lidarkd_edu.branches.image import read_pixels
from lidarkd_edu.data.calibration import project, read_projection
from lidarkd_edu.data.preparation import prepare_scan
from lidarkd_edu.data.scan_files import read_image, read_indices
from lidarkd_edu.data.tree import SPLITS, Frame, find_frames, unlabelled_frames
from scripts.shipped.answers import save_answers

ENCODER, SIZE, PATCH = "vit_base_patch14_dinov2.lvd142m", (364, 1218), 14
CONFIG = load_config()
WINDOW = 5
"""Pixels. A point is hidden by a much nearer one in its own or a neighbouring square this wide."""
POINTS_PER_CLASS = 300
"""The head is fitted to at most so many points of each class in each scan."""


@dataclass(frozen=True)
class Seen:
    """The M points of a scan that the camera really sees."""

    index: Tensor
    """(M,): their rows in the scan."""
    features: Tensor
    """(M, C)."""


def look(frame: Frame, store: Path) -> Seen:
    """Describe the points of a frame that its photograph shows."""
    raw = read_scan(frame.scan)
    scan = prepare_scan(torch.from_numpy(raw), CONFIG.preparation)
    prepared = scan.points[scan.row]
    height, width, _ = read_image(frame.image).shape
    pixels = torch.from_numpy(
        project(raw[:, :3], read_projection(frame.calibration), height, width)
    )
    index = ((pixels[:, 0] >= 0) & (scan.row >= 0)).nonzero()[:, 0]
    index = index[_unhidden(pixels[index], prepared[index, :3].norm(dim=1))]
    patches = _encode(frame.image, store)
    scale = torch.tensor([len(patches) / height, patches.shape[1] / width])
    from_image = read_pixels(patches, (pixels[index] + 0.5) * scale - 0.5)
    # Patches blur the border between a thing and the ground under it. The height tells them apart.
    above_ground = prepared[index, 2:3] + CONFIG.preparation.sensor_height
    heights = (above_ground / torch.tensor([0.15, 0.5, 2.0])).tanh()
    return Seen(index, torch.cat([from_image, heights], dim=1))


def fit_head(frames: list[Frame], store: Path) -> nn.Module:
    """Learn, from labelled frames, to turn features (M, C) into logits (M, K)."""
    torch.manual_seed(0)
    X, y = map(torch.cat, zip(*(_examples(frame, store) for frame in frames), strict=True))
    head = nn.Sequential(
        nn.BatchNorm1d(X.shape[1]),
        nn.Dropout(0.5),  # There are only ten places to learn from.
        nn.Linear(X.shape[1], 256),
        nn.GELU(),
        nn.Dropout(0.3),
        nn.Linear(256, len(CONFIG.classes)),
    )
    steps, optimizer = 1500, torch.optim.AdamW(head.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps)
    for rows in torch.randint(len(X), (steps, 512)):
        optimizer.zero_grad()
        F.cross_entropy(head(X[rows]), y[rows], label_smoothing=0.05).backward()
        optimizer.step()
        schedule.step()
    return head.eval().requires_grad_(False)


def _examples(frame: Frame, store: Path) -> tuple[Tensor, Tensor]:
    """Draw features (M, C) and their class indices (M,), about equally of each class."""
    seen, (labels, _) = look(frame, store), read_indices(frame.labels, frame.scan, CONFIG.classes)
    shuffled = torch.randperm(len(seen.index), generator=torch.Generator().manual_seed(0))
    labels = torch.from_numpy(labels)[seen.index]
    classes = labels[labels >= 0].unique()
    rows = torch.cat([shuffled[labels[shuffled] == c][:POINTS_PER_CLASS] for c in classes])
    return seen.features[rows], labels[rows]


def _unhidden(pixels: Tensor, distance: Tensor) -> Tensor:
    """The LiDAR stands higher than the camera, so it sees points that the picture does not show."""
    row, column = (pixels // WINDOW).T
    nearest = torch.full((int(row.max()) + 1, int(column.max()) + 1), torch.inf)
    nearest.view(-1).scatter_reduce_(0, row * nearest.shape[1] + column, distance, "amin")
    around = -F.max_pool2d(-nearest[None], 3, 1, 1)[0, row, column]
    return distance < torch.maximum(1.15 * around, around + 1)


def _encode(image: Path, store: Path) -> Tensor:
    """A photograph's features (rows, columns, C). They take seconds, so `store` keeps them."""
    file = store / f"{sha256(image.read_bytes()).hexdigest()}.npy"
    if not file.exists():
        encoder = _encoder()
        mean, std = (torch.tensor(encoder.pretrained_cfg[key]) for key in ("mean", "std"))
        x = ((torch.from_numpy(read_image(image)) / 255 - mean) / std).permute(2, 0, 1)
        tokens = encoder.forward_features(F.interpolate(x[None], SIZE, mode="bilinear"))
        patches = tokens[0, encoder.num_prefix_tokens :].unflatten(0, (SIZE[0] // PATCH, -1))
        store.mkdir(parents=True, exist_ok=True)
        np.save(file, patches.half().numpy())
    return torch.from_numpy(np.load(file))


@cache
def _encoder() -> nn.Module:
    encoder = timm.create_model(ENCODER, pretrained=True, img_size=SIZE)
    return encoder.eval().requires_grad_(False)


def main(kitti: Path, unlabelled: Path, out: Annotated[Path, typer.Option()]) -> None:
    store = out / "features"
    head = fit_head([f for f in find_frames(kitti, SPLITS["train"]) if f.image.exists()], store)
    for frame in find_frames(kitti, SPLITS["valid"]) + unlabelled_frames(unlabelled):
        if frame.image.exists():
            seen = look(frame, store)
            save_answers(out, frame, seen.index, head(seen.features).log_softmax(1))


if __name__ == "__main__":
    typer.run(main)
