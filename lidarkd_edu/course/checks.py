"""The self-check under each exercise."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch

from lidarkd_edu.course.exercises import EXERCISES

TRIALS = 20


def check(answer: Callable[..., Any]) -> None:
    """Try a learner's function, found by its name, on random inputs, and say how it did."""
    print(f"{answer.__name__}: {verdict(answer)}")


def verdict(answer: Callable[..., Any]) -> str:
    """Return "correct", "not solved yet", or the first input on which `answer` is wrong."""
    if answer.__name__ not in EXERCISES:
        return "no exercise has this name. Keep the name that the function came with."
    for seed in range(TRIALS):
        with torch.random.fork_rng(devices=[]):  # The lesson's own random numbers stay the same.
            torch.manual_seed(seed)
            inputs, expected = EXERCISES[answer.__name__]()
            actual = answer(*deepcopy(inputs))
        if actual is None:
            return "not solved yet"
        if not _same(actual, expected):
            shown = "\n".join(f"  {value}" for value in inputs)
            return f"not right yet.\nInput:\n{shown}\nExpected:\n  {expected}\nYours:\n  {actual}"
    return "correct"


def _same(actual: Any, expected: Any) -> bool:
    try:
        a, b = (torch.as_tensor(value).double() for value in (actual, expected))
    except (TypeError, ValueError, RuntimeError):  # Not numbers at all.
        return False
    return a.shape == b.shape and torch.allclose(a, b, atol=1e-4, rtol=1e-4)
