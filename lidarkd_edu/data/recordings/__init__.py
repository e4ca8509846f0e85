"""ROS recordings, read with no ROS installed. Only this file works without the extra `ros`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lidarkd_edu.data.tree import scans_in
from lidarkd_edu.support.errors import LidarKDError

SUFFIXES = (".bag", ".bag.active", ".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
KINDS = "a ROS recording (.bag, .mcap, .db3, or their folder)"
MAX_FAULTS = 5


def recording_files(path: Path) -> list[Path]:
    """Return the files of the recording at `path`: one, its parts, or none if it is none."""
    if path.name == "metadata.yaml":
        path = path.parent
    if not path.is_dir():
        return [path] if path.is_file() and path.name.lower().endswith(SUFFIXES) else []
    files = list(filter(Path.is_file, scans_in(path, SUFFIXES)))
    # Playing a compressed recording leaves an unpacked copy beside each file.
    return [file for file in files if file.with_suffix("") not in files]


def first_few(faults: list[str]) -> list[str]:
    """What is wrong with one scan of a recording is often wrong with thousands."""
    return faults[:MAX_FAULTS] + [f"And {len(faults) - MAX_FAULTS:,} more."] * (
        len(faults) > MAX_FAULTS
    )


@contextmanager
def needing_extra() -> Iterator[None]:
    """Import the modules of this package under this."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise LidarKDError(
            f"Reading a recording needs the package {error.name}. "
            'In the folder of lidarkd_edu\'s clone, run: pip install -e ".[ros]"'
        ) from None
