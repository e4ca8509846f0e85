"""The stream of training batches."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch.utils.data import Dataset

from lidarkd_edu.batch import Batch
from lidarkd_edu.classes import Classes
from lidarkd_edu.config import Config, PreparationConfig
from lidarkd_edu.data.augmentation import (
    distort,
    laser_mix,
    move_points,
    polar_mix,
    sector,
    vary_photo,
)
from lidarkd_edu.data.classes import describe_unmapped, to_indices
from lidarkd_edu.data.clicks import spread_clicks
from lidarkd_edu.data.other_sensors import Sensor
from lidarkd_edu.data.pasting import ObjectBank
from lidarkd_edu.data.preparation import prepare
from lidarkd_edu.data.sample import Sample, collate, read_sample
from lidarkd_edu.data.scan_files import read_indices
from lidarkd_edu.data.simulator import simulate_scan
from lidarkd_edu.data.tree import Frame, spread
from lidarkd_edu.support.errors import LidarKDError

RARE = 0.01
"""A class with less than this share of the points is worth pasting."""
THIN = ("trunk", "pole", "traffic-sign")
WHOLE_WEIGHT = 4
"""A wholly labelled scan is drawn so many times as often as one that a teacher labelled."""


class TrainingBatches(Dataset[Batch]):
    """`batches[n]` depends on nothing but n and the seed."""

    def __init__(self, frames: list[Frame], config: Config, partly_labelled: bool = False) -> None:
        if partly_labelled:
            config = _leaning_on_the_simulator(config)
        self.frames, self.config, self.partly_labelled = frames, config, partly_labelled
        self.things = [index for index, c in enumerate(config.classes) if c.thing]
        self.span = float(np.radians(config.augmentation.crop_degrees))
        self.scans: list[Frame | Sample] = list(frames)
        """What an epoch goes through. A teacher's scans come ready-made."""
        self.kept: dict[Frame, Sample] = {}
        self.n_images = sum(config.uses_image and frame.image.exists() for frame in frames)

        survey = spread(frames, config.augmentation.survey_scans)
        self.frequency, unmapped = class_frequency(survey, config.classes)
        self.notes = [describe_unmapped(unmapped)] if unmapped else []
        wanted = range(config.augmentation.simulated_scans * config.uses_simulator)
        settings = config.preparation, config.augmentation.other_sensors
        with ThreadPoolExecutor(2) as pool:  # NumPy casts the rays, and uses only one core.
            self.simulated = list(pool.map(lambda number: _simulated(number, *settings), wanted))
        self.bank = self._collect_objects()

    def teach(self, taught: dict[Frame, Sample], is_whole: Callable[[Frame], bool]) -> None:
        """Draw from a teacher's scans too, in place of the same frames with their own labels."""
        samples = [sample for sample in taught.values() if (sample.labels >= 0).any()]
        if not samples:
            return
        own = [frame for frame in self.frames if frame not in taught]
        whole = list(filter(is_whole, own))
        # Thousands of scans with a click each must not crowd out the teacher's few hundred.
        repeats = max((len(own) - len(whole)) // len(samples), 1)
        self.scans = [*samples * repeats, *own, *whole * (WHOLE_WEIGHT - 1)]
        K, survey = len(self.frequency), self._survey()
        counts = np.sum([np.bincount(s.labels + 1, minlength=K + 1)[1:] for s in survey], axis=0)
        self.frequency = counts / max(counts.sum(), 1)
        self.bank = self._collect_objects()

    def __getitem__(self, n: int) -> Batch:
        seed, size = self.config.train.seed, self.config.train.batch_size
        samples = []
        for number in range(n * size, (n + 1) * size):
            epoch, place = divmod(number, len(self.scans))
            index = np.random.default_rng([seed, 0, epoch]).permutation(len(self.scans))[place]
            rng = np.random.default_rng([seed, 1, number])
            if self.simulated and rng.random() < self.config.augmentation.simulated_share:
                scan = self.simulated[rng.integers(len(self.simulated))]
            else:
                scan = self.read(int(index), camera=True)
            samples.append(self.augment(scan, rng))
        return collate(samples)

    def augment(self, original: Sample, rng: Generator) -> Sample:
        """Make one training sample out of a scan."""
        config = self.config.augmentation
        other = config.other_sensors and rng.random() < config.other_sensors
        sensor = Sensor.random(rng) if other else Sensor()
        a = sector(sensor.scanned(original), self.span, rng)
        if rng.random() < config.mix:
            b = self.read(int(rng.integers(len(self.scans))), camera=False)
            b = sector(sensor.scanned(b), self.span, rng)
            a = (
                laser_mix(a, b, rng)
                if rng.random() < 0.5
                else polar_mix(a, b, self.things, self.span, rng)
            )
        if self.bank:
            a = a.joined(*map(sensor.thinned, self.bank.place(a, config.paste, rng)))
        a = sensor.mounted(a, self.things, rng)
        if config.distort:  # Another wavelength makes other materials bright.
            a = distort(a, -self.config.preparation.sensor_height, rng, 0.3 if other else 0.15)
        if not self.config.image.frozen:
            a = vary_photo(a, self.config.image.crop, rng)
        a = move_points(sensor.responding(a, original), config, rng)
        return a if len(a.points) else original  # Nothing may be left of a tiny scan.

    def read(self, index: int, camera: bool) -> Sample:
        """Read one of `scans`. Without `camera` its image may be left out, which saves time."""
        if isinstance(scan := self.scans[index], Sample):
            return scan
        if len(self.frames) > self.config.train.cached_scans:
            return self._read_frame(scan, camera)
        if scan not in self.kept:
            self.kept[scan] = self._read_frame(scan, camera=True)
        return self.kept[scan]

    def _read_frame(self, frame: Frame, camera: bool) -> Sample:
        sample = read_sample(frame, self.config, camera and self.config.uses_image)
        radius = self.config.few_labels.click_radius
        return replace(sample, labels=spread_clicks(sample.points[:, :3], sample.labels, radius))

    def _survey(self) -> Iterator[Sample]:
        chosen = spread(list(range(len(self.scans))), self.config.augmentation.survey_scans)
        return (self.read(index, camera=False) for index in chosen)

    def _collect_objects(self) -> ObjectBank | None:
        if not self.config.augmentation.paste:
            return None
        ground_z = -self.config.preparation.sensor_height
        rare = np.flatnonzero(self.frequency < RARE).tolist()
        bank = ObjectBank(self._survey(), rare, ground_z)
        lent = [c for c in rare if c in self.things]
        if self.partly_labelled:  # Clicks hide which classes are rare, and cut out no whole object.
            lent = [i for i, c in enumerate(self.config.classes) if c.thing or c.name in THIN]
        bank.add(ObjectBank(self.simulated, lent, ground_z))
        return bank


def _leaning_on_the_simulator(config: Config) -> Config:
    """With few labels, its scans are worth more: they are whole, and labelled all around."""
    few = config.few_labels.model_dump(include={"simulated_scans", "simulated_share", "paste"})
    if config.teachers == "camera":
        few |= {"simulated_share": few["simulated_share"] / 2, "paste": few["paste"] // 2}
    changes = {name: value for name, value in few.items() if getattr(config.augmentation, name)}
    augmentation = config.augmentation.model_copy(update=changes)
    return config.model_copy(update={"augmentation": augmentation})


@lru_cache(48)  # The runs of an ablation share them.
def _simulated(number: int, preparation: PreparationConfig, other_sensors: float) -> Sample:
    # Streets that are not in the simulated sample, at its resolution and at KITTI's in turn.
    rng = np.random.default_rng(number)
    sensor: dict[str, Any] = {}
    if rng.random() < other_sensors:
        # What a lower or a wider sensor sees cannot be cut out of a real scan.
        sensor["height"] = rng.uniform(0.5, 2.0)
        sensor["pitch"] = np.linspace(rng.uniform(2, 20), rng.uniform(-30, -12), 64)
    scan = simulate_scan(10**6 + number, 1024 << number % 2, **sensor)
    points, has_return = prepare(torch.from_numpy(scan.points), preparation)
    return Sample.without_camera(
        points.contiguous().numpy(), to_indices(scan.labels[has_return.numpy()])
    )


def class_frequency(frames: list[Frame], classes: Classes) -> tuple[np.ndarray, set[int]]:
    """Return each class's share (K,) of the labelled points, and the raw ids that have no class."""
    counts, unmapped = np.zeros(len(classes)), set()
    for frame in frames:
        labels, strangers = read_indices(frame.labels, frame.scan, classes)
        counts += np.bincount(labels + 1, minlength=len(counts) + 1)[1:]
        unmapped |= strangers
    if not counts.any():
        raise LidarKDError(
            f"{frames[0].labels} and the other label files hold no raw id of any class. "
            f"{describe_unmapped(unmapped) + ' ' if unmapped else ''}"
            "Write raw ids (car is 10, road is 40), or set `classes` in a config."
        )
    return counts / counts.sum(), unmapped
