"""Writing results so that nothing is lost: no file is left half done, and no user's is replaced."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO
from urllib.parse import quote

from lidarkd_edu.support.errors import LidarKDError

DRAFT = ".lidarkd-{}.partial"
RECORD = ".lidarkd-outputs"


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yield a hidden path for a file or a folder, which becomes `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFT.format(token_hex(6)))  # No other writer has this name.
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        # A full disk names no file, and the draft's name would mean nothing to the user.
        if error.errno and str(draft) in str(error.filename or draft):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def discard_drafts(folder: Path) -> None:
    """Remove the files that killed writers left. Nobody else may be writing to `folder`."""
    for draft in filter(Path.is_file, folder.glob(DRAFT.format("*"))):
        draft.unlink()


@contextmanager
def whole_file(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is complete. Its folder is made if need be.

    A `durable` file survives a power cut too, at the price of waiting for the disk.
    """
    with drafting(path) as draft, draft.open("wb") as file:
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_whole(path: Path, content: bytes, durable: bool = False) -> None:
    """Write `content` to `path`. It appears whole or not at all."""
    with whole_file(path, durable) as file:
        file.write(content)


class Outputs:
    """The files that lidarkd wrote under a folder. Only those, if unchanged, may be replaced.

    A prediction looks just like ground truth, so the proof is a record beside the files: a line
    with the hash and the name of each. It only grows, so that a crash cannot spoil it.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.record = folder, folder / RECORD
        self.hashes: dict[str, set[str]] = defaultdict(set)
        if self.record.is_file():
            for line in self.record.read_text(encoding="ascii", errors="replace").splitlines():
                digest, _, name = line.partition(" ")
                self.hashes[name].add(digest)

    def wrote(self, path: Path) -> bool:
        """Whether lidarkd ever wrote a file of this name."""
        return self._name(path) in self.hashes

    def require_replaceable(self, *paths: Path) -> None:
        """Refuse any file that may hold somebody's work."""
        for path in filter(os.path.lexists, paths):
            known = self.hashes.get(self._name(path), set())
            plain = path.is_file() and not path.is_symlink()
            if not (plain and (not path.stat().st_size or (known and _hash(path) in known))):
                cause = "was changed after lidarkd wrote it" if known else "may be your own work"
                raise LidarKDError(
                    f"{path} exists and {cause}, so it is kept. "
                    "Choose another --out, or move or delete that file."
                )

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Like `drafting`, for a file that a later run may replace."""
        with drafting(path) as draft:
            yield draft
            self.require_replaceable(path)  # Only now, as somebody may have saved it meanwhile.
            self._remember(self._name(path), _hash(draft))

    def _remember(self, name: str, digest: str) -> None:
        if digest in self.hashes[name]:
            return
        # In a shared folder the record may be another user's. The file is then never replaced.
        with suppress(PermissionError), self.record.open("a", encoding="ascii") as record:
            record.write(f"\n{digest} {name}")  # A line that was cut short spoils no other.
        self.hashes[name].add(digest)

    def _name(self, path: Path) -> str:
        return quote(os.fsencode(path.relative_to(self.folder).as_posix()))


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
