"""The zip that the SemanticKITTI benchmark takes: labels for all 20,351 test scans, and no more."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from lidarkd_edu.classes import SEMANTIC_KITTI
from lidarkd_edu.data.audit import ARCHIVES, FRAMES, missing_frames
from lidarkd_edu.data.classes import describe_unmapped, to_indices, unmapped_ids
from lidarkd_edu.data.scan_files import (
    POINT_BYTES,
    check_labels,
    read_indices,
    read_labels,
    read_scan,
)
from lidarkd_edu.data.tree import SPLITS, Frame, find_frames, sequences_folder
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import whole_file
from lidarkd_edu.support.terminal import track

if TYPE_CHECKING:
    from lidarkd_edu.segmenter import Segmenter

SERVER = "https://www.codabench.org/competitions/12448/"
Labeller = Callable[[Frame], np.ndarray]
"""Gives a frame's raw ids (N,)."""


def official_test_frames(data: Path) -> list[Frame]:
    """Return the official test frames. The server refuses a zip that lacks even one."""
    frames, gaps = [], []
    for number in SPLITS["test"]:
        found = {frame.scan.stem: frame for frame in find_frames(data, [number])}
        if absent := missing_frames(number, found):
            gaps.append(f"sequence {number} lacks {absent}")
        else:
            frames += [found[f"{index:06d}"] for index in range(FRAMES[number])]
    gaps += [
        f"{frame.scan} is cut short, at {size} bytes"
        for frame in frames
        if not (size := frame.scan.stat().st_size) or size % POINT_BYTES
    ]
    _refuse(gaps, f"{data} lacks test scans. Unpack {ARCHIVES['velodyne']} again:")
    return frames


def from_files(predictions: Path, frames: list[Frame]) -> Labeller:
    """Take the labels that `predict`, or any other method, wrote. All are looked for first."""
    root, faults = sequences_folder(predictions), []
    for number in SPLITS["test"]:
        stems = (file.stem for file in root.glob(f"{number}/predictions/*.label"))
        if absent := missing_frames(number, stems):
            faults.append(f"sequence {number} lacks {absent}")
    _refuse(faults, f"{predictions} lacks predictions. Run `lidarkd predict --split test`:")
    for frame in frames:
        try:
            check_labels(frame.prediction(root), frame.scan)
        except LidarKDError as error:
            faults.append(str(error))
    _refuse(faults, "Some predictions do not fit their scans:")

    def read(frame: Frame) -> np.ndarray:
        path = frame.prediction(root)
        raw = read_labels(path, frame.scan)
        if unmapped := unmapped_ids(raw, to_indices(raw), SEMANTIC_KITTI):
            read_indices(path, frame.scan, SEMANTIC_KITTI)  # It has a message for train ids.
            raise LidarKDError(f"{path}: {describe_unmapped(unmapped)} Write SemanticKITTI's ids.")
        return raw

    return read


def from_student(segmenter: "Segmenter") -> Labeller:
    """Label with a student, unless its labels would mean something else to the benchmark."""
    for c in segmenter.classes:
        (index,) = to_indices(np.array(c.raw_ids[:1]))
        if index < 0 or SEMANTIC_KITTI[index].name != c.name:
            raise LidarKDError(
                f"This student's class '{c.name}', id {c.raw_ids[0]}, is not SemanticKITTI's. "
                "Submit one that was trained with the default classes."
            )
    return lambda frame: segmenter(read_scan(frame.scan)).labels


def write_submission(out: Path, frames: list[Frame], label: Labeller, quiet: bool = False) -> None:
    """Write the zip. It appears only once it is complete."""
    with (
        whole_file(out) as file,
        ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        # The validator demands an entry for each folder, which most zip tools leave out.
        archive.writestr("sequences/", b"")
        for number in SPLITS["test"]:
            archive.writestr(f"sequences/{number}/", b"")
            archive.writestr(f"sequences/{number}/predictions/", b"")
        for frame in track(frames, "Submitting", quiet):
            name = frame.prediction(Path("sequences")).as_posix()
            archive.writestr(name, label(frame).astype("<u4").tobytes())


def _refuse(faults: list[str], heading: str) -> None:
    if faults:
        raise LidarKDError("\n  ".join([heading, *faults]))
