"""Reading and writing the files of one frame: scan, labels and image."""

from pathlib import Path

import numpy as np

from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.files import write_whole

POINT_BYTES, LABEL_BYTES = 16, 4


def count_points(path: Path) -> int:
    """Return how many points a scan file holds, after checking its name and size."""
    if not path.is_file():
        raise LidarKDError(f"{path} does not exist or is not a file. Give a KITTI .bin scan.")
    if path.suffix.lower() != ".bin" or path.name.lower().endswith(".pcd.bin"):
        raise LidarKDError(
            f"{path} is not a KITTI scan. Convert it to a .bin of float32 x, y, z and intensity, "
            "or pass its points to lidarkd_edu.Segmenter."
        )
    size = path.stat().st_size
    if size % POINT_BYTES or not size:
        raise LidarKDError(
            f"{path} has {size} bytes, but a scan holds one or more points of {POINT_BYTES} bytes. "
            "It is cut short or is not a KITTI scan. Copy it, or unpack "
            "data_odometry_velodyne.zip, again."
        )
    return size // POINT_BYTES


def read_scan(path: Path | str) -> np.ndarray:
    """Return x, y, z and intensity, shape (N, 4)."""
    n_points = count_points(Path(path))
    return np.fromfile(path, dtype="<f4").reshape(n_points, 4)


def check_labels(path: Path, scan: Path) -> None:
    """Make sure that a label file holds one value for each point of its scan."""
    if not path.is_file():
        raise LidarKDError(f"{path} does not exist or is not a file. Give the scan's .label file.")
    size, n_points = path.stat().st_size, count_points(scan)
    if size != LABEL_BYTES * n_points:
        raise LidarKDError(
            f"{path} has {size} bytes, but the {n_points} points of {scan} need "
            f"{LABEL_BYTES * n_points}. One of the two is cut short, or they do not belong "
            "together. Unpack or write them again."
        )


def read_labels(path: Path, scan: Path) -> np.ndarray:
    """Return each point's value, shape (N,): its raw id, under 16 bits of instance number."""
    check_labels(path, scan)
    return np.fromfile(path, dtype="<u4")


def write_labels(path: Path, raw_ids: np.ndarray) -> None:
    """Write raw ids (N,) in the benchmark's format."""
    write_whole(path, raw_ids.astype("<u4").tobytes())


def read_image(path: Path) -> np.ndarray:
    """Return RGB values, shape (H, W, 3)."""
    from PIL import Image  # Segmenting a scan needs no images.

    try:
        with Image.open(path) as image:
            return np.array(image.convert("RGB"))
    except OSError as error:
        raise LidarKDError(
            f"{path} is not a readable image ({error}). Unpack data_odometry_color.zip again, "
            "or delete the file to train on that scan without its image."
        ) from None
