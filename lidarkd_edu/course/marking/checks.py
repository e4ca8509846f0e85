"""The check under each exercise: random cases, and a hint if it knows the mistake."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import nullcontext, redirect_stdout
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml
from torch import Tensor

from lidarkd_edu.course.marking import builds, warm_ups
from lidarkd_edu.course.marking.cases import Case, Wrong
from lidarkd_edu.course.marking.difference import difference
from lidarkd_edu.course.marking.exercises import BUILDS, EXERCISES, our_builds, run

CORRECT, UNSOLVED, WRONG = "correct", "not solved yet", "not right yet"
Answer = Callable[..., Any]


class Mistake(NamedTuple):
    """Our solution with `old` replaced by `new`, and what to tell whoever does the same."""

    old: str
    new: str
    hint: str


@dataclass(frozen=True)
class Verdict:
    state: str
    fault: str = ""
    details: str = ""

    def __str__(self) -> str:
        return f"{self.state}: {self.fault}\n{self.details}".strip() if self.fault else self.state


@dataclass(frozen=True)
class Outcome:
    """What an answer did with one case."""

    case: Case
    result: Any = None
    error: BaseException | None = None

    @property
    def fault(self) -> str | None:
        return describe(self.error) if self.error else difference(self.result, self.case.expected)

    def is_like(self, other: "Outcome") -> bool:
        if self.error or other.error:
            return repr(self.error) == repr(other.error)
        return other.result is not None and not difference(self.result, other.result)


def check(answer: Answer) -> None:
    """Try a function or a class, found by its name, and say how it did. This saves nothing."""
    if answer.__name__ in EXERCISES:
        print(f"{answer.__name__}: {verdict(answer.__name__, answer)}")
    else:
        print(f"No exercise is called {answer.__name__}. Keep the name that it came with.")


def verdict(name: str, answer: Answer, prints: bool = True) -> Verdict:
    """Try an answer to the exercise `name`. With `prints`, its own show for the first case."""
    outcomes = list(_outcomes(name, answer, prints))
    if repr(outcomes[0].error) == "NotImplementedError()":  # Torch raises it too, with a message.
        return Verdict(UNSOLVED)
    if not (failures := [outcome for outcome in outcomes if outcome.fault]):
        return Verdict(CORRECT)
    failed = min(failures, key=lambda outcome: len(str(outcome.case.inputs)))
    hints = (
        f"Hint: {mistake.hint}"
        for mistake in mistakes()[name]
        if all(map(Outcome.is_like, outcomes, _outcomes(name, made(name, mistake))))
    )
    return Verdict(WRONG, failed.fault or "", f"{next(hints, '')}\n{_shown(failed)}".strip())


@cache
def mistakes() -> dict[str, list[Mistake]]:
    listed = yaml.safe_load(Path(__file__).with_name("mistakes.yaml").read_bytes())
    return {name: [Mistake(*entry) for entry in entries] for name, entries in listed.items()}


def made(name: str, mistake: Mistake) -> Answer:
    """Our solution with that mistake in it."""
    source = EXERCISES[name].solution.replace(mistake.old, mistake.new)
    return run(source, our_builds(), f"<{name} with a mistake>")[name]


def describe(error: BaseException) -> str:
    """An error, with the last line of the learner's own code that led to it."""
    if isinstance(error, Wrong):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith("<your ")]
    line = f" at line {own[-1].lineno}, `{own[-1].line}`" if own else ""
    return f"it raised {type(error).__name__}{line}: {error}"


def _outcomes(name: str, answer: Answer, prints: bool = False) -> Iterator[Outcome]:
    draw = getattr(builds if name in BUILDS else warm_ups, name)
    for seed in range(8 if name in BUILDS else 30):
        # The lesson's own random numbers stay as they were.
        with torch.random.fork_rng([]), torch.enable_grad():
            torch.manual_seed(seed)
            case = draw()
            with nullcontext() if prints and not seed else redirect_stdout(None):
                outcome = _try(answer, case)
        yield outcome


def _try(answer: Answer, case: Case) -> Outcome:
    inputs = deepcopy(case.inputs)
    try:
        result = case.observe(answer, *inputs)
    except (Exception, SystemExit) as error:
        return Outcome(case, error=error)
    for before, after in zip(case.inputs, inputs, strict=True):
        if isinstance(before, Tensor) and difference(after, before):
            fault = Wrong("it changes its input, which the caller still needs. Work on a copy")
            return Outcome(case, error=fault)
    return Outcome(case, result)


def _shown(outcome: Outcome) -> str:
    """The whole case, if it is small enough to work through by hand."""
    inputs = "\n".join(f"  {value}" for value in outcome.case.inputs)
    text = f"Input:\n{inputs}\nExpected:\n  {outcome.case.expected}"
    text += f"\nYours:\n  {outcome.result}" * (not outcome.error)
    return text if outcome.case.inputs and len(text) < 1000 else ""
