"""A case is one random trial of an answer. Its truth never comes from our own solution."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Wrong(Exception):
    """Says in words what is wrong with an answer."""


class Case(NamedTuple):
    inputs: tuple[Any, ...]
    expected: Any
    observe: Callable[..., Any] = lambda answer, *inputs: answer(*inputs)
    """Takes the answer and the inputs, and returns what must equal `expected`."""


def number(low: int, high: int) -> int:
    return int(torch.randint(low, high, ()))


def floats(*shape: int) -> Tensor:
    """Numbers with one decimal, which are easy to follow by hand."""
    return torch.randint(-20, 21, shape) / 10
