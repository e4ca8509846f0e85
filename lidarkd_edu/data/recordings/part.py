"""What the three kinds of file have in common: messages, still as bytes."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Topic(NamedTuple):
    name: str
    type: str
    """Such as sensor_msgs/PointCloud2 or, in ROS 2, sensor_msgs/msg/PointCloud2."""
    encoding: str
    """ros1, or ROS 2's cdr."""


class Raw(NamedTuple):
    topic: Topic
    recorded: int
    """When the recorder received it, in nanoseconds."""
    data: bytes


class Part(ABC):
    """One file of a recording. Its index says what it holds. One that is cut off has none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts: Counter[Topic] = Counter()
        self.start = self.end = 0
        self.indexed = False
        with suppress(Exception):  # Of any type, if it is damaged.
            self.indexed = self._read_index()
        self.fault = None if self.indexed else self._survey()
        """What stopped the reading short of the file's end."""

    def messages(self, topics: Collection[str]) -> Iterator[Raw]:
        """Yield the messages of `topics`. At any damage, raise an error of any type."""
        if self.indexed:
            return self._by_index(topics)
        return (raw for raw in self._walk() if raw.topic.name in topics)

    def _survey(self) -> Exception | None:
        self.counts.clear()
        try:
            for topic, recorded, _ in self._walk():
                self.start, self.end = self.start or recorded, recorded
                self.counts[topic] += 1
        except OSError as error:
            if error.errno:  # The disk's error. Some decompressors raise this type too.
                raise
            return error
        except Exception as error:
            return error
        return None

    @abstractmethod
    def _read_index(self) -> bool:
        """Set the counts, the start and the end, and return whether the file has an index."""

    @abstractmethod
    def _by_index(self, topics: Collection[str]) -> Iterator[Raw]:
        """Yield the messages of `topics` by the time of their recording."""

    @abstractmethod
    def _walk(self) -> Iterator[Raw]:
        """Yield every whole message in the file's order, and raise an error if it ends early."""
