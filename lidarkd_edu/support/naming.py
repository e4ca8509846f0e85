"""Describing a function or a class in words, so that a file can say what it was made with."""

from functools import partial
from types import FunctionType
from typing import Any


def name_of(part: Any) -> str:
    """Such as "MeanPool". A list gives the names of its members."""
    if isinstance(part, list | tuple):
        return ", ".join(map(name_of, part))
    return getattr(part, "__name__", type(part).__name__)


def details_of(part: Any) -> str:
    """The name, with what tells parts of one name apart: the values that they were made with."""
    if isinstance(part, list | tuple):
        return f"[{', '.join(map(details_of, part))}]"
    if isinstance(part, partial):
        return _call(details_of(part.func), [*part.args, *sorted(part.keywords.items())])
    if isinstance(part, FunctionType):
        values = [cell.cell_contents for cell in part.__closure__ or ()]
        if part.__name__ == "<lambda>":  # It has no name but what it says.
            values += [*part.__code__.co_names, *part.__code__.co_consts]
        return _call(part.__name__, [*values, *(part.__defaults__ or ())])
    if isinstance(part, type):
        return part.__name__
    return _call(name_of(part), sorted(getattr(part, "__dict__", {}).items()))


def _call(name: str, values: list[Any]) -> str:
    shown = [repr(value) for value in values if _is_plain(value)]
    return f"{name}({', '.join(shown)})" if shown else name


def _is_plain(value: Any) -> bool:
    """Whether it prints alike in every process, and cannot change during a run."""
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float)
