"""Writing a recording as one sequence of a tree."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from lidarkd_edu.data.recordings import first_few
from lidarkd_edu.data.recordings.camera import Camera, CameraChoice
from lidarkd_edu.data.recordings.clouds import Cloud, cloud_topic, clouds, times_table
from lidarkd_edu.data.recordings.pairing import nearest_in_time
from lidarkd_edu.data.recordings.recording import Recording
from lidarkd_edu.data.survey import Survey
from lidarkd_edu.data.sweep import check_sweep
from lidarkd_edu.data.tree import TIMES
from lidarkd_edu.data.viewpoint import returns_of
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import drafting
from lidarkd_edu.support.terminal import counted, progress_bar, say


@dataclass
class Imported:
    times: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each scan that was written, by name: its stamp and its time of recording."""
    photographs: int = 0
    faults: list[str] = field(default_factory=list)
    """What was left out, and why."""


def import_recording(
    path: Path,
    sequence: Path,
    topic: str | None = None,
    choice: CameraChoice = CameraChoice(),  # noqa: B008
    every: int = 1,
    max_gap: float = 0.05,
) -> Imported:
    """Write every nth scan to a new folder, with any photograph within `max_gap` seconds of it."""
    if os.path.lexists(sequence):
        raise LidarKDError(
            f"{sequence} already exists, and may have your labels in it. Give another --sequence "
            "to add this recording to the tree, choose another --out, or remove that folder."
        )
    result = Imported()
    with Recording(path) as recording:
        topic = cloud_topic(recording, topic)
        sweeps = _sweeps(islice(clouds(recording, topic), 0, None, every), result.faults)
        if not (first := next(sweeps, None)):
            faults = first_few(result.faults) + recording.faults
            raise LidarKDError("\n".join([f"{path} has no scan that can be used.", *faults]))
        frame = first[0].message.content.header.frame_id
        camera = Camera.find(recording, choice, frame, first[2].up)
        with drafting(sequence) as draft:
            (draft / "velodyne").mkdir(parents=True)
            with progress_bar("Importing", quiet=False) as show:
                for (name, _, message), points, _ in chain([first], sweeps):
                    (draft / f"velodyne/{name}.bin").write_bytes(points.astype("<f4").tobytes())
                    result.times[name] = message.stamp, message.recorded
                    show((int(name) + 1) / recording.counts[topic], f"scan {name}")
            (draft / TIMES).write_bytes(times_table((n, *t) for n, t in result.times.items()))
            if camera:
                (draft / "calib.txt").write_text(camera.calibration_text(), encoding="utf-8")
                _write_photographs(recording, camera, max_gap, draft / "image_2", result)
        result.faults = first_few(result.faults) + recording.faults
    return result


def _sweeps(
    clouds: Iterator[Cloud], faults: list[str]
) -> Iterator[tuple[Cloud, np.ndarray, Survey]]:
    """Yield the clouds that training can read, with their points (N, 4) and how those lie."""
    for cloud in clouds:
        try:
            points = cloud.points()
            if len(returns_of(points)):
                yield cloud, points, check_sweep(points, cloud.source)
            else:  # Usual while a sensor spins up.
                say(f"{cloud.source} is empty, and is left out.")
        except LidarKDError as error:
            faults.append(str(error))


def _write_photographs(
    recording: Recording, camera: Camera, max_gap: float, folder: Path, result: Imported
) -> None:
    times = np.array([(m.stamp, m.recorded) for m in recording.messages(camera.topic)])
    nearest, gaps = nearest_in_time(np.array(list(result.times.values())), times)
    names = defaultdict(list)
    for name, number, gap in zip(result.times, nearest.tolist(), gaps, strict=True):
        if gap <= max_gap:
            names[number].append(name)
    if len(far := gaps[gaps > max_gap]):
        say(
            f"No photograph is within --max-gap {max_gap:g} s of {counted(len(far), 'scan')}. "
            f"The nearest is typically {np.median(far):.3f} s away."
        )
    folder.mkdir()
    with progress_bar("Undistorting", quiet=False) as show:
        for number, message in enumerate(recording.messages(camera.topic)):
            for name in names.get(number, ()):
                source = f"The photograph for scan {name} of {recording.path}"
                try:
                    image = Image.fromarray(camera.photograph(message.content, source))
                except LidarKDError as error:
                    result.faults.append(str(error))
                    continue
                image.save(folder / f"{name}.png", compress_level=1)
                result.photographs += 1
            show((number + 1) / len(times), f"photograph {number + 1}")
