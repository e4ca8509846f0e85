"""A camera's lens, and the photographs that a pinhole in its place would have taken."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import cv2
import numpy as np

from lidarkd_edu.support.errors import LidarKDError

PINHOLES = ("plumb_bob", "rational_polynomial", "radtan", "")
FISHEYES = ("equidistant", "fisheye", "kannala_brandt")
FIX = "Give the right camera_matrix and distortion in --calibration FILE.yaml."


@dataclass(frozen=True)
class Lens:
    source: str
    """Where its numbers are from, for messages to the user."""
    size: tuple[float, float]
    """The width and height of the picture that they hold for. Zeros, if that is not stated."""
    K: np.ndarray
    """(3, 3)."""
    model: str
    D: np.ndarray
    """The model's coefficients."""
    offset: np.ndarray = field(default_factory=lambda: np.eye(4))
    """(4, 4): from the frame that the camera names to the one in which K holds."""

    @classmethod
    def of(cls, info: Any, rectified: bool, source: str) -> Self:
        """Read a CameraInfo, for the camera's raw pictures or for its `rectified` ones."""
        D, K, R, P = (getattr(info, n if hasattr(info, n) else n.upper()) for n in "dkrp")
        K, R, P = K.reshape(3, 3), R.reshape(3, 3) if R.any() else np.eye(3), P.reshape(3, 4)
        P = P if P[0, 0] * P[1, 1] > 0 else np.c_[K, np.zeros(3)]
        offset = np.eye(4)
        # The second of a stereo pair should name the first's frame, and have its own place in P.
        if P[0, 0] * P[1, 1] > 0 and "right" not in info.header.frame_id:
            offset[:2, 3] = P[:2, 3] / P.diagonal()[:2]
        model = info.distortion_model
        if rectified:
            K, model, D, offset[:3, :3] = P[:, :3], "", np.zeros(0), R
        else:
            offset[:3, 3] = R.T @ offset[:3, 3]
        roi = info.roi  # The numbers are for the whole sensor, of which this part was read out.
        K = K - np.outer([roi.x_offset, roi.y_offset, 0], [0, 0, 1])
        binning = 1 / np.maximum([info.binning_x, info.binning_y], 1)
        size = roi.width or info.width, roi.height or info.height
        return cls(source, size, K, model, D, offset)._scaled(binning)

    def for_size(self, width: int, height: int) -> Self:
        """Return the lens for pictures of this size, which may have been scaled but not cropped."""
        if not (np.isfinite([*self.K.flat, *self.D]).all() and self.K.diagonal().min() > 0):
            raise LidarKDError(f"{self.source} has no focal length: it is not calibrated. {FIX}")
        size = self.size if all(self.size) else (width, height)
        scale = np.divide((width, height), size)
        if abs(scale[0] / scale[1] - 1) > 0.01:
            raise LidarKDError(
                f"{self.source} is for pictures of {size[0]:.0f} x {size[1]:.0f}, but these are "
                f"{width} x {height}, and how they were cropped is not stated. {FIX}"
            )
        return replace(self._scaled(scale), size=(width, height))

    def straightening(self) -> tuple[np.ndarray, np.ndarray]:
        """Return for each pixel of a pinhole with the same K its column and row (H, W) here."""
        model, D = self.model.lower(), np.trim_zeros(self.D, "b")
        fisheye = model in FISHEYES
        count = 4 if fisheye else 14 if model in PINHOLES else 0
        if len(D) > count:
            raise LidarKDError(
                f"{self.source} has the model '{self.model}' with {len(D)} coefficients. Only "
                f"plumb_bob, rational_polynomial and equidistant can be undone. {FIX}"
            )
        D, size = np.r_[D, np.zeros(count - len(D))], (int(self.size[0]), int(self.size[1]))
        optics: Any = cv2.fisheye if fisheye else cv2
        return optics.initUndistortRectifyMap(self.K, D, np.eye(3), self.K, size, cv2.CV_32FC1)

    def _scaled(self, scale: np.ndarray) -> Self:
        x, y = scale  # A pixel's centre has whole coordinates, so the corner at -0.5 stays.
        resize = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
        return replace(self, K=resize @ self.K, size=(x * self.size[0], y * self.size[1]))
