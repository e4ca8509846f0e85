"""What PCD and PLY share: a header of words, then a row for each point, as text or binary."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lidarkd_edu.data.formats.points import AGAIN, cut_short
from lidarkd_edu.support.errors import LidarKDError

MAX_HEADER = 2**16
PADDING = 2**16
"""PCL fills the end of a binary file up to a page of memory."""


class Header(NamedTuple):
    lines: list[list[str]]
    """The words of each line that has any, in lower case."""
    size: int
    """In bytes."""


def read_header(path: Path, last_word: str) -> Header:
    """Read up to the end of the line that starts with `last_word`."""
    with path.open("rb") as file:
        start = file.read(MAX_HEADER)
    end = re.search(rb"(?im)^[ \t]*%b\b.*\n" % last_word.encode(), start)
    if not end:
        raise ValueError(f"no line starts with {last_word}")
    text = start[: end.end()].decode("utf-8-sig", "replace").lower()
    return Header([words for line in text.split("\n") if (words := line.split())], end.end())


def check_end(body: bytes, end: int, n_points: int, path: Path) -> None:
    """Make sure that binary data stops at byte `end`, but for padding or a final newline."""
    if not end <= len(body) <= end + PADDING or body[end:].strip(b"\0\r\n\t \x1a"):
        raise cut_short(path, n_points)


def text_rows(body: bytes) -> list[str]:
    """Return the lines that hold values, with numbers spelled as NumPy reads them."""
    text = body.decode("utf-8", "replace").rstrip("\0\x1a").lower()
    # C's printf follows the system: on Windows it gives -nan(ind), 1.#QNAN, -1.#IND or 1.#INF.
    text = re.sub(r"nan\(\w*\)|1\.#(?:qnan|snan|ind)\d*", "nan", text)
    text = re.sub(r"1\.#inf\d*", "inf", text)
    if "." not in text:  # It follows the locale too. Spaces part the values, so 1,5 is 1.5.
        text = text.replace(",", ".")
    return [row for line in text.splitlines() if (row := line.partition("#")[0].strip())]


def parse_rows(rows: list[str], width: int, path: Path) -> np.ndarray:
    """Return the values (N, width), as floats: writers put 7.0 or nan in integer fields too."""
    try:
        return np.loadtxt(rows, ndmin=2).reshape(len(rows), width)
    except ValueError:
        number, row = next((i, r) for i, r in enumerate(rows, 1) if not _is_row(r, width))
    raise LidarKDError(
        f"{path} has {row[:80]!r} for point {number:,}, where its header promises {width} numbers "
        f"with spaces between them. It is cut short or damaged. {AGAIN}"
    )


def _is_row(row: str, width: int) -> bool:
    try:
        return np.loadtxt([row]).size == width
    except ValueError:
        return False
