"""Noticing damage to stored tensors. A safetensors file checks its header, but not its numbers."""

import json
from zlib import crc32

import torch
from torch import Tensor

SECTOR = 512
"""The fewest bytes that a disk loses at once."""


def with_checksum(tensors: dict[str, Tensor], metadata: dict[str, str]) -> dict[str, str]:
    """Return `metadata` with a checksum of itself and of `tensors`, which are on the CPU."""
    notes = {key: value for key, value in metadata.items() if key != "crc32"}
    total = crc32(json.dumps(notes, sort_keys=True).encode())
    for name in sorted(tensors):
        total = crc32(_bytes(tensors[name]).numpy().data, total)
    return notes | {"crc32": f"{total:08x}"}


def is_damaged(tensors: dict[str, Tensor], metadata: dict[str, str]) -> bool:
    """Whether a file's contents differ from what was saved."""
    if "crc32" in metadata:
        return with_checksum(tensors, metadata) != metadata
    # Files of 0.2.0 and before have no checksum. But training leaves no blank in a matrix.
    matrices = (t for name, t in tensors.items() if name.endswith("weight") and t.dim() > 1)
    return any(_has_blank(matrix) or not matrix.isfinite().all() for matrix in matrices)


def _has_blank(tensor: Tensor) -> bool:
    values = _bytes(tensor).numpy().tobytes()
    return bytes(min(SECTOR, len(values))) in values


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.detach().reshape(-1).view(torch.uint8)
