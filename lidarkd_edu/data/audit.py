"""What is damaged in a folder of scans, and what a SemanticKITTI tree lacks of the official one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from os import SEEK_END
from pathlib import Path

from lidarkd_edu.classes import SEMANTIC_KITTI, Classes
from lidarkd_edu.data.camera import camera_faults
from lidarkd_edu.data.formats.labelme import read_marks
from lidarkd_edu.data.marks import raw_id_of
from lidarkd_edu.data.scan_files import POINT_BYTES, read_image, read_scan
from lidarkd_edu.data.tree import (
    SPLITS,
    TIMES,
    Frame,
    check_frame_labels,
    name_ranges,
    sequences_folder,
    spread,
    unlabelled_frames,
)
from lidarkd_edu.support.errors import LidarKDError

FRAMES = (
    *(4541, 1101, 4661, 801, 271, 2761, 1101, 1101, 4071, 1591, 1201),
    *(921, 1061, 3281, 631, 1901, 1731, 491, 1801, 4981, 831, 2721),
)
"""How many frames each official sequence has, from 00 to 21."""
NUMBERS = {f"{number:02d}": number for number in range(len(FRAMES))}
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
    others: dict[Path, tuple[int, int]] = field(default_factory=dict)
    """For each drive or other folder outside the splits, its scans and how many have an image."""
    unknown_names: dict[str, list[Path]] = field(default_factory=dict)
    """For each name that is no class, the file of each mark that has it."""


def audit(data: Path, classes: Classes = SEMANTIC_KITTI) -> Audit:
    """Look at every file's size and every camera, and into 20 scans of each sequence."""
    result, root = Audit(), _only_tree(data)
    sequences: dict[Path, list[Frame]] = defaultdict(list)
    for frame in unlabelled_frames(data):
        sequences[frame.sequence].append(frame)
    in_tree = [s for s in sequences if root and s.name in NUMBERS and root.samefile(s.parent)]
    # A sequence from a recording has a number too, but lacks nothing of SemanticKITTI.
    official = {s: NUMBERS[s.name] for s in in_tree if not (s / TIMES).exists()}
    if root and official:
        _hold_against_official(root, {n: sequences[s] for s, n in official.items()}, result)
    for sequence, frames in sequences.items():
        is_test = official.get(sequence) in SPLITS["test"]  # Only ever labelled from scans.
        with_image = [frame for frame in frames if not is_test and frame.image.exists()]
        if sequence not in official:
            result.others[sequence] = len(frames), len(with_image)
        result.damaged += [*_damage(frames, with_image), *camera_faults(with_image)]
        for name, file in _names_of_marks(with_image):
            if raw_id_of(name, classes) is None:
                result.unknown_names.setdefault(name, []).append(file)
    result.damaged = list(dict.fromkeys(result.damaged))  # Two checks may trip over one file.
    return result


def _only_tree(data: Path) -> Path | None:
    """The sequences/ that training would take from `data`, if there is just one."""
    try:
        return sequences_folder(data)
    except LidarKDError:
        return None


def _hold_against_official(root: Path, sequences: dict[int, list[Frame]], result: Audit) -> None:
    for split, numbers in SPLITS.items():
        by_sequence = {number: sequences.get(number, []) for number in numbers}
        found = sum(map(len, by_sequence.values()))
        result.scans[split] = found, sum(FRAMES[number] for number in numbers)
        if absent := ", ".join(f"{n:02d}" for n, frames in by_sequence.items() if not frames):
            result.missing.append(f"{root} lacks sequences {absent}, of {ARCHIVES['velodyne']}.")
        for number, frames in by_sequence.items():
            present = {"velodyne": frames}
            if split != "test":
                present["labels"] = [frame for frame in frames if frame.labels.exists()]
                present["image_2"] = [frame for frame in frames if frame.image.exists()]
            for folder, have in present.items() if frames else ():
                if gaps := missing_frames(number, (frame.scan.stem for frame in have)):
                    path = root / f"{number:02d}" / folder
                    result.missing.append(f"{path} lacks {gaps}, of {ARCHIVES[folder]}.")


def missing_frames(sequence: int, stems: Iterable[str]) -> str:
    """Name the official frames that are not among `stems`, as in "000002, 000007-000270"."""
    have = set(stems)
    official = (f"{number:06d}" for number in range(FRAMES[sequence]))
    return ", ".join(name_ranges(stem for stem in official if stem not in have))


def _names_of_marks(frames: list[Frame]) -> Iterator[tuple[str, Path]]:
    for frame in frames:
        with suppress(LidarKDError, OSError):  # It has none, or `_damage` names the file.
            yield from ((shape.label, frame.marks) for shape in read_marks(frame.marks).shapes)


def _damage(frames: list[Frame], with_image: list[Frame]) -> Iterator[str]:
    opened = set(spread(frames, 20))
    checks = [(_check_scan if frame in opened else _check_sizes, frame) for frame in frames]
    checks += [(_check_image, frame) for frame in with_image]
    for check, frame in checks:
        try:
            check(frame)
        except (LidarKDError, OSError) as error:
            yield str(error)


def _check_scan(frame: Frame) -> None:
    check_frame_labels(frame, len(read_scan(frame.scan)))


def _check_sizes(frame: Frame) -> None:
    size = frame.scan.stat().st_size
    if not size or size % POINT_BYTES or frame.scan.suffix != ".bin":
        _check_scan(frame)
    else:
        check_frame_labels(frame)


def _check_image(frame: Frame) -> None:
    with frame.image.open("rb") as file:
        file.seek(max(file.seek(0, SEEK_END) - 8, 0))
        whole_png = file.read(4) == b"IEND"
    if not whole_png:
        read_image(frame.image)
