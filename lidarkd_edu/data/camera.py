"""Judging whether a calibration fits its image and its scan. One that does not would misteach."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from lidarkd_edu.data.calibration import NO_CAMERA, project, read_projection
from lidarkd_edu.data.scan_files import read_image, read_scan
from lidarkd_edu.data.tree import Frame, spread
from lidarkd_edu.support.errors import LidarKDError

FIELD_OF_VIEW = (10, 160)
"""Degrees across the image, from a long lens to the widest that a pinhole can describe."""
MAX_PITCH, MAX_ROLL = 70, 50
"""Degrees against the LiDAR's horizon. Which way the camera looks along it does not matter."""
MAX_DISTANCE = 4.0
"""Metres from the LiDAR. KITTI's camera is 0.3 away."""
MIN_SHARE = 0.005
"""Of the points, in view. KITTI's camera sees 0.16."""
MIN_SPREAD = 0.1
"""Of the image's height and of its width, spanned by those points. KITTI's span 0.6 and 1."""
TRIES = 3
"""A camera is refused only if so many frames all fail: a lorry may block one."""


@dataclass(frozen=True)
class Shot:
    """A scan with the photograph that was taken with it."""

    xyz: np.ndarray
    """(N, 3): the points that have a return."""
    image: np.ndarray
    """(H, W, 3)."""
    projection: np.ndarray
    """(3, 4)."""

    @classmethod
    def read(cls, frame: Frame, points: np.ndarray | None = None) -> Self:
        """Read a frame's files. Give its `points` (N, 4) if they are at hand."""
        xyz = (read_scan(frame.scan) if points is None else points)[:, :3]
        xyz = xyz[np.isfinite(xyz).all(axis=1) & xyz.any(axis=1)]
        return cls(xyz, read_image(frame.image), read_projection(frame.calibration))

    def mismatch(self) -> str | None:
        """Say why the three cannot belong together, and what to do. A slight error passes."""
        if np.linalg.matrix_rank(self.projection[:, :3]) < 3:
            return "P2 has no focal length. Write the camera's own matrix"
        K, R, position = decompose(self.projection)
        size = self.image.shape[:2]
        return _lens(K, *size) or _mount(R, position) or _view(self.xyz, self.projection, *size)


def decompose(projection: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split a projection (3, 4) into K (3, 3), R (3, 3) and the camera's position (3,).

    The rows of R are the image's right and down, and the line of sight, in the LiDAR's axes.
    """
    M = projection[:, :3]
    Q, U = np.linalg.qr(M[::-1].T)  # With the rows reversed, QR gives the RQ of M = K · R.
    signs = np.sign(U.diagonal())
    K, R = (U.T * signs)[::-1, ::-1], (Q * signs).T[::-1]
    return K / K[2, 2], R, -np.linalg.solve(M, projection[:, 3])


def camera_faults(frames: list[Frame], most: int | None = None) -> Iterator[str]:
    """Name what is wrong with the cameras of the frames that have an image.

    Every calibration is read. Of each sequence, `most` images or else all are held against theirs.
    """
    for _, sequence in groupby((f for f in frames if f.image.exists()), lambda f: f.sequence):
        calibrations = {frame: frame.calibration for frame in sequence}
        projections: dict[Path, bytes] = {}
        for path in dict.fromkeys(calibrations.values()):
            try:
                projections[path] = read_projection(path).tobytes()
            except LidarKDError as error:
                yield str(error)
        readable = [frame for frame, path in calibrations.items() if path in projections]
        # Opening a frame is slow, so a few stand for all that have their numbers and their size.
        alike = defaultdict(list)
        for frame in spread(readable, most or len(readable)):
            alike[projections[calibrations[frame]], _stored_size(frame.image)].append(frame)
        for group in alike.values():
            if fault := _shared_fault(spread(group, TRIES)):
                yield fault


def _shared_fault(frames: list[Frame]) -> str | None:
    try:
        for frame in reversed(frames):
            if not (cause := Shot.read(frame).mismatch()):
                return None
    except (LidarKDError, OSError) as error:
        return str(error)
    return f"{frame.calibration} does not fit {frame.image}: {cause}, {NO_CAMERA}"


def _stored_size(image: Path) -> tuple[int, int] | None:
    """The size in the file's header. `read_image` will say why one cannot be read."""
    try:
        with Image.open(image) as header:
            return header.size
    except Exception:  # Of any type, for a damaged file.
        return None


def _lens(K: np.ndarray, height: int, width: int) -> str | None:
    field_of_view = np.degrees(2 * np.arctan(width / 2 / K[0, 0]))
    if not FIELD_OF_VIEW[0] < field_of_view < FIELD_OF_VIEW[1]:
        return (
            f"P2's focal length of {K[0, 0]:.4g} pixels would have the image's {width} columns "
            f"span {field_of_view:.0f} degrees. Write the camera's own matrix, in those pixels"
        )
    # 1 is the image's centre. Cropping the sky or the bonnet may rightly move the row far from
    # it, but resizing moves the row and the column alike, so less of that is suspect.
    across, down = 2 * K[:2, 2] / (width, height)
    resized = abs(across - 1) > 0.16 and abs(down / max(across, 1e-9) - 1) < 0.15
    if resized or abs(across - 1) > 0.4 or abs(down - 1) > 0.7:
        return (
            f"P2's principal point, column {K[0, 2]:.0f} and row {K[1, 2]:.0f}, suits an image "
            f"of about {2 * K[0, 2]:.0f} x {2 * K[1, 2]:.0f}, but this one is {width} x {height}. "
            "Use the images in their original size, or scale and shift P2's first two rows as "
            "the images were resized and cropped"
        )
    return None


def _mount(R: np.ndarray, position: np.ndarray) -> str | None:
    fix = "Tr must take the LiDAR's axes to the camera's: x right, y down, z ahead. Correct it"
    right, down, ahead = R[:, 2].clip(-1, 1)  # How far each of these points up.
    pitch, roll = np.degrees([np.arcsin(ahead), np.arctan2(right, -down)])
    if abs(pitch) > MAX_PITCH:
        way = "up, as when Tr is the identity" if pitch > 0 else "down"
        return f"the camera would look {abs(pitch):.0f} degrees {way}. {fix}"
    if abs(roll) > MAX_ROLL:
        way = "upside down" if abs(roll) > 135 else "on its side, as when Tr is inverted"
        return f"the image would be {way}. It must be upright, and {fix}"
    if np.linalg.det(R) < 0:
        return f"the image would be mirrored. {fix}"
    if (distance := np.linalg.norm(position)) > MAX_DISTANCE:
        return (
            f"the camera would be {distance:.1f} m from the LiDAR. "
            "Give Tr's last column in metres, and from the LiDAR"
        )
    return None


def _view(xyz: np.ndarray, projection: np.ndarray, height: int, width: int) -> str | None:
    fix = "Check that Tr and the scans are in the same axes, with `lidarkd show`"
    pixels = project(xyz, projection, height, width)
    pixels = pixels[pixels[:, 0] >= 0]
    if len(pixels) <= MIN_SHARE * len(xyz):
        return f"only {len(pixels):,} of the scan's {len(xyz):,} points are in view. {fix}"
    rows, columns = np.ptp(np.quantile(pixels, [0.01, 0.99], axis=0), axis=0) / (height, width)
    if min(rows, columns) < MIN_SPREAD:
        return (
            f"the points in view span only {rows:.0%} of the image's height and {columns:.0%} of "
            f"its width. {fix}"
        )
    return None
