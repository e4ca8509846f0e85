"""The camera of a recording, made into the upright pinhole that a tree describes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from lidarkd_edu.data.recordings.calibration_file import CalibrationFile
from lidarkd_edu.data.recordings.lens import FIX, Lens
from lidarkd_edu.data.recordings.photographs import decode_photograph
from lidarkd_edu.data.recordings.poses import BODY_TO_OPTICAL, transform
from lidarkd_edu.data.recordings.recording import Recording
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.terminal import say

IMAGES = "sensor_msgs/Image", "sensor_msgs/CompressedImage"
QUARTER_TURN = np.array([[0.0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
"""What turning its picture anticlockwise does to a camera's axes."""


@dataclass(frozen=True)
class CameraChoice:
    """What the user says of the camera. The recording tells the rest."""

    topic: str | None = None
    """Or "none", for no photographs."""
    calibration: Path | None = None
    rectified: bool | None = None
    """Whether its pictures are undistorted already. By default, the topic's name tells."""


@dataclass(frozen=True)
class Camera:
    topic: str
    lens: Lens
    straightening: tuple[np.ndarray, np.ndarray]
    pose: np.ndarray
    """(4, 4): from the LiDAR's frame to the lens's."""
    turns: int
    """So many quarter turns, anticlockwise, put its pictures upright."""

    @classmethod
    def find(
        cls, recording: Recording, choice: CameraChoice, lidar_frame: str, up: np.ndarray
    ) -> Self | None:
        """Return None if there is no calibrated camera. `up` (3,) is in the LiDAR's frame."""
        file = CalibrationFile.read(choice.calibration) if choice.calibration else CalibrationFile()
        if not (topic := _image_topic(recording, choice, bool(file.camera_matrix))):
            return None
        first = _first(recording, topic)
        height, width = decode_photograph(first, f"{topic} of {recording.path}").shape[:2]
        rectified = choice.rectified
        if rectified is None:
            rectified = bool(re.search("(?<![a-z])rect|undistort", topic.lower()))
        frame = first.header.frame_id
        if file.camera_matrix:
            lens = file.lens(rectified, str(choice.calibration))
        elif info_topic := _info_topic(recording, topic):
            info = _steady_info(recording, info_topic)
            lens = Lens.of(info, rectified, f"{info_topic} of {recording.path}")
            frame = info.header.frame_id or frame
        else:
            raise LidarKDError(f"{recording.path} has no CameraInfo beside {topic}. {FIX}")
        lens = lens.for_size(width, height)

        pose = file.transform()
        if pose is None:
            pose = transform(recording, lidar_frame, frame)
            # Simulators and some drivers name the camera's body. No useful camera looks this high.
            if "optical" not in frame and pose[2, :3] @ up > np.sin(np.radians(60)):
                say(f"The frame '{frame}' has z up, so the camera is taken to look along its x.")
                pose = BODY_TO_OPTICAL @ pose
        pose = lens.offset @ pose
        right, down = pose[:2, :3] @ up
        turns = round(np.arctan2(right, -down) / (np.pi / 2)) % 4
        return cls(topic, lens, lens.straightening(), pose, turns)

    def photograph(self, message: Any, source: str) -> np.ndarray:
        """Return a message's picture (H, W, 3), undistorted and upright."""
        image = decode_photograph(message, source)
        if image.shape[1::-1] != self.lens.size:
            raise LidarKDError(f"{source} has another size than the first. Record with one size.")
        return np.rot90(cv2.remap(image, *self.straightening, cv2.INTER_LINEAR), self.turns)

    def calibration_text(self) -> str:
        """The calib.txt for those pictures."""
        (fx, _, cx), (_, fy, cy), _ = self.lens.K
        (width, height), Tr = self.lens.size, self.pose
        for _ in range(self.turns):
            fx, fy, cx, cy, width, height = fy, fx, cy, width - 1 - cx, height, width
            Tr = QUARTER_TURN @ Tr
        lines = {"P2": [fx, 0, cx, 0, 0, fy, cy, 0, 0, 0, 1, 0], "Tr": Tr[:3].ravel().tolist()}
        return "".join(
            f"{key}: {' '.join(f'{v:.9e}' for v in line)}\n" for key, line in lines.items()
        )


def _image_topic(recording: Recording, choice: CameraChoice, has_lens: bool) -> str | None:
    if choice.topic == "none":
        return None
    topics = recording.topics(*IMAGES)
    if choice.topic is None:
        # A compressed copy is the same camera. An Ouster's range images have no CameraInfo.
        copies = {f"{topic}/compressed" for topic in topics}
        photos = [topic for topic in topics if topic not in copies and "depth" not in topic.lower()]
        topics = [topic for topic in photos if _info_topic(recording, topic)]
        if not topics and not choice.calibration:
            cause = f"no CameraInfo for {', '.join(photos)}. {FIX}" if photos else "no camera."
            say(f"No photographs are imported, as {recording.path} has {cause}")
            return None
        topics = photos if has_lens else topics or photos
    if not topics:
        raise LidarKDError(f"{recording.path} has no photographs. It has:\n{recording.listing([])}")
    return recording.choose(topics, choice.topic, "photographs", "--camera")


def _info_topic(recording: Recording, image: str) -> str | None:
    """The one CameraInfo beside an image's topic or, failing that, a stray one of its frame."""
    infos = recording.topics("sensor_msgs/CameraInfo")
    if not (found := _beside(image, infos)):
        taken = {info for other in recording.topics(*IMAGES) for info in _beside(other, infos)}
        frames = {i: _first(recording, i).header.frame_id for i in infos if i not in taken}
        found = [
            i for i, f in frames.items() if f and f == _first(recording, image).header.frame_id
        ]
    return found[0] if len(found) == 1 else None


def _beside(image: str, topics: list[str]) -> list[str]:
    """The topics in an image's namespace, or right under its name."""
    name = image.removesuffix("/compressed")
    return [t for t in topics if t.rpartition("/")[0] in (name, name.rpartition("/")[0])]


def _first(recording: Recording, topic: str) -> Any:
    for message in recording.messages(topic):
        return message.content
    raise LidarKDError("\n".join([f"No message of {topic} can be read.", *recording.faults]))


def _steady_info(recording: Recording, topic: str) -> Any:
    """A tree has one calibration. A driver may send empty ones before it has loaded that."""
    info, K = _first(recording, topic), np.zeros(9)
    for _, _, other in recording.messages(topic):
        other_K = other.k if hasattr(other, "k") else other.K
        if not K.any():
            info, K = other, other_K
        elif other_K.any() and not np.allclose(K, other_K, rtol=0.01):
            raise LidarKDError(f"{topic} of {recording.path} changes, as if it zoomed. {FIX}")
    return info
