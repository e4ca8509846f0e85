"""Bare arrays: KITTI's and nuScenes' .bin, and NumPy's .npy."""

from math import prod
from pathlib import Path

import numpy as np

from lidarkd_edu.data.formats.points import check_count, from_columns, from_records, reading
from lidarkd_edu.support.errors import LidarKDError

WIDTHS = (3, 4, 5, 6, 7, 8, 9)
PLAIN_WIDTHS = (3, 4, 5)
"""x, y, z, then intensity, then the ring. In a wider array the fourth may be anything."""
BLOCK = 2520
"""A multiple of every width, so that a block of this many values starts with a point."""


def read_bin(path: Path, columns: int | None) -> np.ndarray:
    """Read float32 values, `columns` to a point. The file itself does not say how many."""
    size = path.stat().st_size
    values = np.memmap(path, "<f4", "r", shape=size // 4) if size >= 4 else np.zeros(0, "<f4")
    sample = _blocks(values)
    width = columns or _guess_width(sample) or (5 if path.name.lower().endswith(".pcd.bin") else 4)
    check_count(len(values) // width, path)
    if _is_something_else(values, sample):
        raise LidarKDError(
            f"{path} does not hold float32 numbers, point after point. It may be float64, written "
            "column by column, or another format. "
            "Write it with points.astype('<f4').tofile(path), or as .npy."
        )
    if not columns:
        _require_plain(width, path)
    if size % (4 * width):
        raise LidarKDError(
            f"{path} has {size} bytes, which is no whole number of points of {width} float32 "
            "values. It is cut short, so copy it, or unpack data_odometry_velodyne.zip, again. "
            "Or state the values of a point with --columns."
        )
    points = np.fromfile(path, "<f4").reshape(-1, width)
    return points if width == 4 else from_columns(points.T)


def read_npy(path: Path, columns: int | None) -> np.ndarray:
    """Read an array (N, C), an organised one (H, W, C), or one with named fields."""
    with reading(path, "NumPy"):
        array = np.lib.format.open_memmap(path, mode="r")  # It never unpickles.
        check_count(array.size if array.dtype.names else prod(array.shape[:-1]), path)
        if array.dtype.names:
            return from_records(array, path)
    if array.dtype.kind not in "fiu" or array.ndim < 2 or not 3 <= array.shape[-1] <= 16:
        raise LidarKDError(
            f"{path} holds {array.dtype} of shape {array.shape}. "
            "Save numbers of shape (N, 4): x, y, z and intensity for each point."
        )
    if columns != array.shape[-1]:
        _require_plain(array.shape[-1], path)
    return from_columns(array.reshape(-1, array.shape[-1]).T)


def _require_plain(width: int, path: Path) -> None:
    if width not in PLAIN_WIDTHS:
        raise LidarKDError(
            f"{path} has {width} values for each point. If the first four are x, y, z and "
            f"intensity, `predict` and `show` take --columns {width}. Or save only those four."
        )


def _is_something_else(values: np.ndarray, sample: np.ndarray) -> bool:
    """Other bytes, taken for float32, often give sizes that no measurement has."""
    if values[:4].tobytes().startswith((b"\x93NUMPY", b"ply\n", b"ply\r", b"# .PCD", b"VERSION")):
        return True
    size = np.abs(sample[np.isfinite(sample) & (sample != 0)])
    if ((size > 1e15) | (size < 1e-18)).sum() > len(sample) / 10:
        return True
    # Written column by column, a value's neighbours are those of the next points, and alike.
    return len(size) > 1000 and np.median(np.abs(np.diff(size))) < 0.02 * np.median(size)


def _blocks(values: np.ndarray) -> np.ndarray:
    """A few thousand values from all over the file, each still in its column."""
    if len(values) < 4 * BLOCK:
        return np.array(values)
    blocks = values[: len(values) // BLOCK * BLOCK].reshape(-1, BLOCK)
    return np.array(blocks[:: len(blocks) // 4]).ravel()


def _guess_width(values: np.ndarray) -> int | None:
    """With the right width, the columns differ: z is small, and intensity is never negative.

    With a wrong one, each column is a blend of them all. Without clear evidence, return None.
    """
    values = np.nan_to_num(values[: len(values) // 4 * 4], posinf=0, neginf=0)
    # Points with no return may recur at any period, so they must not count.
    place = np.flatnonzero(values.reshape(-1, 4)[:, :3].any(1).repeat(4))
    if len(place) < 100:
        return None
    seen = values[place].astype(float)
    traits = [seen < 0, seen == 0, np.log(np.abs(seen) + (seen == 0))]
    traits = [(trait - trait.mean()) / (trait.std() + 1e-9) for trait in traits]

    def contrast(width: int) -> float:
        """The variance between the columns' means. Chance gives about 3 for each column."""
        column = place % width
        size = np.bincount(column).clip(min=1)
        return sum(float((np.bincount(column, trait) ** 2 / size).sum()) for trait in traits)

    contrasts = {width: contrast(width) for width in WIDTHS}
    best = max(contrasts.values())
    if best < 70:
        return None
    if contrasts[4] > best / 2:
        return 4
    # Six columns also divide a file of three, so the narrowest good width wins.
    return next(width for width in WIDTHS if contrasts[width] > best / 2)
