"""Where one sensor is from another, by a recording's tree of transforms."""

from typing import Any

import numpy as np

from lidarkd_edu.data.recordings.recording import Recording
from lidarkd_edu.data.viewpoint import rotation_of
from lidarkd_edu.support.errors import LidarKDError

BODY_TO_OPTICAL = np.array([[0.0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
"""From x ahead, y left and z up, to x right, y down and z ahead."""
FIX = "Give the camera's pose in --calibration FILE.yaml, or import with --camera none."

Links = dict[str, tuple[str, np.ndarray]]
"""For each frame, its parent and its pose (4, 4) in that."""


def pose_of(position: Any, quaternion: Any) -> np.ndarray:
    """Return the matrix (4, 4) of a position x, y, z and a quaternion x, y, z, w."""
    pose = np.eye(4)
    pose[:3] = np.c_[rotation_of(quaternion[3], np.array(quaternion[:3])), position]
    return pose


def transform(recording: Recording, source: str, target: str) -> np.ndarray:
    """Return the matrix (4, 4) that takes points from the frame `source` to the frame `target`."""
    source, target = source.strip("/"), target.strip("/")
    if source == target:
        raise LidarKDError(f"In {recording.path}, both sensors name the frame '{source}'. {FIX}")
    topics = recording.topics("tf2_msgs/TFMessage", "tf/tfMessage")
    static = [topic for topic in topics if topic.endswith("static")]
    links: Links = {}
    moving: set[str] = set()
    # Older publishers repeat their fixed links on /tf. It is long, so it is read only if need be.
    for group in (static, [topic for topic in topics if topic not in static]):
        for message in recording.messages(*group):
            for link in message.content.transforms:
                t, q = link.transform.translation, link.transform.rotation
                child = link.child_frame_id.strip("/")
                pose = pose_of((t.x, t.y, t.z), (q.x, q.y, q.z, q.w))
                if group is static or child not in links:
                    links[child] = link.header.frame_id.strip("/"), pose
                elif np.abs(links[child][1] - pose).max() > 1e-3:
                    moving.add(child)
        fixed = {c: link for c, link in links.items() if np.isfinite(link[1]).all()}
        a, b = (_ancestors(frame, fixed, moving) for frame in (source, target))
        if common := [frame for frame in a if frame in b]:
            return np.linalg.inv(b[common[0]]) @ a[common[0]]
    frames = sorted({*links, *(parent for parent, _ in links.values())})
    known = f"Its frames are {', '.join(frames[:30])}" if frames else "It has no /tf_static"
    known += f", and {', '.join(sorted(moving)[:30])} moved" * bool(moving)
    raise LidarKDError(
        f"{recording.path} has no fixed transform from the LiDAR's frame '{source}' to the "
        f"camera's '{target}'. {known}. {FIX}"
    )


def _ancestors(frame: str, links: Links, moving: set[str]) -> dict[str, np.ndarray]:
    """The pose (4, 4) of a frame in itself, and in each above it to which it is fixed."""
    poses = {frame: np.eye(4)}
    while frame in links and frame not in moving and links[frame][0] not in poses:
        parent, pose = links[frame]
        poses[parent], frame = pose @ poses[frame], parent
    return poses
