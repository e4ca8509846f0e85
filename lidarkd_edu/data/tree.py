"""Finding the frames of a SemanticKITTI folder tree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lidarkd_edu.choices import Split
from lidarkd_edu.data.scan_files import SUFFIXES, check_labels
from lidarkd_edu.errors import LidarKDError

SPLITS: dict[Split, tuple[int, ...]] = {
    "train": (0, 1, 2, 3, 4, 5, 6, 7, 9, 10),
    "valid": (8,),
    "test": tuple(range(11, 22)),
}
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
        return self._find("labels", ".label", ".LABEL")

    @property
    def image(self) -> Path:
        return self._find("image_2", ".png", ".PNG", ".jpg", ".JPG", ".jpeg", ".JPEG")

    @property
    def calibration(self) -> Path:
        """The sequence's, as in the odometry benchmark, or the frame's, as in the object one."""
        own = self._find("calib", ".txt", ".TXT") if (self.sequence / "calib").is_dir() else None
        return own if own and own.exists() else self.sequence / "calib.txt"

    def prediction(self, sequences: Path) -> Path:
        """Where the benchmark expects this frame's predicted labels."""
        return sequences / self.sequence.name / "predictions" / f"{self.scan.stem}.label"

    def _find(self, folder: str, *suffixes: str) -> Path:
        """The first of these files that exists, or else the first."""
        first = self.sequence / folder / (self.scan.stem + suffixes[0])
        return (
            first
            if first.exists()
            else next(filter(Path.exists, map(first.with_suffix, suffixes)), first)
        )


def scans_in(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """Return the scan files of one folder, in order of name."""
    # macOS leaves hidden "._000000.bin" files in archives and on shared disks.
    scans = (f for f in folder.iterdir() if f.name.lower().endswith(suffixes) and f.name[0] != ".")
    return sorted(scans, key=lambda scan: scan.name)


def sequences_folder(data: Path) -> Path:
    """Find `sequences/`, given itself, the folder that holds it, or that folder's parent."""
    data = data.expanduser()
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
    folders = [folder for name in names for folder in sorted(root.glob(f"{name}/velodyne/"))]
    return [frame for folder in folders for frame in frames_in(folder)]


def frames_in(velodyne: Path) -> list[Frame]:
    """Return the frames of one sequence's folder of scans."""
    by_stem: dict[str, Path] = {}
    for scan in scans_in(velodyne):
        if by_stem.setdefault(scan.stem, scan) != scan:
            raise LidarKDError(
                f"{scan} and {by_stem[scan.stem].name} would share one label file. Remove one."
            )
    return [Frame(scan) for scan in by_stem.values()]


def labelled(frames: list[Frame]) -> list[Frame]:
    """Keep the frames that have labels. Their sizes are checked now, not hours into a run."""
    frames = [frame for frame in frames if frame.labels.exists()]
    for frame in frames:
        check_labels(frame.labels, frame.scan)
    return frames


def spread(frames: list[Frame], most: int) -> list[Frame]:
    """Return at most `most` of the frames, evenly spaced."""
    n = min(most, len(frames))
    return [frames[i * len(frames) // n] for i in range(n)]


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
