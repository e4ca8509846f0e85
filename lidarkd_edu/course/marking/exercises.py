"""The list of exercises, read from the file of our solutions."""

import linecache
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SOLUTIONS = Path(__file__).parents[1] / "solutions.py"


@dataclass(frozen=True)
class Exercise:
    lesson: str
    kind: str
    """ "warm-up", or "build" for a part of the capstone's system."""
    name: str
    solution: str

    @property
    def heading(self) -> str:
        return f"# %% {self.lesson} {self.kind} {self.name}"


def _read_solutions() -> tuple[str, dict[str, Exercise]]:
    """Return the imports that every answer is given, and the exercises in the course's order."""
    head, *sections = re.split(r"^# %% ", SOLUTIONS.read_text(encoding="utf-8"), flags=re.M)
    exercises = {}
    for section in sections:
        heading, _, solution = section.partition("\n")
        lesson, kind, name = heading.split()
        exercises[name] = Exercise(lesson, kind, name, solution.strip())
    return head.rpartition('"""')[2].strip(), exercises


GIVEN, EXERCISES = _read_solutions()
BUILDS = [name for name, exercise in EXERCISES.items() if exercise.kind == "build"]


def run(source: str, names: dict[str, Any], origin: str) -> dict[str, Any]:
    """Run `source` among `names`, and return those. Errors can then quote its lines."""
    linecache.cache[origin] = len(source), None, source.splitlines(keepends=True), origin
    exec(compile(source, origin, "exec"), names)
    return names


def our_builds() -> dict[str, Any]:
    """A new namespace with our builds, where one of them can be swapped for the learner's."""
    source = "\n".join([GIVEN, *(EXERCISES[name].solution for name in BUILDS)])
    return run(source, {"__name__": "solutions"}, "<our builds>")
