"""Writing the ROS messages of a LiDAR and a camera, with no ROS. It needs the extra `ros`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore
from scipy.spatial.transform import Rotation

ROS2, TF = get_typestore(Stores.ROS2_JAZZY), "tf2_msgs/msg/TFMessage"
START, MS = 1_700_000_000 * 10**9, 10**6
"""Times are in nanoseconds."""
NAMES = ["x", "y", "z", "intensity"]
FIELD_TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]

Link = tuple[str, str, np.ndarray, Rotation]
"""A parent, its child, and the child's position and orientation in the parent."""


class Event(NamedTuple):
    """One message of a recording. Fields that its nested dict leaves out are 0."""

    topic: str
    recorded: int
    type: str
    fields: dict[str, Any]


def header(stamp: int, frame: str) -> dict[str, Any]:
    return {"stamp": {"sec": stamp // 10**9, "nanosec": stamp % 10**9}, "frame_id": frame}


def cloud(points: np.ndarray, time: int) -> Event:
    """A PointCloud2 of points (N, 4), or of a structured array (H, W)."""
    if not points.dtype.names:
        points = np.ascontiguousarray(points, "<f4").view([(name, "<f4") for name in NAMES]).T
    layout, (height, width) = points.dtype, points.shape
    fields = {
        "header": header(time, "lidar"),
        "height": height, "width": width, "is_bigendian": layout["x"].byteorder == ">",
        "point_step": layout.itemsize, "row_step": width * layout.itemsize,
        "fields": [
            {"name": name, "offset": at, "datatype": FIELD_TYPES.index(t.str[1:]) + 1, "count": 1}
            for name, (t, at, *_) in (layout.fields or {}).items()
        ],
        "data": points.tobytes(),
    }  # fmt: skip
    return Event("/points", time, "sensor_msgs/msg/PointCloud2", fields)


def image(values: np.ndarray, time: int) -> Event:
    """An Image of RGB values (H, W, 3)."""
    fields = {
        "header": header(time, "camera_optical"), "height": len(values), "width": values.shape[1],
        "encoding": "rgb8", "step": values[0].nbytes, "data": values.tobytes(),
    }  # fmt: skip
    return Event("/cam/image_raw", time, "sensor_msgs/msg/Image", fields)


def camera_info(K: np.ndarray, width: int, height: int) -> Event:
    """The CameraInfo of a pinhole with the intrinsics K (3, 3)."""
    fields = {
        "header": header(START, "camera_optical"), "width": width, "height": height,
        "d": [], "k": K, "r": np.eye(3), "p": np.c_[K, np.zeros(3)],
    }  # fmt: skip
    return Event("/cam/camera_info", START, "sensor_msgs/msg/CameraInfo", fields)


def transforms(*links: Link, topic: str = "/tf_static", time: int = START) -> Event:
    stamped = [
        {
            "header": header(time, parent),
            "child_frame_id": child,
            "transform": {
                "translation": dict(zip("xyz", position, strict=True)),
                "rotation": dict(zip("xyzw", turn.as_quat(), strict=True)),
            },
        }
        for parent, child, position, turn in links
    ]
    return Event(topic, time, TF, {"transforms": stamped})


def record(writer: Any, events: Sequence[Event], store: Typestore = ROS2) -> None:
    """Send the events to one of rosbags' two writers, with the `store` of that ROS's types."""
    with writer:
        types = {event.topic: event.type for event in events}
        topics = {t: writer.add_connection(t, kind, typestore=store) for t, kind in types.items()}
        for event in events:
            writer.write(topics[event.topic], event.recorded, serialize(event, store))


def serialize(event: Event, store: Typestore) -> bytes:
    encode = store.serialize_cdr if store is ROS2 else store.serialize_ros1
    return bytes(encode(_build(store, event.type, event.fields), event.type))


def _build(store: Typestore, name: str, given: dict[str, Any]) -> object:
    def value(kind: Nodetype, detail: Any, content: Any) -> Any:
        if kind == Nodetype.NAME:
            return _build(store, detail, content or {})
        if kind == Nodetype.BASE:
            return content or ("" if detail[0] == "string" else 0)
        if detail[0][0] == Nodetype.NAME:
            return [value(Nodetype.NAME, detail[0][1], item) for item in content]
        if isinstance(content, bytes):
            return np.frombuffer(content, "u1")
        return np.ravel(content) * 1.0

    # ROS 1 spells a camera's matrices in capitals.
    layout = store.fielddefs[name][1]
    fields = {key: value(kind, detail, given.get(key.lower())) for key, (kind, detail) in layout}
    return store.types[name](**fields)
