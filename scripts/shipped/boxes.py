"""Point labels from the 3D boxes of KITTI's object benchmark."""

from pathlib import Path

import numpy as np

from lidarkd_edu.data.calibration import read_projection
from lidarkd_edu.data.tree import Frame

RAW_IDS = {
    "Car": 10, "Van": 10, "Truck": 18, "Tram": 20,
    "Pedestrian": 30, "Person_sitting": 30, "Cyclist": 31, "Misc": 0,
}  # fmt: skip
MARGIN, CLEARANCE = 0.1, 0.12
"""Metres. Boxes are drawn tightly, and their floor holds the ground."""


def label_boxes(frame: Frame, xyz: np.ndarray, raw_ids: np.ndarray) -> None:
    """Overwrite `raw_ids` (N,) for the points (N, 3) inside the frame's boxes, if it has any."""
    file = frame.sequence / "label_2" / f"{frame.scan.stem}.txt"
    if not file.exists():
        return
    in_camera = _to_camera(frame.calibration, xyz)
    for kind, *numbers in map(str.split, file.read_text(encoding="ascii").strip().splitlines()):
        if kind in RAW_IDS:
            height, width, length, *floor, yaw = map(float, numbers[7:14])
            right, down, ahead = (in_camera - floor).T
            along = np.cos(yaw) * right - np.sin(yaw) * ahead
            across = np.sin(yaw) * right + np.cos(yaw) * ahead
            inside = (abs(along) < length / 2 + MARGIN) & (abs(across) < width / 2 + MARGIN)
            raw_ids[inside & (-down > CLEARANCE) & (-down < height + MARGIN)] = RAW_IDS[kind]


def _to_camera(calibration: Path, xyz: np.ndarray) -> np.ndarray:
    """Boxes stand in the frame that P2 projects from, so project and then undo P2."""
    (P2,) = (line for line in calibration.read_text("ascii").splitlines() if line[:3] == "P2:")
    P2, projection = np.array(P2.split()[1:], float).reshape(3, 4), read_projection(calibration)
    projected = xyz @ projection[:, :3].T + projection[:, 3]
    return np.linalg.solve(P2[:, :3], (projected - P2[:, 3]).T).T
