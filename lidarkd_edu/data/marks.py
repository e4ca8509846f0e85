"""From marks on a photograph to labels for the points that it shows there."""

from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageDraw

from lidarkd_edu.classes import Classes
from lidarkd_edu.data.calibration import project, read_projection
from lidarkd_edu.data.camera import decompose
from lidarkd_edu.data.formats.labelme import Shape, read_marks
from lidarkd_edu.data.occlusion import unhidden
from lidarkd_edu.data.scan_files import read_image, read_indices, read_labels, read_scan
from lidarkd_edu.data.tree import Frame, frame_of
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.terminal import counted, say

REACH = np.radians(1.1)
"""How far a click may be from its point: just over half the gap between a 16-beam's rings."""
NO_CLASS = ("__ignore__", "_background_")
"""Labelme's own names for what has no label."""


class VisiblePoints:
    """The M points of a scan that its photograph shows, and where."""

    def __init__(self, points: np.ndarray, projection: np.ndarray, height: int, width: int) -> None:
        """Take all of the scan's points (N, ≥3), and the camera's projection (3, 4)."""
        K, _, camera = decompose(projection)
        xyz = points[:, :3]
        index = np.flatnonzero(np.isfinite(xyz).all(axis=1) & xyz.any(axis=1))
        pixels = project(xyz[index], projection, height, width)
        index, pixels = index[pixels[:, 0] >= 0], pixels[pixels[:, 0] >= 0]
        shown = unhidden(pixels, np.linalg.norm(xyz[index] - camera, axis=1), width)
        self.index = index[shown]
        """(M,): which of the scan's points each is."""
        self.pixels = pixels[shown]
        """(M, 2): row and column."""
        self.size, self.reach = (width, height), K[0, 0] * REACH

    @classmethod
    def of(cls, frame: Frame, points: np.ndarray, height: int, width: int) -> Self:
        """With the frame's own calibration."""
        projection = read_projection(frame.calibration)
        if np.linalg.matrix_rank(projection[:, :3]) < 3:
            raise LidarKDError(f"{frame.calibration}: P2 has no focal length. Write the camera's.")
        return cls(points, projection, height, width)

    def under(self, shape: Shape) -> np.ndarray:
        """Return the indices in the scan of the points in an area, or of the one at a click."""
        if shape.shape_type != "point":
            return self.index[_area(shape, self.size)[tuple(self.pixels.T)]]
        away = np.linalg.norm(self.pixels[:, ::-1] + 0.5 - shape.points[0], axis=1)
        nearest = away.argsort(kind="stable")[:1]
        return self.index[nearest[away[nearest] <= self.reach]]


def read_marked(path: Path, scan: Path, classes: Classes) -> np.ndarray:
    """Return the raw ids (N,) that a labelme file gives to the points of a scan.

    The other points keep the label that they have in the tree, or else get 0.
    """
    marks, frame = read_marks(path), frame_of(scan)
    ids = [_raw_id(shape.label, classes, path) for shape in marks.shapes]
    if not (frame and frame.image.exists()):
        raise LidarKDError(
            f"{path} marks a photograph, but {scan} has none. "
            "Put the scan in a tree's velodyne/, with a photograph of its name in image_2/."
        )
    height, width = read_image(frame.image).shape[:2]
    if (marks.imageWidth or width, marks.imageHeight or height) != (width, height):
        raise LidarKDError(
            f"{path} marks a picture of {marks.imageWidth} x {marks.imageHeight}, but "
            f"{frame.image} is {width} x {height}. Mark that very file."
        )
    points = read_scan(scan)
    visible, labels = VisiblePoints.of(frame, points, height, width), np.zeros(len(points), "u4")
    if frame.point_labels.exists():
        read_indices(frame.point_labels, scan, classes, len(points))  # It refuses train ids.
        labels[:] = read_labels(frame.point_labels, scan, len(points))
    lost = []
    # A later area covers an earlier one, as in labelme. A click is surer than any area.
    for shape, raw_id in sorted(
        zip(marks.shapes, ids, strict=True), key=lambda pair: pair[0].shape_type == "point"
    ):
        labels[chosen := visible.under(shape)] = raw_id
        if raw_id and not len(chosen):
            lost.append("{} at {:.0f}, {:.0f}".format(shape.label, *shape.points[0]))
    if lost:
        _say_once(
            f"{path} has {counted(len(lost), 'mark')} with no LiDAR point under it: "
            f"{'; '.join(lost[:5])}. `lidarkd show {scan}` draws where the points are."
        )
    return labels


_say_once = cache(say)  # Training reads a frame many times.


def raw_id_of(label: str, classes: Classes) -> int | None:
    """The raw id that a mark of this name gives, or None if the name is no class."""
    ids = dict.fromkeys(NO_CLASS, 0) | {c.name.casefold(): c.raw_ids[0] for c in classes}
    ids |= {c.name: c.raw_ids[0] for c in classes}
    return ids.get(label, ids.get(label.strip().casefold()))


def _raw_id(label: str, classes: Classes, path: Path) -> int:
    if (raw_id := raw_id_of(label, classes)) is not None:
        return raw_id
    (nearest,) = get_close_matches(label, [c.name for c in classes], n=1, cutoff=0)
    raise LidarKDError(
        f"{path} has a mark named '{label}', which is no class. Did you mean '{nearest}'? "
        "For classes of your own, train with `classes` in a config, and give that --model."
    )


def _area(shape: Shape, size: tuple[int, int]) -> np.ndarray:
    """Return which pixels (H, W) a rectangle, circle or polygon covers."""
    corners, draw = np.array(shape.points), ImageDraw.Draw(mask := Image.new("1", size))
    if shape.shape_type == "rectangle":  # It may have been dragged from any corner.
        draw.rectangle([*corners.min(axis=0), *corners.max(axis=0)], fill=1)
    elif shape.shape_type == "circle":
        radius = np.linalg.norm(corners[1] - corners[0])
        draw.ellipse([*(corners[0] - radius), *(corners[0] + radius)], fill=1)
    else:
        draw.polygon(shape.points, fill=1)
    return np.asarray(mask)
