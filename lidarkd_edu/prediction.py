"""Labelling the scans of a file, a folder or a tree."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from lidarkd_edu.choices import Split
from lidarkd_edu.data.formats.ply import write_ply
from lidarkd_edu.data.scan_files import KINDS, SUFFIXES, read_scan, write_labels
from lidarkd_edu.data.tree import SPLITS, frames_in, require_frames, scans_in
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.report import counted, progress_bar

if TYPE_CHECKING:  # A wrong path is refused without waiting for torch.
    from lidarkd_edu.segmenter import Segmenter

COLOURED = ".labelled.ply"
UNREADABLE = (".las", ".laz", ".e57", ".pts", ".xyz")
"""Point clouds too. In a folder they are named as faults, not passed over in silence."""


def prediction_targets(source: Path, out: Path, split: Split | None) -> dict[Path, Path]:
    """Map each scan in `source`, a file, folder, sequence or tree, to its label file in `out`."""
    if not source.exists():
        raise LidarKDError(f"{source} does not exist. Give {KINDS}, a folder of them or a tree.")
    scans = [source] if source.is_file() else scans_in(source, SUFFIXES + UNREADABLE)
    if (source / "velodyne").is_dir():  # One sequence.
        frames = frames_in(source.resolve() / "velodyne")
        targets = {frame.scan: frame.prediction(out / "sequences") for frame in frames}
    elif scans and not _holds_a_tree(source):
        targets = {scan: out / f"{name}.label" for scan, name in _distinct_names(scans).items()}
    elif _holds_a_tree(source):
        frames = require_frames(source, SPLITS[split] if split else None, need_labels=False)
        targets, split = {frame.scan: frame.prediction(out / "sequences") for frame in frames}, None
    else:
        targets = {}
    if not targets:
        raise LidarKDError(
            f"{source} holds no scans. Give {KINDS}, the folder that they are in, "
            "or a tree such as sequences/00/velodyne/000000.bin."
        )
    if split:
        raise LidarKDError(f"{source} is not a whole tree, so it has no splits. Leave out --split.")
    for scan, target in targets.items():
        folder = target.parent.resolve() if target.exists() else None
        if folder and (folder.name == "labels" or folder == scan.parent.resolve()):
            raise LidarKDError(f"{target} exists and may be ground truth. Choose another --out.")
    return targets


def write_predictions(
    segmenter: "Segmenter",
    targets: dict[Path, Path],
    columns: int | None = None,
    ply: bool = False,
    quiet: bool = False,
) -> None:
    """Write each scan's label file. A bad scan costs only its own, and is named at the end."""
    inputs, faults = {scan.resolve() for scan in targets if ply}, []
    with progress_bar("Predicting", quiet) as show:
        for done, (scan, target) in enumerate(targets.items(), start=1):
            coloured = target.with_suffix(COLOURED)
            try:
                if ply and coloured.resolve() in inputs:
                    raise LidarKDError(f"{coloured} is an input too. Choose another --out.")
                points = read_scan(scan, columns)
            except (LidarKDError, OSError) as error:
                faults.append(str(error))
                continue
            labels = segmenter(points).labels
            write_labels(target, labels)
            if ply:
                write_ply(coloured, points, labels, segmenter.classes)
            show(done / len(targets), f"scan {done} of {len(targets)}")
    if faults:
        summary = f"Labelled {len(targets) - len(faults)} of {counted(len(targets), 'scan')}, but:"
        raise LidarKDError("\n".join([summary] * (len(targets) > 1) + faults))


def _holds_a_tree(folder: Path) -> bool:
    patterns = ("sequences", "*/sequences", "[0-9][0-9]/velodyne")
    return folder.is_dir() and any(any(folder.glob(pattern)) for pattern in patterns)


def _distinct_names(scans: list[Path]) -> dict[Path, str]:
    """Each scan's stem or, where stems clash as for a.pcd and a.ply, its whole name."""
    names = {scan: scan.stem for scan in scans}
    while True:
        uses = Counter(name.casefold() for name in names.values())
        clashing = [s for s, name in names.items() if uses[name.casefold()] > 1 and name != s.name]
        if not clashing:
            return names
        names |= {scan: scan.name for scan in clashing}
