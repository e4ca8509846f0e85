"""Writing ROS recordings, and one of the simulator's streets as a robot would have recorded it."""

import json
from io import BytesIO
from typing import NamedTuple

import numpy as np
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from lidarkd_edu.data.simulator import sensors, simulate_scan

ROS1, ROS2 = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_JAZZY)
TF = "tf2_msgs/msg/TFMessage"
ROS1.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF))
START, MS = 1_700_000_000 * 10**9, 10**6
FIELD_TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]

K = sensors.K - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]  # In ROS, a pixel's centre is whole.
CAMERA = sensors.CAMERA_0 + np.array([0, sensors.BASELINES[2], 0])
TILT = Rotation.from_euler("xyz", [3, 15, 40], degrees=True)
"""Of the LiDAR on its vehicle."""
LENSES = {
    "plumb_bob": [-0.25, 0.08, 0.004, -0.003, 0.0],
    "rational_polynomial": [0.1, 0.02, 0.002, 0.001, 0.0, 0.35, 0.03, 0.01],
    "equidistant": [0.05, -0.01, 0.002, 0.0],
}
CLASSES = [
    {"name": "ground", "raw_ids": [40, 44, 48, 49, 60, 72], "colour": "#ff00ff"},
    {"name": "vehicle", "raw_ids": [10, 13, 18, 20, 252], "colour": "#6496f5", "thing": True},
    {"name": "obstacle", "raw_ids": [50, 51, 70, 71, 80, 81], "colour": "#00af00"},
]
"""A user's three, over the simulator's ids, so that its labels serve as their truth."""


class Event(NamedTuple):
    topic: str
    recorded: int
    type: str
    fields: dict


