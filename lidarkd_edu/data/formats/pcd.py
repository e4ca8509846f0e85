"""The Point Cloud Library's PCD: text, binary or compressed, organised or not."""

import re
import struct
import warnings
from io import BytesIO
from pathlib import Path

import numpy as np
from pypcd4 import MetaData, PointCloud

from lidarkd_edu.data.formats.points import (
    MAX_BYTES,
    check_count,
    cut_short,
    from_records,
    reading,
)

MAX_HEADER, MAX_FIELDS = 2**16, 4096
PADDING = 2**16
"""PCL fills the end of a binary file up to a page of memory."""


def read_pcd(path: Path) -> np.ndarray:
    """pypcd4 believes any header, so this one is first held against the file's size."""
    with reading(path, "PCD"), path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # NumPy only warns of a text with no rows.
        end = re.search(rb"^DATA[ \t]+\w+[ \t\r]*\n", file.read(MAX_HEADER), re.MULTILINE)
        if not end:
            raise ValueError("no line starts with DATA")
        lines = end.string[: end.end()].decode("utf-8-sig", "replace").splitlines()
        lines = [re.sub(r"[^\w\s]", "_", s) if s.startswith("FIELDS") else s for s in lines]
        header = MetaData.parse_header(
            [" ".join(line.split()) for line in lines if not line.startswith("VERSION")]
        )
        n = header.points
        check_count(n, path)
        if sum(header.count) > MAX_FIELDS or n != header.width * header.height:
            raise ValueError("the header's counts are impossible")
        file.seek(end.end())
        body, needed = file.read(), n * header.build_dtype().itemsize
        if header.data.value == "ascii":
            body = b"\n".join(b" ".join(line.split()) for line in body.splitlines())
        elif header.data.value == "binary":
            if not needed <= len(body) <= needed + PADDING or body[needed:].strip(b"\0\r\n"):
                raise cut_short(path, n)
        else:
            packed, unpacked = struct.unpack_from("<II", body)
            if (
                packed > len(body) - 8
                or unpacked != needed
                or needed > min(100 * packed, MAX_BYTES)
            ):
                raise cut_short(path, n)
        records = PointCloud.from_fileobj(BytesIO(header.compose_header().encode() + body)).pc_data
        if records.size != n:
            raise cut_short(path, n)
        return from_records(records, path)
