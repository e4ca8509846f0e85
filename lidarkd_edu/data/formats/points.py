"""What all readers share: the limit on size, their errors, and the array that they return."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from lidarkd_edu.support.errors import LidarKDError

MAX_POINTS = 5_000_000
"""A 128-beam sensor gives 262,144 points in a sweep."""
MAX_BYTES = 10**9
INTENSITY_NAMES = (
    "^(calibrated_?|cal_?)?refl(ectivity|ectivities|ectances?|ection)?$",
    *("intens", "^i$", "remiss", "reflect(iv|an)", "signal", "amplitude", "strength", "^field$"),
)
"""Patterns, in order of preference. The last is CloudCompare's name for a text's fourth column.

Where a sensor gives both, its reflectivity belongs to the surface, as KITTI's intensity does. Its
intensity then counts photons, and fades with the square of the range.
"""
AGAIN = "Copy or export it again."


def check_count(n_points: int, source: Path | str) -> None:
    """Call this with what a header promises, before any memory is spent on it."""
    if n_points > MAX_POINTS:
        raise LidarKDError(
            f"{source} has {n_points:,} points, and the limit is {MAX_POINTS:,}. "
            "Give one sweep of the sensor, not a map."
        )


def cut_short(path: Path, n_points: int) -> LidarKDError:
    return LidarKDError(
        f"{path} does not hold the {n_points:,} points that its header promises. "
        f"It is cut short or damaged. {AGAIN}"
    )


def bad_header(path: Path, fault: str) -> LidarKDError:
    return LidarKDError(f"The header of {path} has {fault}. Correct it, or export the scan again.")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """The libraries fail on a damaged file with errors of every type, none of which names it."""
    try:
        yield
    except (LidarKDError, OSError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:100]}"
        raise LidarKDError(
            f"{path} is cut short, damaged, or not a {kind} file ({cause}). {AGAIN}"
        ) from None


def from_columns(
    columns: Sequence[np.ndarray] | np.ndarray, dtype: type = np.float32
) -> np.ndarray:
    """Stack x, y, z and perhaps intensity, (N,) each. With no intensity, that is 0."""
    points: np.ndarray = np.zeros((len(columns[0]), 4), dtype=dtype)
    with np.errstate(over="ignore", invalid="ignore"):  # What overflows has no return.
        for index, column in enumerate(columns[:4]):
            points[:, index] = column
    return points


def plain_name(field: str) -> str:
    """CloudCompare puts "scalar_" before the names of its fields."""
    return field.lower().replace("scalar_", "")


def from_fields(
    fields: Mapping[str, np.ndarray], path: Path | str, dtype: type = np.float32
) -> np.ndarray:
    """Pick the columns by name, whatever their order, type and letter case."""
    named = {plain_name(name): values for name, values in fields.items()}
    if not {"x", "y", "z"} <= named.keys():
        raise LidarKDError(f"{path} has the fields {list(fields)[:20]}. Export x, y and z.")
    xyz = [named[axis].ravel() for axis in "xyz"]
    columns = [named[name].ravel() for name in _intensity_names(named, len(xyz[0]))]
    if len(columns) > 1:  # A driver fills the fields that its sensor lacks with one value.
        has_return = np.isfinite(np.stack(xyz)).all(0) & np.any(xyz, axis=0)
        columns.sort(key=lambda column: not _varies(column[has_return]))
    return from_columns([*xyz, *columns[:1]], dtype)


def _intensity_names(fields: Mapping[str, np.ndarray], n_points: int) -> list[str]:
    """The likeliest comes first, and so "intensity" before "intensity_variance"."""
    names = sorted((name for name in fields if fields[name].size == n_points), key=len)
    return [name for pattern in INTENSITY_NAMES for name in names if re.search(pattern, name)]


def _varies(values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    return bool((values != values[:1]).any())


def from_records(records: np.ndarray, path: Path | str) -> np.ndarray:
    """Like `from_fields`, for a structured array."""
    return from_fields({name: records[name] for name in records.dtype.names or ()}, path)
