"""Finding the frames of a SemanticKITTI tree, and of KITTI's other layouts."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse, groupby
from pathlib import Path
from typing import TypeVar

from lidarkd_edu.data.calibration import RAW_FILES
from lidarkd_edu.data.formats.corrections import has_label_field
from lidarkd_edu.data.scan_files import SUFFIXES, check_labels
from lidarkd_edu.support.choices import Split
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.terminal import counted

T = TypeVar("T")
SPLITS: dict[Split, tuple[int, ...]] = {
    "train": (0, 1, 2, 3, 4, 5, 6, 7, 9, 10),
    "valid": (8,),
    "test": tuple(range(11, 22)),
}
LAYOUT = "sequences/00/velodyne/000000.bin, with labels/, image_2/ and calib.txt beside velodyne/"
LAYOUTS = (
    "a tree (sequences/00/velodyne/000000.bin), a KITTI raw drive (velodyne_points/data/), "
    "the object benchmark's folder (velodyne/), or a folder that holds several of those"
)
COLOURED = ".labelled.ply"
"""How the name of a prediction's PLY ends."""
LABEL_SUFFIXES = (".label", ".LABEL", ".ply", ".pcd", COLOURED, ".labelled.pcd")
TIMES = "scan_times.csv"
"""Beside the scans or the labels that came from a recording."""
MAX_RANGES = 20
"""For each sequence. Labelling every tenth scan leaves hundreds of gaps."""


@dataclass(frozen=True)
class Frame:
    """The files of one moment, paired by name. Only the scan is sure to exist.

    KITTI's layouts differ in where they put a scan, its image and its calibration:

        odometry   velodyne/              image_2/         calib.txt
        object     velodyne/              image_2/         calib/FRAME.txt
        tracking   velodyne/0000/         image_02/0000/   calib/0000.txt
        raw        velodyne_points/data/  image_02/data/   ../calib_cam_to_cam.txt and its twin
    """

    scan: Path

    @property
    def sequence(self) -> Path:
        """The folder that names this frame's sequence or drive."""
        return self.scan.parent if _is_tracking(self.scan.parent) else self._root

    @property
    def labels(self) -> Path:
        """The file to read: the marks, which are laid over any `point_labels`, or else those."""
        return self.marks if self.marks.exists() else self.point_labels

    @property
    def point_labels(self) -> Path:
        """A file in labels/, or the scan, if it has such a field. Else the .label that it lacks."""
        file = self._find(self.sequence / "labels", *LABEL_SUFFIXES)
        return self.scan if not file.exists() and has_label_field(self.scan) else file

    @property
    def marks(self) -> Path:
        """Where labelme saves what was marked on the photograph."""
        return self.image.with_suffix(".json")

    @property
    def image(self) -> Path:
        folder = Path("image_02", self.scan.parent.name) if self._nested else "image_2"
        return self._find(self._root / folder, ".png", ".PNG", ".jpg", ".JPG", ".jpeg", ".JPEG")

    @property
    def calibration(self) -> Path:
        """The frame's own, or else its sequence's. With neither, the one that its layout lacks."""
        root = self._root
        if _is_tracking(self.scan.parent):
            return root / "calib" / f"{self.sequence.name}.txt"
        places = [root / "calib.txt", root / RAW_FILES[0]]
        if self._nested:  # The drives of one day share theirs. A drive may be a link to its day.
            days = [root.absolute().parent / RAW_FILES[0], root.resolve().parent / RAW_FILES[0]]
            return next(filter(Path.exists, places + days), days[0])
        if (root / "calib").is_dir():
            places.insert(0, self._find(root / "calib", ".txt", ".TXT"))
        return next(filter(Path.exists, places), places[0])

    def prediction(self, sequences: Path) -> Path:
        """Where the benchmark expects this frame's predicted labels."""
        return sequences / self.sequence.name / "predictions" / f"{self.scan.stem}.label"

    @property
    def _nested(self) -> bool:
        return _is_raw(self.scan.parent) or _is_tracking(self.scan.parent)

    @property
    def _root(self) -> Path:
        """The folder in which the scans and the images part ways."""
        return self.scan.parent.parent.parent if self._nested else self.scan.parent.parent

    def _find(self, folder: Path, *suffixes: str) -> Path:
        """The first of these files that exists, or else the first."""
        files = (folder / (self.scan.stem + suffix) for suffix in suffixes)
        return next(filter(Path.exists, files), folder / (self.scan.stem + suffixes[0]))


def frame_of(scan: Path) -> Frame | None:
    """Return the frame of a scan that lies in one of KITTI's layouts."""
    folder = _spelt_out(scan.parent)
    return Frame(folder / scan.name) if _holds_frames(folder) else None


def _spelt_out(folder: Path) -> Path:
    """Layouts are told by their folders' names, which "." and ".." hide."""
    return folder.resolve() if ".." in folder.parts else folder.absolute()


def _holds_frames(folder: Path) -> bool:
    """Whether one of KITTI's layouts keeps its scans in a folder of this name."""
    return folder.name == "velodyne" or _is_raw(folder) or _is_tracking(folder)


def _is_raw(folder: Path) -> bool:
    return folder.name == "data" and folder.parent.name == "velodyne_points"


def _is_tracking(folder: Path) -> bool:
    return folder.name.isdigit() and folder.parent.name == "velodyne"


