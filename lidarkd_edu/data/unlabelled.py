"""Gathering scans with no labels from other folders, without letting the validation scans in."""

from collections.abc import Collection, Iterable
from pathlib import Path

from lidarkd_edu.data.tree import Frame, unlabelled_frames

DRIVES = {
    "2011_10_03_drive_0027": 0,
    "2011_10_03_drive_0042": 1,
    "2011_10_03_drive_0034": 2,
    "2011_09_26_drive_0067": 3,
    "2011_09_30_drive_0016": 4,
    "2011_09_30_drive_0018": 5,
    "2011_09_30_drive_0020": 6,
    "2011_09_30_drive_0027": 7,
    "2011_09_30_drive_0028": 8,
    "2011_09_30_drive_0033": 9,
    "2011_09_30_drive_0034": 10,
}
"""The raw drive from which each of KITTI's odometry sequences was cut."""


def gather_unlabelled(
    folders: Iterable[Path], known: list[Frame], held_out: Collection[int]
) -> tuple[list[Frame], int]:
    """Return the frames under `folders` that are neither `known` nor of a `held_out` sequence.

    Also returns how many were of such a sequence.
    """
    found = {f.scan.resolve(): f for folder in folders for f in unlabelled_frames(folder)}
    for frame in known if found else ():
        found.pop(frame.scan.resolve(), None)
    kept = [frame for frame in found.values() if _sequence_number(frame) not in held_out]
    return kept, len(found) - len(kept)


def _sequence_number(frame: Frame) -> int | None:
    name = frame.sequence.name
    return int(name) if name.isdecimal() and len(name) == 2 else DRIVES.get(name[:21])
