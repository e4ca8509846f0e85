"""From a point to its pixel: the paper's projection Π(K, T)."""

from pathlib import Path

import numpy as np

from lidarkd_edu.errors import LidarKDError

CURE = (
    "Unpack data_odometry_calib.zip last, as only its calib.txt is complete, "
    "or train with no camera: --teachers sequence."
)


def read_projection(path: Path) -> np.ndarray:
    """Return P2 · Tr, shape (3, 4), from a sequence's calib.txt."""
    if not path.is_file():
        raise LidarKDError(f"{path} is missing, so points cannot be paired with pixels. {CURE}")
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    entries = [line.replace(":", " ").split() for line in lines]

    def matrix(name: str) -> np.ndarray:
        found = {tuple(words[1:]) for words in entries if words[:1] == [name]}
        if len(found) != 1:
            fault = "differing lines" if found else "no line"
            raise LidarKDError(f"{path} has {fault} '{name}:', and the camera needs one. {CURE}")
        try:
            return np.asarray_chkfinite(found.pop(), dtype=float).reshape(3, 4)
        except ValueError:
            raise LidarKDError(f"{path}: the line '{name}:' is not 12 numbers. {CURE}") from None

    return matrix("P2") @ np.vstack([matrix("Tr"), [0, 0, 0, 1]])


def project(xyz: np.ndarray, projection: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return the row and column (N, 2) of each point (N, 3), or -1 if it is out of view."""
    a, b, c = projection[:, :3] @ xyz.T + projection[:, 3:]
    in_view = (c > 0) & (a >= 0) & (a < width * c) & (b >= 0) & (b < height * c)
    pixels = np.full((len(xyz), 2), -1)
    pixels[in_view] = np.stack([b[in_view], a[in_view]], axis=1) // c[in_view, None]
    return pixels
