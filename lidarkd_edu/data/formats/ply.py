"""PLY, as CloudCompare, PCL, Open3D and MeshLab write it, and the coloured one that we write."""

import re
import warnings
from io import BytesIO
from pathlib import Path

import numpy as np

from lidarkd_edu.data.classes import Classes
from lidarkd_edu.data.formats.points import (
    check_count,
    cut_short,
    from_fields,
    from_records,
    reading,
)
from lidarkd_edu.files import write_whole

MAX_HEADER = 2**16


def read_ply(path: Path) -> np.ndarray:
    """Read the vertices. trimesh trips over remarks and empty elements, so they are left out."""
    from trimesh.exchange.ply import load_ply  # Writing does not need it.

    with reading(path, "PLY"), path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("error", "string or file")  # Older NumPy half reads a bad number.
        end = re.search(rb"^end_header[ \t\r]*\n", file.read(MAX_HEADER), re.MULTILINE)
        count = end and re.search(rb"^element\s+vertex\s+(\d+)", end.string, re.MULTILINE)
        if not (end and count):
            raise ValueError("it has no header with vertices")
        n = int(count[1])
        check_count(n, path)
        if not n:
            return np.zeros((0, 4), dtype=np.float32)
        if path.stat().st_size - end.end() < 3 * n:
            raise cut_short(path, n)
        header = re.sub(rb"(?m)^(comment.*|obj_info.*|\s*)\n", b"", end.string[: end.end()].lower())
        header = re.sub(rb"(?m)^element\s+\w+\s+0\s*\n(property.*\n)*", b"", header)
        file.seek(end.end())
        body = file.read()
        if b"format ascii" in header:  # trimesh checks the length of binary files only.
            promised = sum(map(int, re.findall(rb"(?m)^element\s+\w+\s+(\d+)", header)))
            if len(body.strip().splitlines()) != promised:
                raise cut_short(path, n)
        loaded = load_ply(BytesIO(header + body), skip_materials=True)
        vertices = loaded["metadata"]["_ply_raw"]["vertex"]
        fields = vertices["data"]
        if not isinstance(fields, dict):
            return from_records(fields, path)
        if _ragged(fields, vertices["properties"]):
            raise cut_short(path, n)
        return from_fields(fields, path)


def _ragged(fields: dict[str, np.ndarray], declared: dict[str, str]) -> bool:
    """Whether the lines of a text lack values. trimesh then returns fewer columns, or objects."""
    return fields.keys() != declared.keys() or any(v.dtype == object for v in fields.values())


def write_ply(path: Path, points: np.ndarray, labels: np.ndarray, classes: Classes) -> None:
    """Write points (N, 4) in their classes' colours, with raw ids `labels` (N,) as a field."""
    palette = np.zeros((0x10000, 3), dtype=np.uint8)
    for c in classes:
        palette[list(c.raw_ids)] = list(bytes.fromhex(c.colour[1:]))
    names = ["x", "y", "z", "scalar_intensity", "scalar_label", "red", "green", "blue"]
    columns = [*points.T.astype("<f4"), labels.astype("<f4"), *palette[labels].T]
    header = [
        "ply\nformat binary_little_endian 1.0",
        f"element vertex {len(points)}",
        *(f"property {'float' if i < 5 else 'uchar'} {name}" for i, name in enumerate(names)),
        "end_header\n",
    ]
    write_whole(path, "\n".join(header).encode() + np.rec.fromarrays(columns).tobytes())