def scans_in(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """Return the scan files of one folder, in order of name."""
    # macOS leaves hidden "._000000.bin" files in archives and on shared disks.
    scans = (f for f in folder.iterdir() if f.name.lower().endswith(suffixes) and f.name[0] != ".")
    return sorted(scans, key=lambda scan: scan.name)


def sequences_folder(data: Path) -> Path:
    """Find `sequences/`, given itself, the folder that holds it, or that folder's parent."""
    data = _existing(data.expanduser(), f"the folder that holds {LAYOUT}")
    if (data / "sequences").is_dir():
        return data / "sequences"
    if data.resolve().name == "sequences" or any(data.glob("[0-9][0-9]/velodyne")):
        return data
    nested = sorted(data.glob("*/sequences"))
    if len(nested) > 1:  # Predictions have a sequences/ too.
        nested = [folder for folder in nested if any(folder.glob("*/velodyne"))] or nested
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


def holds_a_tree(folder: Path) -> bool:
    """Whether `folder` is one of the three levels from which `sequences_folder` finds a tree."""
    patterns = ("sequences", "*/sequences", "[0-9][0-9]/velodyne")
    return folder.is_dir() and any(any(folder.glob(pattern)) for pattern in patterns)


def name_ranges(stems: Iterable[str]) -> list[str]:
    """Join the names that count up by one, as in ["000002", "000007-000270", "yard"]."""
    runs: list[list[str]] = []
    for stem in stems:
        last = runs[-1][-1] if runs else ""
        if stem.isdecimal() and last.isdecimal() and int(stem) == int(last) + 1:
            runs[-1][1:] = [stem]
        else:
            runs.append([stem])
    return ["-".join(run) for run in runs]


def frames_in(velodyne: Path) -> list[Frame]:
    """Return the frames of one sequence's folder of scans."""
    by_stem: dict[str, Path] = {}
    for scan in scans_in(velodyne):
        if by_stem.setdefault(scan.stem, scan) != scan:
            raise LidarKDError(
                f"{scan} and {by_stem[scan.stem].name} would share one label file. Remove one."
            )
    return [Frame(scan) for scan in by_stem.values()]


def frames_under(folder: Path) -> list[Frame]:
    """Return the frames of every tree, drive and benchmark at any depth of `folder`, in order."""
    found = filter(_holds_frames, _walk(_spelt_out(folder)))
    return [frame for scans in found for frame in frames_in(scans)]


def unlabelled_frames(folder: Path | str) -> list[Frame]:
    """Like `frames_under`, but finding none is an error. Labels are not looked for."""
    folder = Path(folder).expanduser()
    if not (frames := frames_under(_existing(folder, LAYOUTS))):
        raise LidarKDError(f"{folder} holds no scans. Give {LAYOUTS}.")
    return frames


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield `folder` and all below it. Datasets are often links, so those are followed."""
    # A link may lead back up, and a disk has folders such as lost+found that nobody may open.
    if (real := folder.resolve()) in above or (above and not os.access(folder, os.R_OK)):
        return
    yield folder
    with os.scandir(folder) as entries:
        names = sorted(e.name for e in entries if e.name[0] != "." and e.is_dir())
    for name in names:
        yield from _walk(folder / name, above | {real, *real.parents})


def _existing(folder: Path, wanted: str) -> Path:
    if not folder.is_dir():
        fault = "is not a folder" if folder.exists() else "does not exist"
        raise LidarKDError(f"{folder} {fault}. Give {wanted}.")
    return folder


def labelled(frames: list[Frame]) -> list[Frame]:
    """Keep the frames that have labels. Their sizes are checked now, not hours into a run."""
    frames = [frame for frame in frames if frame.labels.exists()]
    for frame in frames:
        check_frame_labels(frame)
    return frames


def check_frame_labels(frame: Frame, n_points: int | None = None) -> None:
    """Make sure that whatever files of labels a frame has are sound."""
    for file in filter(Path.exists, dict.fromkeys([frame.labels, frame.point_labels])):
        check_labels(file, frame.scan, n_points)


def left_out(frames: list[Frame], kept: list[Frame]) -> list[Frame]:
    """Return those of the frames that are not among `kept`, in order."""
    return list(filterfalse(set(kept).__contains__, frames))


def spread(frames: list[T], most: int) -> list[T]:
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
            f"{where} scans but no labels {which}. Mark points on the photographs with labelme. "
            "For SemanticKITTI, unpack data_odometry_labels.zip beside them. The labels of its "
            "test split are not public."
        )
    return frames


def describe_unlabelled(frames: list[Frame], purpose: str) -> str:
    """Say how many scans are left out of `purpose` for want of a label file, and which."""
    lines = [f"Left out of {purpose}, with no label file: {counted(len(frames), 'scan')}."]
    for sequence, its_frames in groupby(frames, lambda frame: frame.sequence):
        ranges = name_ranges(frame.scan.stem for frame in its_frames)
        rest = f" and {counted(len(ranges) - MAX_RANGES, 'more gap')}" * (len(ranges) > MAX_RANGES)
        lines.append(f"  {sequence / 'labels'} lacks {', '.join(ranges[:MAX_RANGES])}{rest}.")
    return "\n".join(lines)


def sequence_numbers(frames: list[Frame]) -> list[int]:
    """The numbers of the sequences that the frames of a tree belong to."""
    return sorted({int(frame.sequence.name) for frame in frames})


def describe_sequences(numbers: Sequence[int]) -> str:
    """Such as "sequence 08" or "sequences 03, 05"."""
    return f"sequence{'s' * (len(numbers) > 1)} {', '.join(f'{n:02d}' for n in numbers)}"
