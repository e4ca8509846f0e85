"""Unpacking SemanticKITTI's four archives, once."""

from pathlib import Path
from zipfile import BadZipFile, ZipFile

from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import drafting
from lidarkd_edu.support.terminal import counted

PARTS = ("calib", "labels", "velodyne", "color")
"""The calibration comes first: the images' archive has a calib.txt too, which lacks a line."""


def unpack(archives: Path | str, data: Path | str | None) -> None:
    """Unpack each file that the folder `data` lacks. No file that is there is touched."""
    if data in (None, "real"):
        raise LidarKDError("Set DATA to the folder that the archives should be unpacked into.")
    zips = [Path(archives).expanduser() / f"data_odometry_{part}.zip" for part in PARTS]
    if missing := [str(path) for path in zips if not path.is_file()]:
        raise LidarKDError(f"There is no {' or '.join(missing)}. Put all four zips in one folder.")
    for path in zips:
        try:
            new = _unpack_missing(path, Path(data or "").expanduser())
        except BadZipFile as error:
            raise LidarKDError(f"{path} is damaged ({error}). Download it again.") from None
        print(f"\r{path.name}: {counted(new, 'new file')}".ljust(60))


def _unpack_missing(path: Path, folder: Path) -> int:
    with ZipFile(path) as archive:
        files = [name for name in archive.namelist() if not name.endswith("/")]
        if any(not (folder / name).resolve().is_relative_to(folder.resolve()) for name in files):
            raise BadZipFile("it has files outside its folder")
        missing = [name for name in files if not (folder / name).exists()]
        for done, name in enumerate(missing):
            with drafting(folder / name) as draft:  # An interruption leaves no half of a file.
                draft.write_bytes(archive.read(name))
            if done % 100 == 0:
                print(f"\r{path.name}: file {done:,} of {len(missing):,}", end="", flush=True)
    return len(missing)
