"""Finding the frames of a SemanticKITTI folder tree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lidarkd_edu.choices import Split
from lidarkd_edu.data.scan_files import check_labels
from lidarkd_edu.errors import LidarKDError

SPLITS: dict[Split, tuple[int, ...]] = {
    "train": (0, 1, 2, 3, 4, 5, 6, 7, 9, 10),
    "valid": (8,),
    "test": tuple(range(11, 22)),
}
SCANS = "[!.]*.bin"  # macOS leaves hidden "._000000.bin" files in archives and on shared disks.
LAYOUT = "sequences/00/velodyne/000000.bin, with labels/, image_2/ and calib.txt beside velodyne/"


@dataclass(frozen=True)
class Frame:
    """The files of one moment, paired by name. Only the scan is sure to exist."""

    scan: Path

    @property
    def sequence(self) -> Path:
        return self.scan.parent.parent

    @property
    def labels(self) -> Path:
        return self.sequence / "labels" / f"{self.scan.stem}.label"

    @property
    def image(self) -> Path:
        return self.sequence / "image_2" / f"{self.scan.stem}.png"

    @property
    def calibration(self) -> Path:
        return self.sequence / "calib.txt"

    def prediction(self, sequences: Path) -> Path:
        """Where the benchmark expects this frame's predicted labels."""
        return sequences / self.sequence.name / "predictions" / f"{self.scan.stem}.label"


def sequences_folder(data: Path) -> Path:
    """Find `sequences/`, given itself, the folder that holds it, or that folder's parent."""
    if not data.is_dir():
        fault = "is not a folder" if data.exists() else "does not exist"
        raise LidarKDError(f"{data} {fault}. Give the folder that holds {LAYOUT}.")
    if (data / "sequences").is_dir():
        return data / "sequences"
    if data.resolve().name == "sequences" or any(data.glob("[0-9][0-9]/velodyne")):
        return data
    nested = sorted(data.glob("*/sequences"))
    if len(nested) > 1:
        names = ", ".join(str(folder.parent) for folder in nested)
        raise LidarKDError(f"{data} holds several datasets: {names}. Give one of them.")
    if not nested:
        raise LidarKDError(f"{data} has no sequences/ in it. Give the folder that holds {LAYOUT}.")
    return nested[0]


def find_frames(data: Path, sequences: Iterable[int] | None) -> list[Frame]:
    """Return whatever frames the tree holds of the numbered `sequences`, or of all, in order."""
    root = sequences_folder(data)
    names = ["*"] if sequences is None else [f"{number:02d}" for number in sequences]
    return [Frame(scan) for name in names for scan in sorted(root.glob(f"{name}/velodyne/{SCANS}"))]


def labelled(frames: list[Frame]) -> list[Frame]:
    """Keep the frames that have labels. Their sizes are checked now, not hours into a run."""
    frames = [frame for frame in frames if frame.labels.exists()]
    for frame in frames:
        check_labels(frame.labels, frame.scan)
    return frames


def require_frames(data: Path, sequences: Sequence[int] | None, need_labels: bool) -> list[Frame]:
    """Like `find_frames`, but finding none is an error."""
    where = f"{sequences_folder(data)} has"
    which = "in sequence " + ", ".join(f"{n:02d}" for n in sequences) if sequences else "at all"
    frames = find_frames(data, sequences)
    if not frames:
        raise LidarKDError(f"{where} no scans {which}. Choose another split, or add {LAYOUT}.")
    if need_labels and not (frames := labelled(frames)):
        raise LidarKDError(
            f"{where} scans but no labels {which}. Unpack data_odometry_labels.zip beside them. "
            "The labels of the test split are not public."
        )
    return frames


def prediction_targets(source: Path, out: Path, split: Split | None) -> dict[Path, Path]:
    """Map each scan in `source`, a file, folder, sequence or tree, to its label file in `out`."""
    if not source.exists():
        raise LidarKDError(
            f"{source} does not exist. Give a .bin scan, a folder of them or a tree."
        )
    if (source / "velodyne").is_dir():  # One sequence.
        frames = [Frame(scan) for scan in sorted(source.resolve().glob(f"velodyne/{SCANS}"))]
        targets = {frame.scan: frame.prediction(out / "sequences") for frame in frames}
    else:
        scans = [source] if source.is_file() else sorted(source.glob(SCANS))
        targets = {scan: out / f"{scan.stem}.label" for scan in scans}
    if targets and split:
        raise LidarKDError(f"{source} is not a whole tree, so it has no splits. Leave out --split.")
    if targets:
        return targets
    frames = require_frames(source, SPLITS[split] if split else None, need_labels=False)
    return {frame.scan: frame.prediction(out / "sequences") for frame in frames}
