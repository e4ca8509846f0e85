"""Saying where two results differ."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.support.errors import LidarKDError

KINDS = {"b": "booleans", "i": "whole numbers", "u": "whole numbers", "f": "floats"}


def agree(found: Any, expected: Any, what: str) -> None:
    """Print that `what` agree, or stop with the place where they do not."""
    if fault := difference(found, expected):
        raise LidarKDError(f"{what} differ: {fault}. If you edited a cell above, look there.")
    print(f"{what} agree.")


def difference(found: Any, expected: Any, name: str = "the result") -> str | None:
    """Return in words how `found` differs from `expected`, or None if it does not.

    Dicts name their parts. Whole numbers must be exact, since they are used as indices.
    """
    if isinstance(expected, Mapping):
        if not isinstance(found, Mapping) or found.keys() != expected.keys():
            return f"{name} should have the parts {', '.join(map(str, expected))}"
        faults = (difference(found[part], expected[part], str(part)) for part in expected)
        return next(filter(None, faults), None)
    if found is None:
        return f"{name} is None. Is a `return` missing?"
    if isinstance(expected, Tensor) and expected.dim() and not isinstance(found, Tensor):
        return f"{name} should be a tensor, and is of type {type(found).__name__}"
    a, b = _as_array(found), _as_array(expected)
    if a.dtype.kind not in KINDS:
        return f"{name} should be numbers, and is {found!r:.60}"
    if a.shape != b.shape:
        return f"{name} should have the shape {b.shape}, and has {a.shape}"
    exact = b.dtype.kind != "f"
    if exact and KINDS[a.dtype.kind] != KINDS[b.dtype.kind]:
        return f"{name} should hold {KINDS[b.dtype.kind]}, and holds {KINDS[a.dtype.kind]}"
    if isinstance(expected, Tensor) and expected.dim() and found.dtype != expected.dtype:
        return f"{name} should be {expected.dtype}, and is {found.dtype}"
    wrong = a != b if exact else ~np.isclose(a, b, rtol=1e-3, atol=1e-4, equal_nan=True)
    if not wrong.any():
        return None
    place = tuple(np.argwhere(np.atleast_1d(wrong))[0].tolist()[: a.ndim])
    ours, theirs = (f"{x[place]}" if exact else f"{x[place]:.4g}" for x in (b, a))
    where = f" at {list(place)}" * bool(place)
    more = f" ({wrong.sum():,} of {wrong.size:,} values differ)" * bool(place)
    return f"{name}{where} should be {ours}, and is {theirs}{more}"


def _as_array(value: Any) -> np.ndarray:
    try:
        if isinstance(value, list | tuple):
            return np.array([_as_array(item) for item in value])
        return value.numpy(force=True) if torch.is_tensor(value) else np.asarray(value)
    except (TypeError, ValueError):  # Its rows differ in length, or it is not numbers at all.
        return np.array(None)
