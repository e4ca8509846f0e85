"""Holding a SemanticKITTI tree against the official one: what is damaged, and what is missing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from os import SEEK_END
from pathlib import Path

from lidarkd_edu.data.calibration import read_projection
from lidarkd_edu.data.scan_files import POINT_BYTES, check_labels, read_image, read_scan
from lidarkd_edu.data.tree import (
    SPLITS,
    Frame,
    find_frames,
    require_frames,
    sequences_folder,
    spread,
)
from lidarkd_edu.errors import LidarKDError

FRAMES = (
    *(4541, 1101, 4661, 801, 271, 2761, 1101, 1101, 4071, 1591, 1201),
    *(921, 1061, 3281, 631, 1901, 1731, 491, 1801, 4981, 831, 2721),
)
"""How many frames each official sequence has, from 00 to 21."""
ARCHIVES = {
    "velodyne": "data_odometry_velodyne.zip",
    "labels": "data_odometry_labels.zip",
    "image_2": "data_odometry_color.zip",
}


@dataclass
class Audit:
    """A part of the dataset can be trained on. A damaged file would stop a run."""

    scans: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each split, how many scans are there, and how many it should have."""
    damaged: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


def audit(data: Path) -> Audit:
    """Look at the size of every file, and into 20 scans of each sequence. It takes only seconds."""
    root, result = sequences_folder(data), Audit()
    require_frames(data, None, need_labels=False)
    for split, numbers in SPLITS.items():
        by_sequence = {number: find_frames(data, [number]) for number in numbers}
        found = sum(map(len, by_sequence.values()))
        result.scans[split] = found, sum(FRAMES[number] for number in numbers)
        if absent := ", ".join(f"{n:02d}" for n, frames in by_sequence.items() if not frames):
            result.missing.append(f"{root} lacks sequences {absent}, of {ARCHIVES['velodyne']}.")
        for number, frames in by_sequence.items():
            present = {"velodyne": frames}
            if split != "test" and frames:  # The test split is only ever labelled from scans.
                present["labels"] = [frame for frame in frames if frame.labels.exists()]
                present["image_2"] = [frame for frame in frames if frame.image.exists()]
            for folder, have in present.items() if frames else ():
                if gaps := missing_frames(number, (frame.scan.stem for frame in have)):
                    path = root / f"{number:02d}" / folder
                    result.missing.append(f"{path} lacks {gaps}, of {ARCHIVES[folder]}.")
            result.damaged += _damage(frames, present.get("image_2", []))
    return result


def missing_frames(sequence: int, stems: Iterable[str]) -> str:
    """Name the official frames that are not among `stems`, as in "000002, 000007-000270"."""
    have = set(stems)
    absent = [number for number in range(FRAMES[sequence]) if f"{number:06d}" not in have]
    runs = [[n for _, n in run] for _, run in groupby(enumerate(absent), lambda p: p[1] - p[0])]
    return ", ".join(f"{run[0]:06d}" + f"-{run[-1]:06d}" * (len(run) > 1) for run in runs)


def _damage(frames: list[Frame], with_image: list[Frame]) -> Iterator[str]:
    opened = set(spread(frames, 20))
    checks = [(_check_scan if frame in opened else _check_sizes, frame) for frame in frames]
    checks += [(_check_image, frame) for frame in with_image]
    checks += [(_check_calibration, f) for f in {f.calibration: f for f in with_image}.values()]
    for check, frame in checks:
        try:
            check(frame)
        except (LidarKDError, OSError) as error:
            yield str(error)


def _check_scan(frame: Frame) -> None:
    n_points = len(read_scan(frame.scan))
    if frame.labels.exists():
        check_labels(frame.labels, frame.scan, n_points)


def _check_sizes(frame: Frame) -> None:
    size = frame.scan.stat().st_size
    if not size or size % POINT_BYTES or frame.scan.suffix != ".bin":
        _check_scan(frame)
    elif frame.labels.exists():
        check_labels(frame.labels, frame.scan)


def _check_image(frame: Frame) -> None:
    with frame.image.open("rb") as file:
        file.seek(max(file.seek(0, SEEK_END) - 8, 0))
        whole_png = file.read(4) == b"IEND"
    if not whole_png:
        read_image(frame.image)


def _check_calibration(frame: Frame) -> None:
    read_projection(frame.calibration)
