"""Reading and writing the files of one frame: scan, labels and image."""

from pathlib import Path

import numpy as np

from lidarkd_edu.data.classes import Classes, to_indices, unmapped_ids
from lidarkd_edu.data.formats.arrays import read_bin, read_npy
from lidarkd_edu.data.formats.points import MAX_BYTES, check_count
from lidarkd_edu.data.sweep import check_sweep
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.files import write_whole

SUFFIXES = (".bin", ".pcd", ".ply", ".npy")
KINDS = "a .bin, .pcd, .ply or .npy scan"
POINT_BYTES, LABEL_BYTES = 16, 4


def read_scan(path: Path | str, columns: int | None = None) -> np.ndarray:
    """Return x, y, z and intensity (N, 4), in the file's order. With no intensity, that is 0.

    `columns` states how many values a point has in a .bin or .npy, if that cannot be told.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if not path.is_file():
        raise LidarKDError(f"{path} does not exist or is not a file. Give {KINDS}.")
    if suffix not in SUFFIXES:
        raise LidarKDError(f"{path} is not {KINDS}. Export it as one of those.")
    size = path.stat().st_size
    if not size:
        raise LidarKDError(f"{path} has 0 bytes. It is cut short, so copy or unpack it again.")
    if size > MAX_BYTES:
        raise LidarKDError(
            f"{path} has {size:,} bytes, and the limit is {MAX_BYTES:,}. Give a single sweep."
        )
    if suffix == ".pcd":
        from lidarkd_edu.data.formats.pcd import read_pcd  # Each loads a library of its own.

        points = read_pcd(path)
    elif suffix == ".ply":
        from lidarkd_edu.data.formats.ply import read_ply

        points = read_ply(path)
    else:
        points = (read_bin if suffix == ".bin" else read_npy)(path, columns)
    if not len(points):
        raise LidarKDError(f"{path} holds no points. Export it again, or leave it out.")
    check_sweep(points, path)
    return points


def check_labels(path: Path, scan: Path, n_points: int | None = None) -> None:
    """Make sure that a label file holds one value for each point of its scan."""
    if not path.is_file():
        raise LidarKDError(f"{path} does not exist or is not a file. Give the scan's .label file.")
    size = path.stat().st_size
    if n_points is None:
        # Sizes settle it for a sound KITTI frame, so that 20,000 of those need not be read.
        kitti = scan.suffix == ".bin" and size > 0 and size % LABEL_BYTES == 0
        kitti = kitti and scan.stat().st_size == size // LABEL_BYTES * POINT_BYTES
        n_points = size // LABEL_BYTES if kitti else len(read_scan(scan))
    check_count(n_points, scan)
    if size != LABEL_BYTES * n_points:
        raise LidarKDError(
            f"{path} has {size} bytes, but the {n_points} points of {scan} need "
            f"{LABEL_BYTES * n_points}, as uint32. One of the two is cut short, or they do not "
            "belong together. Unpack data_odometry_labels.zip, or write the labels, again."
        )


def read_labels(path: Path, scan: Path, n_points: int | None = None) -> np.ndarray:
    """Return each point's value, shape (N,): its raw id, under 16 bits of instance number."""
    check_labels(path, scan, n_points)
    return np.fromfile(path, dtype="<u4")


def read_indices(
    path: Path, scan: Path, classes: Classes, n_points: int | None = None
) -> tuple[np.ndarray, set[int]]:
    """Return each point's class index (N,), and the raw ids in the file that no class has."""
    raw = read_labels(path, scan, n_points)
    indices = to_indices(raw, classes)
    unmapped = unmapped_ids(raw, indices, classes)
    largest_raw_id = max(max(c.raw_ids) for c in classes)
    if unmapped and raw.max() <= len(classes) < largest_raw_id:
        first = classes[0]
        raise LidarKDError(
            f"{path} holds the ids {sorted(unmapped)}, which no class has, and none above "
            f"{len(classes)}. These look like train ids, which count the classes. Write raw ids: "
            f"{first.name} is {first.raw_ids[0]}. "
            "For classes of your own, train with `classes` in a config, and give that --model."
        )
    return indices, unmapped


def write_labels(path: Path, raw_ids: np.ndarray) -> None:
    """Write raw ids (N,) in the benchmark's format."""
    write_whole(path, raw_ids.astype("<u4").tobytes())


def read_image(path: Path) -> np.ndarray:
    """Return RGB values, shape (H, W, 3)."""
    from PIL import Image  # Segmenting a scan needs no images.

    try:
        with Image.open(path) as image:
            return np.array(image.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise LidarKDError(
            f"{path} is not a readable image ({error}). Unpack data_odometry_color.zip again, "
            "or delete the file to train on that scan without its image."
        ) from None
