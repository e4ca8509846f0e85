"""Writing ROS recordings in all the forms that the course's own robot does not need."""

from io import BytesIO

import numpy as np
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.ndimage import map_coordinates

from lidarkd_edu.course import messages
from lidarkd_edu.course.messages import ROS2, START, TF, Event, header
from lidarkd_edu.course.robot import K
from lidarkd_edu.data.simulator import sensors

ROS1 = get_typestore(Stores.ROS1_NOETIC)
ROS1.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF))
LENSES = {
    "plumb_bob": [-0.25, 0.08, 0.004, -0.003, 0.0],
    "rational_polynomial": [0.1, 0.02, 0.002, 0.001, 0.0, 0.35, 0.03, 0.01],
    "equidistant": [0.05, -0.01, 0.002, 0.0],
}


def changed(event, topic, **fields):
    return event._replace(topic=topic, fields=event.fields | fields)


def padded(data, rows, padding):
    return np.pad(
        np.frombuffer(data, "u1").reshape(rows, -1), [(0, 0), (0, padding)], constant_values=255
    ).tobytes()


def cloud(points, time, topic="/points", stamp=None, padding=0, **changes):
    """A PointCloud2 of points (N, 4), or of a structured array (H, W) with padding after rows."""
    plain = messages.cloud(points, time)
    fields = {
        "header": header(time if stamp is None else stamp, "lidar"),
        "row_step": plain.fields["row_step"] + padding,
        "data": padded(plain.fields["data"], plain.fields["height"], padding),
    }
    return changed(plain, topic, **fields | changes)


def image(values, time, encoding="rgb8", topic="/cam/image_raw", stamp=None, padding=0):
    """An Image of values (H, W, ...) or, with the encoding jpeg or png, a CompressedImage."""
    fields = {"header": header(time if stamp is None else stamp, "camera_optical")}
    if encoding.endswith(("jpeg", "png")):
        Image.fromarray(values).save(file := BytesIO(), encoding.split()[-1], quality=95)
        fields |= {"format": encoding, "data": file.getvalue()}
        return Event(f"{topic}/compressed", time, "sensor_msgs/msg/CompressedImage", fields)
    fields |= {
        "encoding": encoding, "is_bigendian": int(values.dtype.byteorder == ">"),
        "step": values[0].nbytes + padding, "data": padded(values.tobytes(), len(values), padding),
    }  # fmt: skip
    return changed(messages.image(values, time), topic, **fields)


def camera_info(model="plumb_bob", topic="/cam/camera_info", frame="camera_optical", **changes):
    fields = {"header": header(START, frame), "distortion_model": model, "d": LENSES.get(model, [])}
    return changed(
        messages.camera_info(K, sensors.WIDTH, sensors.HEIGHT), topic, **fields | changes
    )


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


def write(path, events, compression=None, ros1=False, chunk=2**20):
    """Write a .bag, an .mcap or, with no suffix, ROS 2's folder with SQLite. Returns `path`."""
    ros1 = ros1 or path.suffix == ".bag"
    if path.suffix == ".mcap":
        _write_mcap(path, events, compression, ros1, chunk)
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
    messages.record(writer, events, ROS1 if ros1 else ROS2)
    return path


def _write_mcap(path, events, compression, ros1, chunk):
    store, types = ROS1 if ros1 else ROS2, {event.topic: event.type for event in events}
    with path.open("wb") as file:
        kind = CompressionType[(compression or "none").upper()]
        writer = McapWriter(file, chunk_size=chunk, compression=kind, use_chunking=chunk > 0)
        writer.start()
        topics = {}
        for topic, name in types.items():  # With no definitions, which some converters leave out.
            schema = writer.register_schema(name.replace("/msg", "") if ros1 else name, "", b"")
            topics[topic] = writer.register_channel(topic, "ros1" if ros1 else "cdr", schema)
        for e in events:
            writer.add_message(
                topics[e.topic], e.recorded, messages.serialize(e, store), e.recorded
            )
        writer.finish()
