"""Drawing one scan, or playing many."""

from collections.abc import Iterable
from functools import partial
from os.path import commonpath, relpath
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lidarkd_edu.cli.inputs import WANTED, Load, Scan, loose_scans, opened
from lidarkd_edu.data.camera import Shot
from lidarkd_edu.data.classes import describe_unmapped, to_raw_ids
from lidarkd_edu.data.recordings import first_few
from lidarkd_edu.data.scan_files import check_labels, read_indices, read_points, read_scan
from lidarkd_edu.data.tree import frame_of, frames_under, spread
from lidarkd_edu.plots.scene import PAGE_POINTS
from lidarkd_edu.plots.views import Scene, compose
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.terminal import progress_bar, say

if TYPE_CHECKING:
    from lidarkd_edu.segmenter import Segmenter

Film = tuple[dict[str, Scene], list[str]]
"""The scenes by name, and what is wrong with the scans that have none."""


def draw_scan(scan: Path, labels: Path | None, columns: int | None, load: Load) -> Film:
    """One scan, with its truth and its photograph if it has those."""
    points, frame, shot = read_scan(scan, columns), frame_of(scan), None
    if labels := labels or _labels_of(scan):
        check_labels(labels, scan, len(points))
    if frame and frame.image.exists():
        try:
            shot = Shot.read(frame, points)
        except LidarKDError as error:  # The scan can be drawn all the same.
            say(f"The photograph is left out: {error}")
    if frame and shot and (cause := shot.mismatch()):
        say(f"{frame.calibration} does not fit {frame.image}: {cause}.")
    return {scan.name: _scene(load(), points, scan, labels, shot=shot)}, []


def play_folder(folder: Path, most: int, columns: int | None, load: Load) -> Film:
    """At most so many scans of a folder, a sequence, a tree or a drive."""
    files = loose_scans(folder) or [frame.scan for frame in frames_under(folder)]
    if not files:
        raise LidarKDError(f"{folder} holds no scans. Give {WANTED}.")
    root = commonpath([file.parent for file in files])
    scans = [
        Scan(relpath(file, root), file, partial(read_points, file, columns))
        for file in _chosen(files, most)
    ]
    return _play(load(), scans, len(scans))


def play_recording(source: Path, topic: str | None, most: int, load: Load) -> Film:
    """At most so many scans of a recording."""
    with opened(source, topic) as (recording, topic):
        from lidarkd_edu.data.recordings.clouds import cloud_names, clouds

        names = set(_chosen(cloud_names(recording, topic), most))
        chosen = (cloud for cloud in clouds(recording, topic) if cloud.name in names)
        scans = (Scan(f"scan {cloud.name}", cloud.source, cloud.points) for cloud in chosen)
        scenes, faults = _play(load(), scans, len(names))
        return scenes, faults + recording.faults


def _chosen(scans: list, most: int) -> list:
    say(f"Playing {most} of {len(scans):,} scans, evenly spaced.", quiet=len(scans) <= most)
    return spread(scans, most)


def _play(segmenter: "Segmenter", scans: Iterable[Scan], count: int) -> Film:
    scenes, faults = {}, []
    with progress_bar("Drawing", quiet=False) as show:
        for done, (name, source, read) in enumerate(scans, start=1):
            labels = _labels_of(source) if isinstance(source, Path) else None
            try:
                scenes[name] = _scene(segmenter, read(), source, labels, PAGE_POINTS // count)
            except (LidarKDError, OSError) as error:
                faults.append(str(error))
            show(done / count, f"scan {done} of {count}")
    return scenes, first_few(faults)


def _labels_of(scan: Path) -> Path | None:
    frame = frame_of(scan)
    return labels if frame and (labels := frame.labels).exists() else None


def _scene(
    segmenter: "Segmenter",
    points: np.ndarray,
    source: Path | str,
    labels: Path | None,
    most: int | None = None,
    shot: Shot | None = None,
) -> Scene:
    truth, classes = None, segmenter.classes
    if labels:
        indices, unmapped = read_indices(labels, Path(source), classes, len(points))
        truth = to_raw_ids(indices, classes)
        say(describe_unmapped(unmapped), quiet=not unmapped)
    result = segmenter(points, source)
    return compose(points, result.labels, truth, classes, shot, result.confidence, most)
