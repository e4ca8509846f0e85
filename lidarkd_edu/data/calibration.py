"""From a point to its pixel: the paper's projection Π(K, T)."""

import re
from pathlib import Path

import numpy as np

from lidarkd_edu.errors import LidarKDError

CURE = (
    "Unpack data_odometry_calib.zip last, as only its calib.txt is complete, "
    "or train with no camera: --teachers sequence."
)


def read_projection(path: Path) -> np.ndarray:
    """Return P2 · Tr, shape (3, 4), from a sequence's or a frame's calibration file.

    The object benchmark splits Tr in two: R0_rect · Tr_velo_to_cam.
    """
    if not path.is_file():
        raise LidarKDError(f"{path} is missing, so points cannot be paired with pixels. {CURE}")
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    entries = [re.sub(r"[:=,;\[\]]", " ", line.partition("#")[0]).lower().split() for line in lines]
    names = {words[0] for words in entries if words}

    def matrix(name: str, columns: int = 4) -> np.ndarray:
        found = {tuple(words[1:]) for words in entries if words[:1] == [name.lower()]}
        if len(found) != 1:
            fault = "differing lines" if found else "no line"
            raise LidarKDError(f"{path} has {fault} '{name}:', and the camera needs one. {CURE}")
        try:
            numbers = np.asarray_chkfinite(found.pop(), dtype=float).reshape(3, columns)
        except ValueError:
            raise LidarKDError(
                f"{path}: the line '{name}:' is not {3 * columns} numbers such as 0.5. {CURE}"
            ) from None
        turn = numbers[:, :3]
        if name != "P2" and not (
            np.abs(turn).max() < 2 and np.allclose(turn @ turn.T, np.eye(3), atol=0.05)
        ):
            raise LidarKDError(f"{path}: the line '{name}:' is no rotation, row by row. {CURE}")
        return numbers

    if "\0" in "".join(lines):
        raise LidarKDError(f"{path} is not UTF-8 text. Save it as UTF-8, not as UTF-16.")
    P2 = matrix("P2")
    if "tr_velo_to_cam" in names and "tr" not in names:
        Tr = matrix("R0_rect", columns=3) @ matrix("Tr_velo_to_cam")
    else:
        Tr = matrix("Tr")
    return P2 @ np.vstack([Tr, [0, 0, 0, 1]])


def project(xyz: np.ndarray, projection: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return the row and column (N, 2) of each point (N, 3), or -1 if it is out of view."""
    a, b, c = projection[:, :3] @ xyz.T + projection[:, 3:]
    in_view = (c > 0) & (a >= 0) & (a < width * c) & (b >= 0) & (b < height * c)
    pixels = np.full((len(xyz), 2), -1)
    pixels[in_view] = np.stack([b[in_view], a[in_view]], axis=1) // c[in_view, None]
    return pixels
