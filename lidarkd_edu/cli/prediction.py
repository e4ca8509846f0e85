"""Labelling the scans of a file, a folder, a tree, a drive or a recording."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from lidarkd_edu.cli.inputs import WANTED, Load, Scan, loose_scans, opened
from lidarkd_edu.data.formats.ply import write_ply
from lidarkd_edu.data.recordings import first_few
from lidarkd_edu.data.scan_files import read_points, read_scan, write_labels
from lidarkd_edu.data.tree import (
    COLOURED,
    SPLITS,
    TIMES,
    Frame,
    frames_under,
    holds_a_tree,
    require_frames,
)
from lidarkd_edu.support.choices import Split
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import Outputs
from lidarkd_edu.support.terminal import counted, progress_bar

if TYPE_CHECKING:
    from lidarkd_edu.segmenter import Segmenter


def predict_files(
    source: Path, out: Path, split: Split | None, columns: int | None, ply: bool, load: Load
) -> int:
    """Label the scans in `source`, and return how many they are."""
    targets = _targets(source, out, split)
    _require_own(out, targets.values(), ply)
    if source.is_file():
        read_scan(source, columns)
    scans = (Scan(file.name, file, partial(read_points, file, columns)) for file in targets)
    return _conclude(*_write(load(), scans, list(targets.values()), out, ply))


def predict_recording(source: Path, out: Path, topic: str | None, ply: bool, load: Load) -> int:
    """Like `predict_files`, for a recording, which is read as it is labelled."""
    with opened(source, topic) as (recording, topic):
        from lidarkd_edu.data.recordings.clouds import cloud_names, clouds, times_table

        targets = [out / f"{name}.label" for name in cloud_names(recording, topic)]
        _require_own(out, targets, ply)
        Outputs(out).require_replaceable(out / TIMES)
        times = []

        def scans() -> Iterator[Scan]:
            for cloud in clouds(recording, topic):
                times.append((cloud.name, cloud.message.stamp, cloud.message.recorded))
                yield Scan(cloud.name, cloud.source, cloud.points)

        done, total, faults = _write(load(), scans(), targets, out, ply)
        with Outputs(out).writing(out / TIMES) as draft:
            draft.write_bytes(times_table(times))
        return _conclude(done, total, first_few(faults) + recording.faults)


def _targets(source: Path, out: Path, split: Split | None) -> dict[Path, Path]:
    """Map each scan in `source` to its label file in `out`."""
    if split and holds_a_tree(source):
        frames = require_frames(source, SPLITS[split], need_labels=False)
        targets = _frame_targets(frames, source, out)
    elif split:
        raise LidarKDError(f"{source} is not a whole tree, so it has no splits. Leave out --split.")
    elif scans := loose_scans(source):
        targets = {scan: out / f"{name}.label" for scan, name in _distinct_names(scans).items()}
    else:
        targets = _frame_targets(frames_under(source.resolve()), source.resolve(), out)
    if not targets:
        raise LidarKDError(f"{source} holds no scans. Give {WANTED}.")
    return targets


def _require_own(out: Path, targets: Iterable[Path], ply: bool) -> None:
    """A stranger's file suggests a folder of ground truth, which predictions must stay out of."""
    outputs = Outputs(out)
    files = (t.with_suffix(suffix) for t in targets for suffix in [".label", *[COLOURED] * ply])
    outputs.require_replaceable(*(file for file in files if not outputs.wrote(file)))


def _write(
    segmenter: "Segmenter", scans: Iterable[Scan], targets: list[Path], out: Path, ply: bool
) -> tuple[int, int, list[str]]:
    """Write each scan's label file. Returns how many were written, of how many, and the faults.

    A bad scan, or a file that the user has corrected, costs only itself.
    """
    outputs, faults, written = Outputs(out), [], 0
    with progress_bar("Predicting", quiet=False) as show:
        for done, (scan, target) in enumerate(zip(scans, targets, strict=False), start=1):
            try:
                result = segmenter(points := scan.read(), scan.source)
            except (LidarKDError, OSError) as error:
                faults.append(str(error))
                continue
            try:
                with outputs.writing(target) as draft:
                    write_labels(draft, result.labels)
                if ply:
                    with outputs.writing(target.with_suffix(COLOURED)) as draft:
                        write_ply(
                            draft, points, result.labels, segmenter.classes, result.confidence
                        )
                written += 1
            except LidarKDError as error:  # A full disk, by contrast, ends the run.
                faults.append(str(error))
            show(done / len(targets), f"scan {done} of {len(targets)}")
    return written, len(targets), list(dict.fromkeys(faults))  # A bad student fails all alike.


def _conclude(written: int, total: int, faults: list[str]) -> int:
    if faults:
        share = f"{written:,} of " * (written < total) + counted(total, "scan")
        raise LidarKDError("\n".join([f"Labelled {share}, but:"] * (total > 1 or written) + faults))
    return written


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
