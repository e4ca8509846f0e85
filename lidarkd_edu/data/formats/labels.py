"""Label files: the benchmark's bare uint32, and what `tofile`, `save` and `savetxt` make of labels.

A bare file does not say its type. Its size gives the bytes for each point, and its values the rest.
"""

import re
from io import BytesIO
from pathlib import Path

import numpy as np

from lidarkd_edu.data.formats.points import reading
from lidarkd_edu.support.errors import LidarKDError

LABEL_BYTES = 4
MAX_LABEL_BYTES = 64
"""For each point. `savetxt` takes 25."""
BLOCK = 4096
SMALL_ID = 1024
"""Datasets number their classes below this. It only serves as evidence of a type."""
FIX = "Write one raw id for each point, 0 for none, with labels.astype('<u4').tofile(path)."
OTHER_FILES = {
    (b"PK\x03\x04",): "a zip, as from np.savez or torch.save",
    (b"\x80\x04\x95", b"\x80\x05\x95"): "a pickle",
    (b"\xff\xfe", b"\xfe\xff"): "UTF-16 text",
    (b"\x89PNG",): "an image",
}


def starts_as_uint32(path: Path, n_points: int) -> bool:
    """Whether a file is the benchmark's, judged by its size and its first labels alone."""
    if path.stat().st_size != LABEL_BYTES * n_points:
        return False
    with path.open("rb", buffering=0) as file:
        while (block := file.read(BLOCK)) == bytes(BLOCK):  # 0 is the same in every type.
            pass
    return not _is_text(block) and _bare_type(block, LABEL_BYTES) == "<u4"


def decode_labels(path: Path, scan: Path, n_points: int) -> np.ndarray:
    """Return the labels (N,) of the `n_points` of `scan` as uint32, whatever their stored type."""
    if path.stat().st_size > MAX_LABEL_BYTES * n_points + BLOCK:
        raise _wrong_size(path, scan, n_points)
    data = path.read_bytes()
    width, rest = divmod(len(data), max(n_points, 1))
    if data.startswith(b"\x93NUMPY"):
        with reading(path, "NumPy"):
            values, kind = np.load(BytesIO(data), allow_pickle=False), "a .npy"
    elif width > 1 and _is_text(data):  # Common ids, as uint8, are printable too.
        values, kind = _parse_text(data, path), "text"
    elif not rest and (dtype := _bare_type(data, width)):
        values = np.frombuffer(data, dtype)
        kind = values.dtype.name
    else:
        raise _wrong_size(path, scan, n_points)
    if values.size != n_points:
        raise LidarKDError(
            f"{path} is {kind} with {values.size:,} values, but {scan} has {n_points:,} points. "
            f"{FIX}"
        )
    return as_uint32(values.ravel(), kind, path)


def _is_text(data: bytes) -> bool:
    """Size cannot tell: "40" and Windows' line ending are four bytes too."""
    return bool(data) and not re.search(rb"[\x00-\x08\x0e-\x1f]|\xff", data[:BLOCK])


def _parse_text(data: bytes, path: Path) -> np.ndarray:
    """Read numbers in a column, a row or a JSON list."""
    text = re.sub("#.*", "", data.decode("utf-8-sig", "replace"))
    try:
        return np.array(re.findall(r'[^\s,;"\[\]]+', text), dtype=float)
    except ValueError as error:
        raise LidarKDError(
            f"{path} is text, but not only of numbers ({str(error)[:80]}). {FIX}"
        ) from None


def _bare_type(data: bytes, width: int) -> str | None:
    """The type of values that take `width` bytes. None, if they may be another scan's uint32."""
    if width not in (1, 2, 4, 8):
        return None
    if width < 4 and not _fills_every_place(np.frombuffer(data, f"<u{width}")):
        return None
    if width > 1 and _are_floats(data, width):
        return f"<f{width}"
    if width == 8:  # The upper half of an int64 label holds only its sign.
        return "<i8" if np.isin(np.frombuffer(data, "<i4")[1::2], (0, -1)).all() else None
    return ">u4" if width == 4 and _is_big_endian(data) else f"<u{width}"


def _fills_every_place(values: np.ndarray) -> bool:
    """Half or a quarter of a uint32 file has its ids only in every second or fourth place."""
    ids, counts = np.unique(values[values != 0], return_counts=True)
    if not len(ids):
        return False
    per_uint32 = LABEL_BYTES // values.itemsize
    places = np.flatnonzero(values == ids[counts.argmax()]) % per_uint32
    return int(np.bincount(places).max()) < 0.9 * len(places)


def _are_floats(data: bytes, width: int) -> bool:
    """An integer label, taken for a float, is tiny or, under a high instance number, not whole."""
    bits = np.frombuffer(data, f"<u{width}")
    if ((bits > 0) & (bits < SMALL_ID)).any():
        return False
    bits = bits[bits != 0]
    values, low = bits.view(f"<f{width}"), bits.astype(np.uint16)
    with np.errstate(invalid="ignore"):
        size = np.abs(values.astype(float))
        sane = (size > 1e-3) & (size < 2**32) | np.isnan(size) & (low == 0)
        evidence = sane & ((size % 1 == 0) | (low == 0) | (low >= SMALL_ID))
    return evidence.sum() > len(bits) / 2


def _is_big_endian(data: bytes) -> bool:
    """Read the wrong way round, ids land among the instance bits, and leave their own place 0."""
    little, big = (np.frombuffer(data, order + "u4") for order in "<>")
    if ((little > 0) & (little < 256)).any():
        return False
    return bool(np.count_nonzero((big > 0) & (big < 256)) > np.count_nonzero(little) / 10)


def as_uint32(values: np.ndarray, kind: str, path: Path, fix: str = FIX) -> np.ndarray:
    """Turn numbers (N,) of any type into labels, unless one of them can be none."""
    if values.dtype == np.uint32:
        return values.copy()
    if values.dtype.kind not in "biuf":
        raise LidarKDError(f"{path} is {kind} of {values.dtype}, not of numbers. {fix}")
    # A float holds whole numbers exactly only so far. Beyond, instance bits have pushed out the id.
    exact = 2.0 ** (np.finfo(values.dtype).nmant + 1) if values.dtype.kind == "f" else np.inf
    with np.errstate(invalid="ignore"):
        labels = values.astype(np.uint32)
    wrong = (labels != values) | (labels > exact)
    if wrong.any():
        value = values[wrong.argmax()]
        why = "too large to have kept its raw id" if value > exact else "no raw id"
        raise LidarKDError(f"{path} is {kind} and holds {value}, which is {why}. {fix}")
    return labels


def _wrong_size(path: Path, scan: Path, n_points: int) -> LidarKDError:
    with path.open("rb") as file:
        start = file.read(4)
    size = path.stat().st_size
    for marks, kind in OTHER_FILES.items():
        if start.startswith(marks):
            return LidarKDError(f"{path} is {kind}, not bare uint32. {FIX}")
    types = {n_points: "uint8", 2 * n_points: "uint16", 8 * n_points: "int64 or float64"}
    doubt = (
        f" Its size fits {types[size]}, but its values do not prove it." if size in types else ""
    )
    return LidarKDError(
        f"{path} has {size} bytes, but the {n_points} points of {scan} need "
        f"{LABEL_BYTES * n_points}, as uint32.{doubt} One of the two is cut short, or they do not "
        "belong together. Unpack data_odometry_labels.zip, or write the labels, again."
    )