def header(stamp, frame):
    return {"stamp": {"sec": stamp // 10**9, "nanosec": stamp % 10**9}, "frame_id": frame}


def cloud(points, time, topic="/points", stamp=None, padding=0, **changes):
    """A PointCloud2 of points (N, 4), or of a structured array (H, W) with padding after rows."""
    if not points.dtype.names:
        points = np.rec.fromarrays(points.T.astype("<f4"), names="x,y,z,intensity")[None]
    layout, (height, width) = points.dtype, points.shape
    fields = {
        "header": header(time if stamp is None else stamp, "lidar"),
        "height": height, "width": width, "is_bigendian": layout["x"].byteorder == ">",
        "point_step": layout.itemsize, "row_step": width * layout.itemsize + padding,
        "fields": [
            {"name": name, "offset": at, "datatype": FIELD_TYPES.index(t.str[1:]) + 1, "count": 1}
            for name, (t, at) in layout.fields.items()
        ],
        "data": b"".join(row.tobytes() + b"\xff" * padding for row in points),
    }  # fmt: skip
    return Event(topic, time, "sensor_msgs/msg/PointCloud2", fields | changes)


def image(values, time, encoding="rgb8", topic="/cam/image_raw", stamp=None, padding=0):
    """An Image of values (H, W, ...) or, with the encoding jpeg or png, a CompressedImage."""
    fields = {"header": header(time if stamp is None else stamp, "camera_optical")}
    if encoding.endswith(("jpeg", "png")):
        Image.fromarray(values).save(file := BytesIO(), encoding.split()[-1], quality=95)
        fields |= {"format": encoding, "data": file.getvalue()}
        return Event(f"{topic}/compressed", time, "sensor_msgs/msg/CompressedImage", fields)
    fields |= {
        "height": len(values), "width": values.shape[1], "encoding": encoding,
        "is_bigendian": int(values.dtype.byteorder == ">"), "step": values[0].nbytes + padding,
        "data": b"".join(row.tobytes() + b"\xff" * padding for row in values),
    }  # fmt: skip
    return Event(topic, time, "sensor_msgs/msg/Image", fields)


def camera_info(model="plumb_bob", topic="/cam/camera_info", frame="camera_optical", **changes):
    fields = {
        "header": header(START, frame), "width": sensors.WIDTH, "height": sensors.HEIGHT,
        "distortion_model": model, "d": LENSES.get(model, []),
        "k": K, "r": np.eye(3), "p": np.c_[K, np.zeros(3)],
    }  # fmt: skip
    return Event(topic, START, "sensor_msgs/msg/CameraInfo", fields | changes)


def transforms(*links, topic="/tf_static", time=START):
    """Each link is a parent, its child, and the child's position and Rotation in the parent."""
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


def rig(camera_roll=0):
    """The links from the tilted LiDAR, down to the vehicle, and up to its camera."""
    mast, height = Rotation.from_euler("z", 30, degrees=True), np.array([0, 0, 1.73])
    body = mast.inv() * Rotation.from_euler("x", camera_roll, degrees=True)
    return [
        ("base_link", "/lidar", height, TILT),
        ("/base_link", "mast", height, mast),
        ("mast", "camera_link", mast.inv().apply(CAMERA), body),
        ("camera_link", "camera_optical", np.zeros(3), Rotation.from_quat([-1, 1, -1, 1])),
    ]


def distorted(photo, model, K=K):
    """What a lens of LENSES makes of a pinhole's photo (H, W, 3), by its published equations."""
    rows, columns = np.indices(photo.shape[:2])
    seen = (columns - K[0, 2]) / K[0, 0] + 1j * (rows - K[1, 2]) / K[1, 1]
    ray, D = seen.copy(), [*LENSES[model], 0, 0, 0, 0][:8]
    for _ in range(12):
        x, y, r = ray.real, ray.imag, np.abs(ray) + 1e-12
        if model == "equidistant":
            angle = np.arctan(r)
            bent = ray * angle * np.polyval([*D[3::-1], 1], angle**2) / r
        else:
            k1, k2, p1, p2, k3, k4, k5, k6 = D
            bent = ray * np.polyval([k3, k2, k1, 1], r * r) / np.polyval([k6, k5, k4, 1], r * r)
            bent += 2 * p1 * x * y + p2 * (r * r + 2 * x * x)
            bent += 1j * (p1 * (r * r + 2 * y * y) + 2 * p2 * x * y)
        ray += seen - bent
    source = [ray.imag * K[1, 1] + K[1, 2], ray.real * K[0, 0] + K[0, 2]]
    channels = [
        map_coordinates(c, source, order=1, mode="nearest") for c in photo.transpose(2, 0, 1)
    ]
    return np.stack(channels, axis=-1)


def tilted(points):
    """The simulator's points (N, 4), in the frame of the tilted LiDAR."""
    return np.c_[TILT.inv().apply(points[:, :3].astype(float)), points[:, 3]].astype("f4")


def simulated_drive(path, seeds, columns=512):
    """Record a street for each seed, through a distorted lens. Returns the simulator's scans."""
    scans, events = [simulate_scan(seed, columns) for seed in seeds], [camera_info()]
    for number, scan in enumerate(scans):
        time = START + 100 * MS * (number + 1)
        events.append(cloud(tilted(scan.points), time))
        events.append(image(distorted(scan.image, "plumb_bob"), time + 10 * MS))
    write(path, [transforms(*rig()), *events])
    return scans


def click(marks, scan, per_class, rng):
    """Save labelme's file, with clicks on each of CLASSES where a scan's photograph has points."""
    x, y, z = sensors.K @ sensors.LIDAR_TO_CAMERA @ (scan.points[:, :3] - CAMERA).T
    pixels = np.c_[x / z, y / z][z > 0]
    pixels = pixels[((pixels >= 0) & (pixels < (sensors.WIDTH, sensors.HEIGHT))).all(axis=1)]
    shown = scan.pixel_labels[tuple(pixels.astype(int).T[::-1])]
    shapes = [
        {"label": c["name"], "points": [pixel.tolist()], "shape_type": "point"}
        for c in CLASSES
        for pixel in rng.permutation(pixels[np.isin(shown, c["raw_ids"])])[:per_class]
    ]
    marks.write_text(json.dumps({"shapes": shapes}), encoding="utf-8")


def write(path, events, compression=None, ros1=False, chunk=2**20):
    """Write a .bag, an .mcap or, with no suffix, ROS 2's folder with SQLite. Returns `path`."""
    ros1 = ros1 or path.suffix == ".bag"
    store, types = ROS1 if ros1 else ROS2, {event.topic: event.type for event in events}
    serialize = store.serialize_ros1 if ros1 else store.serialize_cdr
    messages = (
        (e.topic, e.recorded, bytes(serialize(_build(store, e.type, e.fields), e.type)))
        for e in events
    )
    if path.suffix == ".mcap":
        _write_mcap(path, types, messages, compression, ros1, chunk)
        return path
    if ros1:
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = chunk
        if compression:
            writer.set_compression(writer.CompressionFormat[compression.upper()])
    else:
        writer = rosbag2.Writer(path, version=9)
        if compression:
            mode = rosbag2.CompressionMode[compression.upper()]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    with writer:
        topics = {t: writer.add_connection(t, kind, typestore=store) for t, kind in types.items()}
        for topic, time, data in messages:
            writer.write(topics[topic], time, data)
    return path


def _write_mcap(path, types, messages, compression, ros1, chunk):
    with path.open("wb") as file:
        kind = CompressionType[(compression or "none").upper()]
        writer = McapWriter(file, chunk_size=chunk, compression=kind, use_chunking=chunk > 0)
        writer.start()
        topics = {}
        for topic, name in types.items():  # With no definitions, which some converters leave out.
            schema = writer.register_schema(name.replace("/msg", "") if ros1 else name, "", b"")
            topics[topic] = writer.register_channel(topic, "ros1" if ros1 else "cdr", schema)
        for topic, time, data in messages:
            writer.add_message(topics[topic], time, data, time)
        writer.finish()


def _build(store, name, given):
    """Make a message of a nested dict. Fields that it leaves out are 0."""

    def value(kind, detail, content):
        if kind == Nodetype.NAME:
            return _build(store, detail, content or {})
        if kind == Nodetype.BASE:
            return content or ("" if detail[0] == "string" else 0)
        if detail[0][0] == Nodetype.NAME:
            return [value(*detail[0], item) for item in content]
        return (
            np.frombuffer(content, "u1") if isinstance(content, bytes) else np.ravel(content) * 1.0
        )

    fields = store.fielddefs[name][1]
    return store.types[name](**{key: value(*how, given.get(key.lower())) for key, how in fields})
