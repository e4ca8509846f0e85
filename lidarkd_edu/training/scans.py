"""The scans of a run: those with labels, those without, and those that it is scored on."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from lidarkd_edu.classes import Classes
from lidarkd_edu.config import Config, TrainConfig
from lidarkd_edu.data.camera import camera_faults
from lidarkd_edu.data.census import Census
from lidarkd_edu.data.clicks import simulate_clicks
from lidarkd_edu.data.scan_files import read_image, read_indices, read_scan
from lidarkd_edu.data.simulator import sample_folder
from lidarkd_edu.data.tree import (
    SPLITS,
    Frame,
    describe_sequences,
    describe_unlabelled,
    find_frames,
    labelled,
    left_out,
    require_frames,
    sequences_folder,
    spread,
)
from lidarkd_edu.data.unlabelled import gather_unlabelled
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.terminal import counted

IMAGES_CHECKED = 64
"""Of each sequence, before a run. `lidarkd check` takes the time for all."""


@dataclass(frozen=True)
class Scans:
    """The labelled frames to train on, and those to validate on, which training leaves out."""

    folder: Path
    with_label_files: list[Frame]
    held_out: list[Frame]
    bare: list[Frame]
    """The frames of the training sequences that have no label file."""
    unscored: list[Frame]
    """Likewise of the held-out sequence."""
    more: list[Frame]
    """From the folders of unlabelled scans."""
    barred: int
    """How many scans of those folders belong to a held-out sequence."""
    census: Census = field(default_factory=lambda: Census({}, {}))
    passed: set[tuple[Classes, bool, bool]] = field(default_factory=set, init=False, compare=False)
    """The checks that these scans have passed. The runs of an ablation ask for the same ones."""

    @classmethod
    def find(cls, data: Path | str | None, config: TrainConfig) -> Self:
        """Find the frames of the config's sequences, and of its folders of unlabelled scans."""
        folder = sample_folder() if data is None else Path(data).expanduser()
        validate_on = config.validate_on or ()
        sequences = config.sequences or [n for n in SPLITS["train"] if n not in validate_on]
        for number in validate_on:  # Sequence 08 may be absent, but none that was asked for.
            if not labelled(find_frames(folder, [number])):
                raise LidarKDError(
                    f"{folder} has no labelled scans in sequence {number:02d}. Change validate_on."
                )
        every = find_frames(folder, sequences)
        if validate_on and not every:
            raise LidarKDError(
                f"With {describe_sequences(validate_on)} left out for validate_on, {folder} has no "
                "scans to train on. Name others in train.sequences."
            )
        train = labelled(every) or require_frames(folder, sequences, need_labels=True)
        valid = find_frames(folder, sorted(set(validate_on or SPLITS["valid"]) - set(sequences)))
        held_out = labelled(valid)

        downloaded = beside_sequences(folder) / "unlabelled"
        folders = [*map(Path, config.unlabelled), *[downloaded] * any(downloaded.glob("[!.]*/"))]
        unseen = {*validate_on, *SPLITS["valid"]} - set(sequences)
        more, barred = gather_unlabelled(folders, every, unseen)
        bare, unscored = left_out(every, train), left_out(valid, held_out)
        return cls(folder, train, held_out, bare, unscored, more, barred)

    @property
    def train(self) -> list[Frame]:
        """The frames with labels. A file that labels nothing is as good as none."""
        some = [frame for frame in self.with_label_files if not self.census.is_blank(frame)]
        return some or self.with_label_files  # With none at all, the batches say why.

    @property
    def unlabelled(self) -> list[Frame]:
        return list(filter(self.census.is_blank, self.with_label_files)) + self.bare + self.more

    def counted(self, classes: Classes, quiet: bool = True) -> Self:
        """Find out how many labels there are."""
        return replace(self, census=Census.take(self.with_label_files, classes, quiet))

    def clicked(self, classes: Classes, clicks: int, seed: int, folder: Path) -> Self:
        """Hide all labels but so many `clicks` of each class, whose files go to `folder`."""
        frames = simulate_clicks(self.with_label_files, classes, clicks, seed, folder)
        hidden = left_out(self.with_label_files, [Frame(frame.scan) for frame in frames])
        return replace(self, with_label_files=list(frames), more=hidden + self.more)

    def checked(self, classes: Classes, camera: bool, unlabelled: bool = False) -> Self:
        """Try some files. A fault that many share should not wait for the run's end."""
        if (classes, camera, unlabelled) in self.passed:
            return self
        for frame in spread(self.held_out, 8):
            read_indices(frame.labels, frame.scan, classes, len(read_scan(frame.scan)))
            if camera and frame.image.exists():
                read_image(frame.image)
        with_camera = (self.train + self.held_out + self.unlabelled * unlabelled) * camera
        if fault := next(camera_faults(with_camera, IMAGES_CHECKED), None):
            raise LidarKDError(fault)
        self.passed.add((classes, camera, unlabelled))
        return self

    def notes(self, config: Config) -> list[str]:
        """Say which scans go unused."""
        unused = {"training": self.bare * (not config.uses_tutor), "the scores": self.unscored}
        notes = [describe_unlabelled(frames, use) for use, frames in unused.items() if frames]
        if self.barred:
            notes.append(f"Left out, as held-out scans: {counted(self.barred, 'unlabelled scan')}.")
        if self.unlabelled and not config.uses_tutor:
            notes.append("Unlabelled scans are used only with --teachers camera or self.")
        return notes


def beside_sequences(data: Path) -> Path:
    """The folder in which `lidarkd download` puts weights and unlabelled scans."""
    return sequences_folder(data).resolve().parent
