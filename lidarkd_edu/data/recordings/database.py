"""A ROS 2 recording in SQLite. Two plain queries read it, also if it is cut off."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

from lidarkd_edu.data.recordings.part import Part, Raw, Topic

MESSAGE = "SELECT topic_id, timestamp, data FROM messages WHERE id = ?"


class Database(Part):
    def _read_index(self) -> bool:
        with _opened(self.path) as (database, topics):
            for number, n in database.execute("SELECT topic_id, count(*) FROM messages GROUP BY 1"):
                self.counts[topics[number]] += n
            span = database.execute("SELECT min(timestamp), max(timestamp) FROM messages")
            self.start, self.end = (time or 0 for time in span.fetchone())
            return not self._cut_page(database)

    def _by_index(self, topics: Collection[str]) -> Iterator[Raw]:
        with _opened(self.path) as (database, known):
            numbers = ", ".join(str(n) for n, topic in known.items() if topic.name in topics)
            # Sorted without their data, which SQLite might otherwise copy to the disk.
            order = f"SELECT id FROM messages WHERE topic_id IN ({numbers}) ORDER BY timestamp, id"
            for (row,) in database.execute(order):
                number, recorded, data = database.execute(MESSAGE, [row]).fetchone()
                yield Raw(known[number], recorded, data)

    def _walk(self) -> Iterator[Raw]:
        with _opened(self.path, damaged=True) as (database, topics):
            # SQLite fills a page that is cut with zeros. A message that may end in that page, past
            # its 4 bytes of link, is known to be whole only once the next has been read.
            cut, doubtful = self._cut_page(database), list[Raw]()
            for row in count(1):
                if not (found := database.execute(MESSAGE, [row]).fetchone()):
                    raise EOFError("its end is missing")
                yield from doubtful
                doubtful = [raw := Raw(topics[found[0]], *found[1:])]
                if not (cut and raw.data.endswith(b"\0") and cut[4:] in raw.data):
                    yield doubtful.pop()

    def _cut_page(self, database: sqlite3.Connection) -> bytes:
        """What the file has past its last whole page."""
        (page,) = database.execute("PRAGMA page_size").fetchone()
        with self.path.open("rb") as file:
            file.seek(self.path.stat().st_size // page * page)
            return file.read()


@contextmanager
def _opened(
    path: Path, damaged: bool = False
) -> Iterator[tuple[sqlite3.Connection, dict[int, Topic]]]:
    """Yield a database that nothing can write to, and its topics by their number."""
    # A recorder that was killed leaves its last messages in a log, which "immutable" ignores.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
        if damaged:  # Despite its name, this lets SQLite read a file that is shorter than it says.
            database.execute("PRAGMA writable_schema = ON")
        rows = database.execute("SELECT id, name, type, serialization_format FROM topics")
        yield database, {number: Topic(*topic) for number, *topic in rows}
