"""Reading and writing the files of one frame: scan, labels and image."""

from pathlib import Path

import numpy as np

from lidarkd_edu.classes import SEMANTIC_KITTI, Classes
from lidarkd_edu.data.classes import to_indices, unmapped_ids
from lidarkd_edu.data.formats.arrays import read_bin, read_npy
from lidarkd_edu.data.formats.corrections import CLOUDS, carry_over, read_label_field
from lidarkd_edu.data.formats.labels import decode_labels, starts_as_uint32
from lidarkd_edu.data.formats.ply import read_ply
from lidarkd_edu.data.formats.points import MAX_BYTES, check_count
from lidarkd_edu.data.sweep import check_sweep
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import write_whole

SUFFIXES = (".bin", ".pcd", ".ply", ".npy")
KINDS = "a .bin, .pcd, .ply or .npy scan"
POINT_BYTES = 16
IGNORE_MARKS = (255, 0xFFFF)
"""Train ids often come with 255 or -1 for "unlabeled"."""


def read_scan(path: Path | str, columns: int | None = None) -> np.ndarray:
    """Return x, y, z and intensity (N, 4), in the file's order. With no intensity, that is 0.

    `columns` states how many values a point has in a .bin or .npy, if that cannot be told.
    """
    path = Path(path).expanduser()
    points = read_points(path, columns)
    check_sweep(points, path)
    return points


def read_points(path: Path, columns: int | None = None) -> np.ndarray:
    """Like `read_scan`, for any cloud, such as a part of a sweep."""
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
        from lidarkd_edu.data.formats.pcd import read_pcd  # It loads a library of its own.

        points = read_pcd(path)
    elif suffix == ".ply":
        points = read_ply(path)
    else:
        points = (read_bin if suffix == ".bin" else read_npy)(path, columns)
    if not len(points):
        raise LidarKDError(f"{path} holds no points. Export it again, or leave it out.")
    return points


def check_labels(path: Path, scan: Path, n_points: int | None = None) -> None:
    """Make sure that a file of labels is sound, and belongs to its scan."""
    kind = _label_kind(path)
    if kind == ".json":  # Whether its names are classes depends on the student.
        from lidarkd_edu.data.formats.labelme import read_marks

        read_marks(path)
    elif kind in CLOUDS:
        read_labels(path, scan)
    elif not starts_as_uint32(path, n_points := _count_points(path, scan, n_points)):
        decode_labels(path, scan, n_points)


def read_labels(
    path: Path, scan: Path, n_points: int | None = None, classes: Classes = SEMANTIC_KITTI
) -> np.ndarray:
    """Return each point's uint32, shape (N,): its raw id, under 16 bits of instance number.

    The file may hold them as another type of number, as text, as a .npy, or in a field of a PLY
    or PCD. Or it is labelme's, with marks on the scan's photograph that name some of `classes`.
    """
    kind = _label_kind(path)
    if kind == ".json":
        from lidarkd_edu.data.marks import read_marked  # It needs the camera, and torch.

        return read_marked(path, scan, classes)
    if kind not in CLOUDS:
        return decode_labels(path, scan, _count_points(path, scan, n_points))
    xyz, labels = read_points(path)[:, :3], read_label_field(path)
    return labels if path == scan else carry_over(labels, xyz, read_scan(scan)[:, :3], path)


def _label_kind(path: Path) -> str:
    if not path.is_file():
        raise LidarKDError(f"{path} does not exist or is not a file. Give the scan's .label file.")
    return path.suffix.lower()


def _count_points(labels: Path, scan: Path, n_points: int | None) -> int:
    """The number of points that a label file must have."""
    if n_points is None:
        # Sizes settle it for a sound KITTI frame, so that 20,000 of those need not be read.
        n_points, rest = divmod(scan.stat().st_size, POINT_BYTES)
        kitti = scan.suffix == ".bin" and n_points > 0 and not rest
        if not (kitti and starts_as_uint32(labels, n_points)):
            n_points = len(read_scan(scan))
    check_count(n_points, scan)
    return n_points


def read_indices(
    path: Path, scan: Path, classes: Classes, n_points: int | None = None
) -> tuple[np.ndarray, set[int]]:
    """Return each point's class index (N,), and the raw ids in the file that no class has."""
    raw = read_labels(path, scan, n_points, classes)
    indices = to_indices(raw, classes)
    unmapped = unmapped_ids(raw, indices, classes)
    if unmapped.difference(IGNORE_MARKS) and _counts_the_classes(raw, classes):
        first = classes[0]
        raise LidarKDError(
            f"{path} holds the ids {sorted(unmapped)}, which no class has, and none above "
            f"{len(classes)} but for any that mean 'ignore'. "
            "These look like train ids, which count the classes. Write raw ids: "
            f"{first.name} is {first.raw_ids[0]}. "
            "For classes of your own, train with `classes` in a config, and give that --model."
        )
    return indices, unmapped


def _counts_the_classes(raw: np.ndarray, classes: Classes) -> bool:
    largest = raw[~np.isin(raw.astype(np.uint16), IGNORE_MARKS)].max(initial=0)
    return bool(largest <= len(classes) < max(max(c.raw_ids) for c in classes))


def write_labels(path: Path, raw_ids: np.ndarray) -> None:
    """Write raw ids (N,) in the benchmark's format."""
    write_whole(path, raw_ids.astype("<u4").tobytes())


def read_image(path: Path) -> np.ndarray:
    """Return 8-bit RGB values, shape (H, W, 3), the way up that a viewer shows them."""
    from lidarkd_edu.data.formats.images import decode_image  # Segmenting a scan needs no images.

    try:
        return decode_image(path)
    except Exception as error:  # The decoders fail on a damaged file with errors of every type.
        raise LidarKDError(
            f"{path} is not a readable image ({error}). Unpack data_odometry_color.zip again, "
            "or delete the file to train on that scan without its image."
        ) from None
