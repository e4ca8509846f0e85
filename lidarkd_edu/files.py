"""Writing results so that an interruption or a full disk never leaves half a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def whole_file(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is complete. Its folder is made if need be.

    A `durable` file survives a power cut too, at the price of waiting for the disk.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes, durable: bool = False) -> None:
    """Write `content` to `path`. It appears whole or not at all."""
    with whole_file(path, durable) as file:
        file.write(content)
