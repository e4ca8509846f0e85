"""The scans of a recording: its PointCloud2 messages, in the order of time."""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from typing import Any, NamedTuple

import numpy as np

from lidarkd_edu.data.formats.points import check_count, from_fields
from lidarkd_edu.data.recordings.recording import SECOND, Message, Recording
from lidarkd_edu.support.errors import LidarKDError

TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], start=1))
"""By PointField's numbers."""
WAITING = 8
"""A scan may have been overtaken by so many others on its way to the recorder."""


class Cloud(NamedTuple):
    name: str
    """Its place in time, as in "000012"."""
    source: str
    """For messages to the user."""
    message: Message

    def points(self) -> np.ndarray:
        """Return x, y, z and intensity (N, 4), in the message's order: row by row."""
        return from_fields(_fields(self.message.content, self.source), self.source)


def cloud_topic(recording: Recording, given: str | None) -> str:
    """Return the topic of point clouds that the user means."""
    if not (topics := recording.topics("sensor_msgs/PointCloud2")):
        if not recording.types and recording.faults:
            raise LidarKDError("\n".join(recording.faults))
        raise LidarKDError(
            f"{recording.path} has no PointCloud2 messages. Play packets through the sensor's "
            "driver, and record its points; Livox's needs xfer_format 0. It has:\n"
            f"{recording.listing([])}"
        )
    topic = recording.choose(topics, given, "point clouds", "--topic")
    recording.require_one_stream(topic)
    return topic


def cloud_names(recording: Recording, topic: str) -> list[str]:
    """The names that `clouds` will give. All have one length, so that they sort."""
    count = recording.counts[topic]
    return [f"{number:0{max(len(str(count)), 6)}d}" for number in range(count)]


def clouds(recording: Recording, topic: str) -> Iterator[Cloud]:
    """Yield the scans of a topic, and hold only a few in memory."""
    messages = _in_time(recording.messages(topic))
    for message, name in zip(messages, cloud_names(recording, topic), strict=False):
        yield Cloud(name, f"Scan {name} of {recording.path}", message)


def times_table(rows: Iterable[tuple[str, int, int]]) -> bytes:
    """A CSV by which to find each scan's message: its name, stamp and time of recording."""
    lines = [("scan", "stamp_ns", "recorded_ns"), *rows]
    return "".join(f"{','.join(map(str, line))}\n" for line in lines).encode()


def _in_time(messages: Iterable[Message]) -> Iterator[Message]:
    """Sort by stamp. Where stamps are 0, or the sensor's clock was set back, keep the order."""
    waiting: list[tuple[int, int, int, Message]] = []
    era = last = 0
    for number, message in enumerate(messages):
        era += not (message.stamp and last) or message.stamp < last - SECOND
        heappush(waiting, (era, last := message.stamp, number, message))
        if len(waiting) > WAITING:
            yield heappop(waiting)[-1]
    yield from (entry[-1] for entry in sorted(waiting))


def _fields(cloud: Any, source: str) -> dict[str, np.ndarray]:
    """Return a view (H, W) of each field of a PointCloud2 that has one number for each point."""
    height, width, step, size = cloud.height, cloud.width, cloud.point_step, len(cloud.data)
    check_count(height * width, source)
    if not height * width:
        return dict.fromkeys("xyz", np.zeros(0))
    fix = "Its driver wrote it wrongly, or the file is damaged. Leave it out, or record it again."
    # Rows may be padded. Where they cannot be, drivers are careless about row_step.
    row = width * step if size == height * width * step else cloud.row_step
    if row < width * step or not (height - 1) * row + width * step <= size <= height * row:
        raise LidarKDError(
            f"{source} has {size:,} bytes for {height} x {width} points of {step} bytes. {fix}"
        )
    fields = {}
    for field in cloud.fields:
        if field.datatype in TYPES and field.count <= 1:
            dtype = np.dtype("<>"[bool(cloud.is_bigendian)] + TYPES[field.datatype])
            if field.offset + dtype.itemsize > step:
                raise LidarKDError(f"{source} has its field {field.name} outside its points. {fix}")
            fields[field.name] = np.ndarray(
                (height, width), dtype, cloud.data, field.offset, (row, step)
            )
    return fields
