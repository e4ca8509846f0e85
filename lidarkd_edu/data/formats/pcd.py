"""The Point Cloud Library's PCD: text, binary or compressed, organised or not."""

import struct
from io import BytesIO
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pypcd4 import MetaData, PointCloud

from lidarkd_edu.data.formats.points import (
    MAX_BYTES,
    bad_header,
    check_count,
    cut_short,
    from_columns,
    from_fields,
    reading,
)
from lidarkd_edu.data.formats.tables import (
    Header,
    check_end,
    parse_rows,
    read_header,
    text_rows,
)
from lidarkd_edu.data.viewpoint import in_sensor_frame

MAX_VALUES = 4096
"""For each point. PCL's longest descriptor has 1,980."""
SIZES = {"f": ("4", "8"), "i": ("1", "2", "4", "8"), "u": ("1", "2", "4", "8")}
NO_VIEWPOINT = (0, 0, 0, 1, 0, 0, 0)
GAP = "_"
"""The name of a field that only pads a point in PCL's memory."""


class Field(NamedTuple):
    name: str
    size: int
    type: str
    n_values: int


def read_pcd(path: Path) -> np.ndarray:
    """Read the points in their sensor's frame, if VIEWPOINT says where that is."""
    fields = pcd_fields(path)
    if not any(map(len, fields.values())) or np.array_equal(
        pose := read_viewpoint(path), NO_VIEWPOINT
    ):
        return from_fields(fields, path)
    with reading(path, "PCD"):
        # A map's coordinates need float64 until the sensor's place is taken from them.
        return from_columns(in_sensor_frame(from_fields(fields, path, float), pose, path).T)


def pcd_fields(path: Path) -> dict[str, np.ndarray]:
    """Return each field (N,) as it is stored, by name."""
    with reading(path, "PCD"):
        header = read_header(path, "DATA")
        entries = _entries(header)
        fields, n = _fields(entries, path), _count(entries, path)
        check_count(n, path)
        if not n:
            return dict.fromkeys("xyz", np.zeros(0))
        body, data = path.read_bytes()[header.size :], " ".join(entries["data"][:1])
        if data == "ascii":
            rows = text_rows(body)
            if len(rows) != n:
                raise cut_short(path, n)
            columns = list(parse_rows(rows, sum(f.n_values for f in fields), path).T)
        elif data == "binary":
            check_end(body, n * _point_bytes(fields), n, path)
            columns = _unpack(body, fields, n, data)
        elif data in ("binary_compressed", "binaryscompressed"):
            fields = _compressed_fields(body, fields, n, path)
            columns = _unpack(body, fields, n, data)
        else:
            raise bad_header(path, f"DATA {data}, not ascii, binary or binary_compressed")
        # A field of several values is a descriptor or a gap, never a coordinate or an intensity.
        names = [f.name if f.n_values == 1 else GAP for f in fields for _ in range(f.n_values)]
        return dict(zip(names, columns, strict=True))


def read_viewpoint(path: Path) -> np.ndarray:
    """Return the sensor's pose (7,) as the header states it: x, y, z, then a quaternion w, x, y, z.

    A header with none gives the identity. Some tools state a pose and do not move the points.
    """
    with reading(path, "PCD"):
        words = _entries(read_header(path, "DATA")).get("viewpoint") or NO_VIEWPOINT
    try:
        return np.array([str(word).replace(",", ".") for word in words], dtype=float).reshape(7)
    except ValueError:
        raise bad_header(path, "a VIEWPOINT that is not 7 numbers") from None


def _entries(header: Header) -> dict[str, list[str]]:
    """The words after each keyword. Remarks start with #."""
    return {key: list(takewhile(lambda w: w[0] != "#", words)) for key, *words in header.lines}


def _fields(entries: dict[str, list[str]], path: Path) -> list[Field]:
    """The fields that take up room. Where a line is left out, PCL assumes one float32 for each."""
    names = entries.get("fields") or entries.get("columns")
    if not names:
        raise bad_header(path, "no FIELDS")
    lines = {
        key: entries.get(key, [default] * len(names))
        for key, default in [("size", "4"), ("type", "f"), ("count", "1")]
    }
    for key, words in lines.items():
        if len(words) != len(names):
            raise bad_header(path, f"{len(names)} FIELDS but {len(words)} values of {key.upper()}")
    fields = []
    for name, size, kind, count in zip(names, *lines.values(), strict=True):
        if count == "0":
            continue
        if size not in SIZES.get(kind, ()) or not count.isdigit():
            raise bad_header(
                path, f"the impossible SIZE {size}, TYPE {kind.upper()}, COUNT {count} for {name}"
            )
        fields.append(Field(name, int(size), kind.upper(), int(count)))
    if sum(f.n_values for f in fields) > MAX_VALUES:
        raise bad_header(path, f"a COUNT of over {MAX_VALUES:,} values for each point")
    return fields


def _count(entries: dict[str, list[str]], path: Path) -> int:
    """The number of points, which a header may state in either of two ways."""
    stated = {
        key: " ".join(entries[key]) for key in ("width", "height", "points") if key in entries
    }
    shown = ", ".join(f"{key.upper()} {value}" for key, value in stated.items())
    if not all(value.isdigit() for value in stated.values()):
        raise bad_header(path, f"{shown}, which must be whole numbers")
    if not stated.keys() & {"width", "points"}:
        raise bad_header(path, "neither POINTS nor WIDTH")
    grid = int(stated.get("width", 0)) * int(stated.get("height", 1))
    n = int(stated.get("points", grid))
    if grid and grid != n:
        raise bad_header(path, f"{shown}, but POINTS must be WIDTH times HEIGHT")
    return n


def _point_bytes(fields: list[Field]) -> int:
    return sum(f.size * f.n_values for f in fields)


def _compressed_fields(body: bytes, fields: list[Field], n: int, path: Path) -> list[Field]:
    """The fields that compressed data holds: PCL leaves the gaps out, and other writers do not."""
    packed, unpacked = struct.unpack_from("<II", body)
    # LZF shrinks nothing 100 times, so a false size is caught before memory is spent on it.
    if packed <= len(body) - 8 and unpacked <= min(100 * packed, MAX_BYTES):
        for stored in (fields, [f for f in fields if f.name != GAP]):
            if unpacked == n * _point_bytes(stored):
                return stored
    raise cut_short(path, n)


def _unpack(body: bytes, fields: list[Field], n: int, data: str) -> list[np.ndarray]:
    """Return a column (N,) for each value of a point."""
    _, sizes, types, counts = zip(*fields, strict=True)
    names = [f"field{index}" for index in range(len(fields))]  # The real ones may repeat.
    layout = MetaData(
        fields=names, size=sizes, type=types, count=counts, points=n, width=n, data=data
    )
    records = PointCloud.from_fileobj(BytesIO(layout.compose_header().encode() + body)).pc_data
    return [records[name] for name in records.dtype.names]
