"""A recording of any kind and any number of files, as topics with messages."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import zstandard
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from lidarkd_edu.data.recordings import KINDS, recording_files
from lidarkd_edu.data.recordings.bag import Bag
from lidarkd_edu.data.recordings.database import Database
from lidarkd_edu.data.recordings.mcap_file import McapFile
from lidarkd_edu.data.recordings.part import Part, Raw
from lidarkd_edu.support.errors import LidarKDError

SECOND = 10**9
TF = "tf2_msgs/msg/TFMessage"


class Message(NamedTuple):
    topic: str
    recorded: int
    """When the recorder received it, in nanoseconds."""
    content: Any
    """With the fields of its ROS type."""

    @property
    def stamp(self) -> int:
        """When its sensor measured it, by that sensor's clock. Some drivers leave it 0."""
        return self.content.header.stamp.sec * SECOND + self.content.header.stamp.nanosec


class Recording:
    """Open it in a `with`. Damage ends a file's messages early, and is named in `faults`."""

    def __init__(self, path: Path) -> None:
        if not (files := recording_files(path)):
            fault = "is no recording" if path.exists() else "does not exist"
            raise LidarKDError(f"{path} {fault}. Give {KINDS}.")
        self.path, self._scratch = path, TemporaryDirectory(prefix="lidarkd-")
        self._damage: dict[Path, str] = {}
        self._parts = sorted(((self._open(f), f) for f in files), key=lambda pair: pair[0].start)
        self.counts: Counter[str] = Counter()
        self.types: dict[str, str] = {}
        """Of each topic that has messages, such as "sensor_msgs/PointCloud2"."""
        for part, file in self._parts:
            for topic, count in (+part.counts).items():
                self.counts[topic.name] += count
                self.types[topic.name] = topic.type.replace("/msg/", "/")
            if part.fault:
                self._note(file, part.fault)
        if path not in files:
            self._note_missing(files)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    @property
    def faults(self) -> list[str]:
        return list(self._damage.values())

    def topics(self, *types: str) -> list[str]:
        """The topics that have one of these types."""
        return sorted(name for name, kind in self.types.items() if kind in types)

    def choose(self, topics: list[str], given: str | None, what: str, option: str) -> str:
        """Return the one of `topics` that the user means with `option`, or the only one."""
        named = [name for name in topics if given is None or name.strip("/") == given.strip("/")]
        if len(named) == 1:
            return named[0]
        fault = f"several topics of {what}" if given is None else f"no {what} on the topic {given}"
        ask = f"Choose one with {option}:" if topics else "It has:"
        raise LidarKDError(f"{self.path} has {fault}. {ask}\n{self.listing(topics)}")

    def listing(self, topics: list[str]) -> str:
        """A line for each of these topics or, with none, for all. Then any damage."""
        rows = [f"  {n} ({self.counts[n]:,} {self.types[n]})" for n in topics or sorted(self.types)]
        return "\n".join((rows or ["  no messages at all"]) + self.faults)

    def messages(self, *topics: str) -> Iterator[Message]:
        """Yield the messages of `topics` as they were recorded, file after file."""
        for part, file in self._holding(*topics):
            try:
                for raw in part.messages(topics):
                    yield Message(raw.topic.name, raw.recorded, _decode(raw, file))
            except LidarKDError:
                raise
            except Exception as error:  # The libraries fail on damage with errors of every type.
                self._note(file, error)

    def require_one_stream(self, topic: str) -> None:
        """Refuse a folder whose files cover the same time, as a bag and its copy do."""
        for (a, first), (b, second) in pairwise(self._holding(topic)):
            if a.end - b.start > min(SECOND, (a.end - a.start) / 2):
                raise LidarKDError(
                    f"{first} and {second.name} both have {topic} for the same time, so they are "
                    "not parts of one recording. Give one of them."
                )

    def _holding(self, *topics: str) -> list[tuple[Part, Path]]:
        return [(p, file) for p, file in self._parts if any(t.name in topics for t in +p.counts)]

    def _open(self, file: Path) -> Part:
        source = self._unpacked(file) if file.suffix.lower() == ".zstd" else file
        return {".mcap": McapFile, ".db3": Database}.get(source.suffix.lower(), Bag)(source)

    def _unpacked(self, file: Path) -> Path:
        """ROS 2 can compress a whole file. Reading it needs a copy in which to seek."""
        copy = Path(self._scratch.name, file.stem)
        with file.open("rb") as packed, copy.open("wb") as unpacked:
            try:
                zstandard.ZstdDecompressor().copy_stream(packed, unpacked)
            except zstandard.ZstdError as error:
                self._note(file, error)
        return copy

    def _note(self, file: Path, error: Exception) -> None:
        cause = str(error).partition("\n")[0].rstrip(".")[:100] or type(error).__name__
        self._damage.setdefault(
            file,
            f"{file} is cut off or damaged ({cause}). Only the messages before that were read. "
            "If it is a copy, copy it again.",
        )

    def _note_missing(self, files: list[Path]) -> None:
        """All that ROS 2's metadata.yaml adds to its files is the list of them."""
        if (metadata := files[0].with_name("metadata.yaml")).is_file():
            text = metadata.read_text(encoding="utf-8", errors="replace")
            numbers = {int(n) for n in re.findall(r"_(\d+)\.(?:db3|mcap)", text)}
            have = {int(n) for f in files for n in re.findall(r"_(\d+)\.(?:db3|mcap)", f.name)}
            if have and (missing := sorted(numbers - have)):
                self._damage[metadata] = (
                    f"{metadata} lists files that are missing, with the numbers {missing}. "
                    "Copy the whole folder again."
                )


def _decode(raw: Raw, file: Path) -> Any:
    """The few types that are read are alike in all releases, so no stored definition is needed."""
    topic, data = raw.topic, raw.data
    kind = TF if topic.type == "tf/tfMessage" else re.sub("/(msg/)?", "/msg/", topic.type)
    if topic.encoding == "ros1":
        return _types(Stores.ROS1_NOETIC).deserialize_ros1(data, kind)
    if topic.encoding != "cdr":
        raise LidarKDError(
            f"{file} has {topic.name} encoded as {topic.encoding}. Record it with ROS 1 or ROS 2."
        )
    if data.startswith(zstandard.FRAME_HEADER):  # ROS 2 can also compress each message.
        data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
    return _types(Stores.ROS2_HUMBLE).deserialize_cdr(memoryview(data), kind)


@cache
def _types(release: Stores) -> Typestore:
    store = get_typestore(release)
    if TF not in store.types:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF))
    return store
