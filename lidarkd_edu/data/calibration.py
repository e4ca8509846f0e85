"""From a point to its pixel: the paper's projection Π(K, T), read from any of KITTI's forms."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from lidarkd_edu.support.errors import LidarKDError

RAW_FILES = ("calib_cam_to_cam.txt", "calib_velo_to_cam.txt")
"""A raw drive's calibration is split between these two."""
NO_CAMERA = "or train with no camera: --teachers sequence, or self if labels are few."
ODOMETRY_FIX = "Unpack data_odometry_calib.zip last, as only its calib.txt is complete"


def read_projection(path: Path) -> np.ndarray:
    """Return P2 · Tr, shape (3, 4), which takes a point to its pixel."""
    P2, Tr = read_camera(path)
    return P2 @ Tr


def read_camera(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return P2 (3, 4) and Tr (4, 4) from a sequence's, a frame's or a raw drive's calibration.

    Only the odometry benchmark gives Tr whole. The others give the LiDAR's pose in camera 0, and
    the turn that rectifies that camera. For a raw drive, `path` is either of its two files.
    """
    lines = _Lines.read(path)
    if "tr" in lines.values:
        Tr = lines.motion("Tr")
    elif name := lines.first("Tr_velo_to_cam", "Tr_velo_cam"):
        Tr = lines.rectification() @ lines.motion(name)
    elif lines.first("R", "P_rect_02"):
        pose = lines.motion("R", columns=3)
        pose[:3, 3] = lines.numbers("T", 3)
        Tr = lines.rectification() @ pose
    else:
        raise lines.lacks("Tr")
    return lines.matrix(lines.first("P2", "P_rect_02") or "P2", columns=4)[:3], Tr


@dataclass(frozen=True)
class _Lines:
    """The named lines of a calibration."""

    path: Path
    values: dict[str, list[list[str]]]
    """For each name in lower case, the words of every line that has it."""

    @classmethod
    def read(cls, path: Path) -> Self:
        files = [path.with_name(name) for name in RAW_FILES] if path.name in RAW_FILES else [path]
        values: dict[str, list[list[str]]] = defaultdict(list)
        for file in files:
            current: list[str] = []
            for line in _read_text(file).splitlines():
                words = re.sub(r"""[:=,;\[\]"']""", " ", line.partition("#")[0]).lower().split()
                if all(re.fullmatch(r"[-+.\d][-+.\de]*", word) for word in words):
                    current += words  # A matrix that is written row by row.
                else:
                    values[words[0]].append(current := words[1:])
        return cls(path, dict(values))

    def first(self, *names: str) -> str | None:
        return next((name for name in names if name.lower() in self.values), None)

    def numbers(self, name: str, *counts: int) -> np.ndarray:
        """Return a line's numbers, which must be as many as one of `counts`."""
        if name.lower() not in self.values:
            raise self.lacks(name)
        words, *repeats = self.values[name.lower()]
        if any(repeat != words for repeat in repeats):
            raise self.fault(name, "is there twice, with differing numbers")
        try:
            if len(words) in counts:
                return np.asarray_chkfinite(words, dtype=float)
        except ValueError:
            pass
        raise self.fault(name, f"is not {counts[0]} numbers such as 0.5")

    def matrix(self, name: str, columns: int) -> np.ndarray:
        """Return a matrix of three rows as (4, 4), which is how many tools write it too."""
        numbers, matrix = self.numbers(name, 3 * columns, 16), np.eye(4)
        if len(numbers) < 16:
            matrix[:3, :columns] = numbers.reshape(3, columns)
            return matrix
        if not np.allclose(numbers[12:], matrix[3], atol=1e-6):
            raise self.fault(name, "has 16 numbers, but does not end in 0 0 0 1, row by row")
        return numbers.reshape(4, 4)

    def motion(self, name: str, columns: int = 4) -> np.ndarray:
        """Like `matrix`, for one that must only turn and shift."""
        matrix = self.matrix(name, columns)
        turn = matrix[:3, :3]
        if not (np.abs(turn).max() < 2 and np.allclose(turn @ turn.T, np.eye(3), atol=0.05)):
            raise self.fault(name, "is no rotation, row by row")
        return matrix

    def rectification(self) -> np.ndarray:
        return self.motion(self.first("R0_rect", "R_rect", "R_rect_00") or "R0_rect", columns=3)

    def lacks(self, name: str) -> LidarKDError:
        # The archive of the odometry images has a calib.txt with nothing but the four cameras.
        from_images = name == "Tr" and self.values.keys() <= {"p0", "p1", "p2", "p3"}
        fix = ODOMETRY_FIX if from_images and self.path.name == "calib.txt" else "Add it"
        if self.path.name in RAW_FILES:
            name = {"P2": "P_rect_02", "R0_rect": "R_rect_00", "Tr": "R"}.get(name, name)
        return LidarKDError(
            f"{self._file(name)} has no line '{name}:', and the camera needs one. "
            f"{fix}, {NO_CAMERA}"
        )

    def fault(self, name: str, cause: str) -> LidarKDError:
        return LidarKDError(
            f"{self._file(name)}: the line '{name}:' {cause}. Correct it, {NO_CAMERA}"
        )

    def _file(self, name: str) -> Path:
        """The file in which the line `name` belongs."""
        if self.path.name not in RAW_FILES:
            return self.path
        return self.path.with_name(RAW_FILES[name in ("R", "T")])


def _read_text(path: Path) -> str:
    if not path.is_file():
        if path.name in RAW_FILES:
            fix = "Unpack the calibration of the drive's day there, such as 2011_09_26_calib.zip"
        elif path.parent.name == "calib":
            fix = "Unpack the benchmark's calibration archive there"
        else:
            fix = f"Write it, with the lines P2 and Tr. For KITTI: {ODOMETRY_FIX}"
        raise LidarKDError(
            f"{path} is missing, so points cannot be paired with pixels. {fix}, {NO_CAMERA}"
        )
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise LidarKDError(f"{path} is not UTF-8 text. Save it as UTF-8, not as UTF-16.")
    return text


def project(xyz: np.ndarray, projection: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return the row and column (N, 2) of each point (N, 3), or -1 if it is out of view."""
    a, b, c = projection[:, :3] @ xyz.T + projection[:, 3:]
    in_view = (c > 0) & (a >= 0) & (a < width * c) & (b >= 0) & (b < height * c)
    pixels = np.full((len(xyz), 2), -1)
    pixels[in_view] = np.stack([b[in_view], a[in_view]], axis=1) // c[in_view, None]
    return pixels
