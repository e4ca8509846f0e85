"""The command that marks the course's exercises."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from lidarkd_edu.support.errors import LidarKDError


def mark(
    files: Annotated[list[Path], Argument(help="Files of answers, such as my_answers.py.")],
) -> None:
    """Check a learner's answers, and list what is done. This runs the files' code."""
    from lidarkd_edu.course.answers import Answers
    from lidarkd_edu.course.marking.checks import CORRECT, WRONG
    from lidarkd_edu.course.marking.exercises import EXERCISES

    faults = []
    for file in files:
        try:
            answers = Answers(file.expanduser())
        except (LidarKDError, OSError) as error:  # The rest of the class is still marked.
            faults.append(str(error))
            continue
        print(file)
        faults += answers.faults
        done: dict[str, list[bool]] = {"build": [], "warm-up": []}
        for name, exercise in EXERCISES.items():
            result = answers.mark(name)
            done[exercise.kind].append(result.state == CORRECT)
            fault = f": {result.fault.splitlines()[0]}" if result.state == WRONG else ""
            print(f"  {exercise.lesson} {exercise.kind:8} {name:21} {result.state}{fault}")
        totals = (f"{sum(right)} of {len(right)} {kind}s" for kind, right in done.items())
        print(f"{file}: {', '.join(totals)}", flush=True)
    if faults:
        raise LidarKDError("\n".join(faults))
