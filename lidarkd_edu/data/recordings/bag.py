"""A ROS 1 bag. The library reads only one that has its index, which comes last."""

from bz2 import BZ2Decompressor
from collections.abc import Collection, Iterator
from io import BytesIO
from typing import BinaryIO

from lz4.frame import LZ4FrameDecompressor
from rosbags.interfaces import Connection
from rosbags.rosbag1.reader import Header, Reader, RecordType, read_bytes, read_uint32

from lidarkd_edu.data.recordings.part import Part, Raw, Topic

MAGIC = b"#ROSBAG V2.0\n"
DECOMPRESSORS = {"bz2": BZ2Decompressor, "lz4": LZ4FrameDecompressor}
"""These give what they can of a chunk that is cut off."""


class Bag(Part):
    def _read_index(self) -> bool:
        with Reader(self.path) as reader:
            for connection in reader.connections:
                self.counts[_topic(connection)] += connection.msgcount
            self.start, self.end = reader.start_time, reader.end_time - 1
        return True

    def _by_index(self, topics: Collection[str]) -> Iterator[Raw]:
        with Reader(self.path) as reader:
            if chosen := [c for c in reader.connections if c.topic in topics]:
                for connection, recorded, data in reader.messages(chosen):
                    yield Raw(_topic(connection), recorded, data)

    def _walk(self) -> Iterator[Raw]:
        with self.path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise ValueError("it does not start as a ROS 1 bag does")
            yield from _messages(file, self.path.stat().st_size, {})
        raise EOFError("its index is missing")


def _topic(connection: Connection) -> Topic:
    return Topic(connection.topic, connection.msgtype, "ros1")


def _messages(file: BinaryIO, end: int, topics: dict[int, Topic]) -> Iterator[Raw]:
    """Walk through the records of a file or a chunk. `topics` gathers them by their number."""
    while file.tell() < end:
        header = Header.read(file)
        kind = header.get_uint8("op")
        if kind == RecordType.CONNECTION:
            message_type = Header.read(file).get_string("type")
            topics[header.get_uint32("conn")] = Topic(
                header.get_string("topic"), message_type, "ros1"
            )
        elif kind == RecordType.MSGDATA:
            data = read_bytes(file, read_uint32(file))
            yield Raw(topics[header.get_uint32("conn")], header.get_time("time"), data)
        elif kind != RecordType.CHUNK:
            read_bytes(file, read_uint32(file))
        else:
            # A recorder that was killed leaves 0 as the size of its last chunk.
            size, compression = read_uint32(file) or -1, header.get_string("compression")
            if compression != "none":  # Otherwise the chunk's records simply follow.
                chunk = DECOMPRESSORS[compression]().decompress(file.read(size))
                yield from _messages(BytesIO(chunk), len(chunk), topics)
