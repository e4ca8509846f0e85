"""Labelling the scans of a file, a folder, a tree or a drive."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from lidarkd_edu.data.formats.ply import write_ply
from lidarkd_edu.data.scan_files import KINDS, SUFFIXES, read_scan, write_labels
from lidarkd_edu.data.tree import (
    LAYOUTS,
    SPLITS,
    Frame,
    frames_under,
    holds_a_tree,
    require_frames,
    scans_in,
)
from lidarkd_edu.support.choices import Split
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import Outputs
from lidarkd_edu.support.terminal import counted, progress_bar

if TYPE_CHECKING:  # A wrong path is refused without waiting for torch.
    from lidarkd_edu.segmenter import Segmenter

COLOURED = ".labelled.ply"
UNREADABLE = (".las", ".laz", ".e57", ".pts", ".xyz")
"""Point clouds too. In a folder they are named as faults, not passed over in silence."""


def prediction_targets(
    source: Path, out: Path, split: Split | None, ply: bool = False
) -> dict[Path, Path]:
    """Map each scan in `source` to its label file in `out`, if that folder may take them."""
    wanted = f"{KINDS}, the folder that they are in, {LAYOUTS}"
    if not source.exists():
        raise LidarKDError(f"{source} does not exist. Give {wanted}.")
    if split and holds_a_tree(source):
        frames = require_frames(source, SPLITS[split], need_labels=False)
        targets = _frame_targets(frames, source, out)
    elif split:
        raise LidarKDError(f"{source} is not a whole tree, so it has no splits. Leave out --split.")
    elif scans := _loose_scans(source):
        targets = {scan: out / f"{name}.label" for scan, name in _distinct_names(scans).items()}
    else:
        targets = _frame_targets(frames_under(source.resolve()), source.resolve(), out)
    if not targets:
        raise LidarKDError(f"{source} holds no scans. Give {wanted}.")

    # A stranger's file suggests a folder of ground truth, and predictions must not mix with that.
    outputs = Outputs(out)
    files = [*targets.values(), *(t.with_suffix(COLOURED) for t in targets.values() if ply)]
    outputs.require_replaceable(*(file for file in files if not outputs.wrote(file)))
    return targets


def write_predictions(
    segmenter: "Segmenter",
    targets: dict[Path, Path],
    out: Path,
    columns: int | None = None,
    ply: bool = False,
    quiet: bool = False,
) -> None:
    """Write each scan's label file under `out`.

    A bad scan, or a file that the user has corrected, costs only itself and is named at the end.
    """
    outputs, faults = Outputs(out), []
    with progress_bar("Predicting", quiet) as show:
        for done, (scan, target) in enumerate(targets.items(), start=1):
            try:
                points = read_scan(scan, columns)
            except (LidarKDError, OSError) as error:
                faults.append(str(error))
                continue
            labels = segmenter(points).labels
            try:
                with outputs.writing(target) as draft:
                    write_labels(draft, labels)
                if ply:
                    with outputs.writing(target.with_suffix(COLOURED)) as draft:
                        write_ply(draft, points, labels, segmenter.classes)
            except LidarKDError as error:  # A full disk, by contrast, ends the run.
                faults.append(str(error))
            show(done / len(targets), f"scan {done} of {len(targets)}")
    if faults:
        summary = f"Labelled {len(targets) - len(faults)} of {counted(len(targets), 'scan')}, but:"
        raise LidarKDError("\n".join([summary] * (len(targets) > 1) + faults))


def _loose_scans(source: Path) -> list[Path]:
    """The scans that lie in `source` itself, unless it has the layout of a dataset."""
    if source.is_file():
        return [source]
    if holds_a_tree(source) or any((source / n).is_dir() for n in ("velodyne", "velodyne_points")):
        return []
    scans, outputs = scans_in(source, SUFFIXES + UNREADABLE), Outputs(source)
    # The coloured copies that an earlier run put beside these scans are no new scans.
    copies = {name + COLOURED for scan in scans for name in (scan.stem, scan.name)}
    return [scan for scan in scans if not (scan.name in copies and outputs.wrote(scan))]


def _frame_targets(frames: list[Frame], source: Path, out: Path) -> dict[Path, Path]:
    """The benchmark's layout or, if two sequences share a name, the folders of `source`."""
    sequences = {frame.sequence for frame in frames}
    if len({sequence.name.casefold() for sequence in sequences}) == len(sequences):
        return {frame.scan: frame.prediction(out / "sequences") for frame in frames}
    folders = {sequence: out / sequence.relative_to(source) for sequence in sequences}
    return {f.scan: folders[f.sequence] / "predictions" / f"{f.scan.stem}.label" for f in frames}


def _distinct_names(scans: list[Path]) -> dict[Path, str]:
    """Each scan's stem or, where stems clash as for a.pcd and a.ply, its whole name."""
    names = {scan: scan.stem for scan in scans}
    while True:
        uses = Counter(name.casefold() for name in names.values())
        clashing = [s for s, name in names.items() if uses[name.casefold()] > 1 and name != s.name]
        if not clashing:
            return names
        names |= {scan: scan.name for scan in clashing}
