"""Labels in a field of a PLY or PCD, as CloudCompare saves a corrected prediction."""

from itertools import product
from pathlib import Path

import numpy as np

from lidarkd_edu.data.formats.labels import as_uint32
from lidarkd_edu.data.formats.ply import ply_fields
from lidarkd_edu.data.formats.points import plain_name
from lidarkd_edu.data.formats.tables import read_header
from lidarkd_edu.support.errors import LidarKDError

CLOUDS = (".ply", ".pcd")
FIX = "Give each point a raw id in the scalar field 'label', or 0 for none."
CELL = 0.004
"""Metres. Text rounds coordinates, so points within half of this count as the same."""
GRIDS = [(1e-7, (0.0, 0.0, 0.0)), *((CELL, shift) for shift in product((0.0, 0.5), repeat=3))]
"""A cell's size and shift. Exact copies pair up first. Near ones share a cell in some grid."""
MAX_STRANGERS = 0.01
"""The share of a cloud's points that its scan may lack."""


def has_label_field(path: Path) -> bool:
    """Whether a file is a PLY or PCD whose header names a field of labels."""
    if path.suffix.lower() not in CLOUDS:
        return False
    try:
        header = read_header(path, "end_header" if path.suffix.lower() == ".ply" else "DATA")
    except (ValueError, OSError):  # Whoever reads the scan will say what is wrong with it.
        return False
    named = (words[1:] for words in header.lines if words[0] in ("property", "fields", "columns"))
    return any(plain_name(word) == "label" for words in named for word in words)


def read_label_field(path: Path) -> np.ndarray:
    """Return the raw id (M,) of each point of a PLY or PCD."""
    from lidarkd_edu.data.formats.pcd import pcd_fields  # It loads a library of its own.

    fields = (ply_fields if path.suffix.lower() == ".ply" else pcd_fields)(path)
    found = [values for name, values in fields.items() if plain_name(name) == "label"]
    if len(found) != 1:
        raise LidarKDError(f"{path} has the fields {list(fields)[:20]}, not one of labels. {FIX}")
    # CloudCompare gives NaN to the points that have no value.
    return as_uint32(np.where(np.isnan(found[0]), 0, found[0]), "a point cloud", path, FIX)


def carry_over(labels: np.ndarray, xyz: np.ndarray, scan: np.ndarray, path: Path) -> np.ndarray:
    """Give the labels (M,) of the points `xyz` (M, 3) in `path` to those of their `scan` (N, 3).

    Cutting and merging in an editor reorders points and drops some, so they are paired by place.
    """
    if np.array_equal(xyz, scan, equal_nan=True):
        return labels
    strangers = (_twins(xyz, scan) < 0) & _has_return(xyz)
    if strangers.sum() > MAX_STRANGERS * len(xyz):
        raise LidarKDError(
            f"{path} has {strangers.sum():,} points that its scan has not. It belongs to another "
            "scan, or was moved. Correct a copy of this scan, and save it with no shift."
        )
    return np.append(labels, np.uint32(0))[_twins(scan, xyz)]


def _twins(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each point of a (N, 3), the index (N,) of one in b (M, 3) at its place, or else -1."""
    twin, candidates = np.full(len(a), -1), np.flatnonzero(_has_return(b))
    left = np.flatnonzero(_has_return(a))
    for grid in GRIDS:
        if len(left) and len(candidates):
            cells, first = np.unique(_cell(b[candidates], *grid), return_index=True)
            wanted = _cell(a[left], *grid)
            place = np.searchsorted(cells, wanted) % len(cells)
            found = cells[place] == wanted
            twin[left[found]], left = candidates[first[place[found]]], left[~found]
    return twin


def _has_return(xyz: np.ndarray) -> np.ndarray:
    return (np.abs(xyz) < 1e9).all(axis=1) & xyz.any(axis=1)  # NaN fails the first.


def _cell(xyz: np.ndarray, size: float, shift: tuple[float, ...]) -> np.ndarray:
    """A hash (N,) of the cell of each point (N, 3)."""
    cells = np.floor(xyz.astype(float) / size + shift).astype(np.int64)
    return cells @ np.array([0x1E3779B97F4A7C15, 0x42B2AE3D27D4EB4F, 1])
