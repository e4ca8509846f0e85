"""The scans that a command is pointed at: a file, a folder, a tree, a drive or a recording."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lidarkd_edu.data import recordings
from lidarkd_edu.data.scan_files import KINDS, SUFFIXES
from lidarkd_edu.data.tree import COLOURED, LAYOUTS, holds_a_tree, scans_in
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import Outputs

if TYPE_CHECKING:
    from lidarkd_edu.data.recordings.recording import Recording
    from lidarkd_edu.segmenter import Segmenter

Load = Callable[[], "Segmenter"]
"""Called as late as possible, so that bad input is refused without waiting for torch."""
WANTED = f"{KINDS}, the folder that they are in, {recordings.KINDS}, {LAYOUTS}"
UNREADABLE = (".las", ".laz", ".e57", ".pts", ".xyz")
"""Point clouds too. In a folder they are named as faults, not passed over in silence."""


class Scan(NamedTuple):
    """A scan that has not been read yet, so that a bad one costs only itself."""

    name: str
    source: Path | str
    """Its file or, for messages to the user, its place in a recording."""
    read: Callable[[], np.ndarray]


def is_recording(source: Path, topic: str | None) -> bool:
    """Scans come first: a folder that has some may also hold the recording that they are from."""
    if not source.exists():
        raise LidarKDError(f"{source} does not exist. Give {WANTED}.")
    found = bool(recordings.recording_files(source))
    if found and source.is_dir() and topic is None:
        found = not (_has_layout(source) or loose_scans(source))
    if topic is not None and not found:
        raise LidarKDError(f"{source} is not {recordings.KINDS}. Leave out --topic.")
    return found


@contextmanager
def opened(source: Path, topic: str | None) -> Iterator[tuple["Recording", str]]:
    """Yield a recording and its topic of point clouds."""
    with recordings.needing_extra():
        from lidarkd_edu.data.recordings.clouds import cloud_topic
        from lidarkd_edu.data.recordings.recording import Recording

    with Recording(source) as recording:
        yield recording, cloud_topic(recording, topic)


def loose_scans(source: Path) -> list[Path]:
    """The scans that lie in `source` itself, unless it has the layout of a dataset."""
    if source.is_file():
        return [source]
    if _has_layout(source):
        return []
    scans, outputs = scans_in(source, SUFFIXES + UNREADABLE), Outputs(source)
    # The coloured copies that an earlier run put beside these scans are no new scans.
    copies = {name + COLOURED for scan in scans for name in (scan.stem, scan.name)}
    return [scan for scan in scans if not (scan.name in copies and outputs.wrote(scan))]


def _has_layout(folder: Path) -> bool:
    return holds_a_tree(folder) or any(
        (folder / n).is_dir() for n in ("velodyne", "velodyne_points")
    )
