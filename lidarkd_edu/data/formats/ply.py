"""PLY, as CloudCompare, PCL, Open3D and MeshLab write it, and the coloured one that we write."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from lidarkd_edu.classes import Classes
from lidarkd_edu.data.formats.points import bad_header, check_count, cut_short, from_fields, reading
from lidarkd_edu.data.formats.tables import (
    Header,
    check_end,
    parse_rows,
    read_header,
    text_rows,
)
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import write_whole

BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
C_TYPES = {
    **{"char": "int8", "short": "int16", "int": "int32", "float": "float32", "double": "float64"},
    **{"uchar": "uint8", "ushort": "uint16", "uint": "uint32"},
}
"""PLY has two names for each type. The other is also NumPy's."""
TYPES = {*C_TYPES.values(), "int64", "uint64", "float16"}


class Property(NamedTuple):
    name: str
    type: np.dtype
    length_type: np.dtype | None = None
    """Only a list has this: in each row, its length comes before its values."""


class Element(NamedTuple):
    """A table in the file: the vertices, a mesh's faces, or PCL's camera."""

    name: str
    n_rows: int
    properties: list[Property]


def read_ply(path: Path) -> np.ndarray:
    """Read the vertices, and pass over all else."""
    return from_fields(ply_fields(path), path)


def ply_fields(path: Path) -> dict[str, np.ndarray]:
    """Return each property (N,) of the vertices, by name."""
    with reading(path, "PLY"):
        header = read_header(path, "end_header")
        form = next((words[1] for words in header.lines if words[0] == "format"), "none")
        if form not in BYTE_ORDERS:
            raise bad_header(path, f"the format {form}, not {' or '.join(BYTE_ORDERS)}")
        elements = _elements(header, BYTE_ORDERS[form], path)
        place = next((i for i, e in enumerate(elements) if e.name == "vertex"), None)
        if place is None:
            raise bad_header(path, "no element vertex")
        check_count(elements[place].n_rows, path)
        if not elements[place].n_rows:
            return dict.fromkeys("xyz", np.zeros(0))
        read = _text_fields if form == "ascii" else _binary_fields
        return read(path.read_bytes()[header.size :], elements, place, path)


def _elements(header: Header, byte_order: str, path: Path) -> list[Element]:
    def dtype(word: str) -> np.dtype:
        if (name := C_TYPES.get(word, word)) not in TYPES:
            raise bad_header(path, f"a property of the unknown type {word}")
        return np.dtype(name).newbyteorder(byte_order)  # type: ignore[arg-type]

    elements: list[Element] = []
    for words in header.lines:
        match words:
            case ["element", name, n_rows] if n_rows.isdigit():
                elements.append(Element(name, int(n_rows), []))
            case ["property", "list", length, kind, name] if elements:
                elements[-1].properties.append(Property(name, dtype(kind), dtype(length)))
            case ["property", kind, *name_parts] if elements and name_parts:
                elements[-1].properties.append(Property("_".join(name_parts), dtype(kind)))
            case ["element" | "property", *_]:
                raise bad_header(path, f"the impossible line {' '.join(words)[:80]!r}")
    return elements


def _text_fields(
    body: bytes, elements: list[Element], place: int, path: Path
) -> dict[str, np.ndarray]:
    """Return the columns (N,) of the element at `place`, by name."""
    rows, vertices = text_rows(body), elements[place]
    n_rows = [e.n_rows if e.properties else 0 for e in elements]
    if len(rows) != sum(n_rows):
        raise cut_short(path, vertices.n_rows)
    rows = rows[sum(n_rows[:place]) :][: vertices.n_rows]
    columns, width = {}, 0
    for p in vertices.properties:
        if p.length_type is None:
            columns[p.name] = width
        else:
            width += int(rows[0].split()[width])
        width += 1
    values = parse_rows(rows, width, path)
    return {name: values[:, column] for name, column in columns.items()}


def _binary_fields(
    body: bytes, elements: list[Element], place: int, path: Path
) -> dict[str, np.ndarray]:
    """Like `_text_fields`."""
    n, end = elements[place].n_rows, 0
    for index, element in enumerate(elements):
        if not element.n_rows:
            continue
        if index > place and any(p.length_type is not None for p in element.properties):
            break  # Faces may differ in size, and nothing after the vertices is needed.
        row = _first_row(body, end, element)
        start, end = end, end + element.n_rows * row.itemsize
        if end > len(body):
            raise cut_short(path, n)
        rows = np.ndarray(element.n_rows, row, body, start)
        if any(np.ptp(rows[name]) for name in row.names or () if name.startswith("length")):
            raise LidarKDError(
                f"{path} has lists of several lengths in its element {element.name}. "
                "Export the points alone."
            )
        if index == place:
            properties = enumerate(element.properties)
            fields = {p.name: rows[f"value{i}"] for i, p in properties if p.length_type is None}
    else:
        check_end(body, end, n, path)
    return fields


def _first_row(body: bytes, start: int, element: Element) -> np.dtype:
    """The layout of the row at byte `start`. PCL writes gaps and descriptors as lists."""
    parts: list[tuple] = []
    for i, p in enumerate(element.properties):
        if p.length_type is None:
            parts.append((f"value{i}", p.type))
        else:
            (length,) = np.frombuffer(body, p.length_type, 1, start + np.dtype(parts).itemsize)
            parts += [(f"length{i}", p.length_type), (f"value{i}", p.type, (int(length),))]
    return np.dtype(parts)


def write_ply(
    path: Path,
    points: np.ndarray,
    labels: np.ndarray,
    classes: Classes,
    confidence: np.ndarray | None = None,
) -> None:
    """Write points (N, 4) in their classes' colours, with raw ids and confidence (N,) as fields."""
    palette = np.zeros((0x10000, 3), dtype=np.uint8)
    for c in classes:
        palette[list(c.raw_ids)] = list(bytes.fromhex(c.colour[1:]))
    names = ["x", "y", "z", "scalar_intensity", "scalar_label", "scalar_confidence"]
    floats = [
        values.astype("<f4") for values in (*points.T, labels, confidence) if values is not None
    ]
    header = [
        "ply\nformat binary_little_endian 1.0",
        f"element vertex {len(points)}",
        *(f"property float {name}" for name in names[: len(floats)]),
        *(f"property uchar {name}" for name in ("red", "green", "blue")),
        "end_header\n",
    ]
    rows = np.rec.fromarrays([*floats, *palette[labels].T])
    write_whole(path, "\n".join(header).encode() + rows.tobytes())
