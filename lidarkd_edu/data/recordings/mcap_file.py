"""An MCAP file, with messages of ROS 1 or ROS 2."""

import struct
from collections.abc import Collection, Iterator
from io import BytesIO
from typing import Any, BinaryIO
from zlib import crc32

from lz4.frame import LZ4FrameDecompressor
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, Message, Schema
from zstandard import ZstdDecompressor

from lidarkd_edu.data.recordings.part import Part, Raw, Topic

MAGIC = b"\x89MCAP0\r\n"
DECOMPRESSORS: dict[str, Any] = {
    "lz4": LZ4FrameDecompressor,
    "zstd": lambda: ZstdDecompressor().decompressobj(),
}
"""These give what they can of a chunk that is cut off. The library's reader gives nothing."""


class McapFile(Part):
    def _read_index(self) -> bool:
        with self.path.open("rb") as file:
            summary = SeekingReader(file).get_summary()
        # With no index of its chunks, the library would sort the whole file in memory.
        if not (summary and summary.chunk_indexes and (statistics := summary.statistics)):
            return False
        for number, count in statistics.channel_message_counts.items():
            channel = summary.channels[number]
            self.counts[_topic(summary.schemas.get(channel.schema_id), channel)] += count
        self.start, self.end = statistics.message_start_time, statistics.message_end_time
        return bool(self.counts)

    def _by_index(self, topics: Collection[str]) -> Iterator[Raw]:
        with self.path.open("rb") as file:
            reader = SeekingReader(file, validate_crcs=True)
            for schema, channel, message in reader.iter_messages(topics):
                yield Raw(_topic(schema, channel), message.log_time, message.data)

    def _walk(self) -> Iterator[Raw]:
        schemas: dict[int, Schema] = {}
        topics: dict[int, Topic] = {}
        with self.path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise ValueError("it does not start as an MCAP file does")
            for kind, body in _records(file, self.path.stat().st_size):
                stream = ReadDataStream(BytesIO(body))
                if kind == Opcode.SCHEMA:
                    schema = Schema.read(stream)
                    schemas[schema.id] = schema
                elif kind == Opcode.CHANNEL:
                    channel = Channel.read(stream)
                    topics[channel.id] = _topic(schemas.get(channel.schema_id), channel)
                elif kind == Opcode.MESSAGE:
                    message = Message.read(stream, len(body))
                    yield Raw(topics[message.channel_id], message.log_time, message.data)
                elif kind == Opcode.FOOTER:
                    return
        raise EOFError("its end is missing")


def _topic(schema: Schema | None, channel: Channel) -> Topic:
    return Topic(channel.topic, schema.name if schema else "", channel.message_encoding)


def _records(file: BinaryIO, end: int) -> Iterator[tuple[int, bytes]]:
    """Yield the kind and the content of each whole record, those inside chunks too."""
    while file.tell() + 9 <= end:
        kind, size = struct.unpack("<BQ", file.read(9))
        body = file.read(min(size, end - file.tell()))
        if kind == Opcode.CHUNK:
            chunk = Chunk.read(ReadDataStream(BytesIO(body)))
            data = chunk.data
            if chunk.compression:
                data = DECOMPRESSORS[chunk.compression]().decompress(data)
            if len(body) == size and chunk.uncompressed_crc not in (0, crc32(data)):
                raise ValueError("a chunk fails its checksum")
            yield from _records(BytesIO(data), len(data))
        elif len(body) == size:
            yield kind, body
