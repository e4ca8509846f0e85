"""The YAML file that says of a camera what its recording does not."""

from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from lidarkd_edu.data.recordings.lens import Lens
from lidarkd_edu.data.recordings.poses import pose_of
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.settings import Settings, read_yaml


def _flat(value: Any) -> Any:
    """A matrix may be one list, a list of rows, or have its numbers under `data` as in ROS."""
    value = value.get("data") if isinstance(value, dict) else value
    return np.ravel(value).tolist() if isinstance(value, list) else value


def _numbers(fewest: int, most: int) -> Any:
    return Field(default=None, min_length=fewest, max_length=most)


Numbers = Annotated[tuple[float, ...] | None, BeforeValidator(_flat)]


class CalibrationFile(Settings):
    """A pose, a lens or both. The lens has the keys that ROS's camera_calibration writes."""

    camera_position: Numbers = _numbers(3, 3)
    """In the LiDAR's frame, in metres."""
    camera_orientation: Numbers = _numbers(4, 4)
    """Of the camera's optical frame in the LiDAR's: a quaternion x, y, z, w."""
    lidar_to_camera: Numbers = _numbers(12, 16)
    """In place of those two: the matrix that takes a LiDAR's point to the optical frame."""
    camera_name: Any = None
    image_width: int = Field(default=0, ge=0)
    image_height: int = Field(default=0, ge=0)
    camera_matrix: Numbers = _numbers(9, 9)
    distortion_model: str = "plumb_bob"
    distortion_coefficients: Numbers = None
    rectification_matrix: Numbers = _numbers(9, 9)
    projection_matrix: Numbers = _numbers(12, 12)

    @classmethod
    def read(cls, path: Path) -> "CalibrationFile":
        try:
            return cls.model_validate(read_yaml(path))
        except ValidationError as error:
            first = error.errors()[0]
            where = "".join(f"{key}: " for key in first["loc"][:1])
            cause = first["msg"].removeprefix("Value error, ")
            raise LidarKDError(f"Correct {path}: {where}{cause}") from None

    @model_validator(mode="after")
    def _whole(self) -> Self:
        position, quaternion = self.camera_position, self.camera_orientation
        if bool(position) != bool(quaternion) or (position and self.lidar_to_camera):
            raise ValueError("give camera_position with camera_orientation, or lidar_to_camera.")
        if quaternion and abs(np.linalg.norm(quaternion) - 1) > 0.02:
            raise ValueError("camera_orientation is no quaternion x, y, z, w of length 1.")
        if numbers := self.lidar_to_camera:
            turn = np.reshape(numbers[:12], (3, 4))[:, :3]
            rigid = np.allclose(turn @ turn.T, np.eye(3), atol=0.02)
            if not rigid or numbers[12:] not in ((), (0, 0, 0, 1)):
                raise ValueError("lidar_to_camera is no rotation and shift, row by row.")
        if self.distortion_coefficients and not self.camera_matrix:
            raise ValueError("distortion_coefficients need their camera_matrix.")
        return self

    def transform(self) -> np.ndarray | None:
        """From the LiDAR's frame to the camera's (4, 4), if the file has a pose."""
        if self.lidar_to_camera:
            return np.reshape([*self.lidar_to_camera[:12], 0, 0, 0, 1], (4, 4))
        if self.camera_position:
            return np.linalg.inv(pose_of(self.camera_position, self.camera_orientation))
        return None

    def lens(self, rectified: bool, source: str) -> Lens:
        """The file holds what a CameraInfo does, so it is read as one."""
        info = SimpleNamespace(
            header=SimpleNamespace(frame_id=""),
            roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
            width=self.image_width, height=self.image_height, binning_x=0, binning_y=0,
            distortion_model=self.distortion_model,
            d=np.array(self.distortion_coefficients or ()),
            k=np.array(self.camera_matrix),
            r=np.array(self.rectification_matrix or np.zeros(9)),
            p=np.array(self.projection_matrix or np.zeros(12)),
        )  # fmt: skip
        return Lens.of(info, rectified, source)
