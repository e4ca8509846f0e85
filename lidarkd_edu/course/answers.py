"""A learner's file of answers. It is plain Python, and we only ever add to its end."""

import re
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch

from lidarkd_edu.course.marking.checks import CORRECT, UNSOLVED, Answer, Verdict, describe, verdict
from lidarkd_edu.course.marking.exercises import BUILDS, EXERCISES, GIVEN, our_builds, run
from lidarkd_edu.course.work import work_folder
from lidarkd_edu.support.errors import LidarKDError

FILE_NAME, MODULE = "my_answers.py", "my_answers"
HEADER = f'''"""My answers. The lessons only add to this file. The last of a name counts."""

{GIVEN}
'''


class Answers:
    """What a file of answers defines. `path` is by default the lessons' own, if there is one."""

    def __init__(self, path: Path | None = None) -> None:
        self.path, self.ours = path or work_folder() / FILE_NAME, our_builds()
        self.source = _read(self.path) if path or self.path.exists() else ""
        # Our builds stand in for those that the file lacks, since the U-Net needs a convolution.
        self.names: dict[str, Any] = self.ours | {"__name__": MODULE}
        self.faults: list[str] = []
        """A section that cannot be run is named here, and takes no other with it."""
        lines_before = 0
        for section in re.split(r"^(?=# %%)", self.source, flags=re.M):
            try:
                with redirect_stdout(None), torch.random.fork_rng([]):
                    run("\n" * lines_before + section, self.names, f"<your {self.path.name}>")
            except (Exception, SystemExit) as error:
                self.faults.append(f"{self.path}: {describe(error)}. Correct or delete that line.")
            lines_before += section.count("\n")

    def mark(self, name: str) -> Verdict:
        """Check the answer of that name. A build that fails makes way for ours."""
        answer = self.names.get(name)
        # An answer that was merely imported is not the learner's.
        written = getattr(answer, "__module__", None) == MODULE
        result = verdict(name, self.names[name], prints=False) if written else Verdict(UNSOLVED)
        if name in BUILDS:
            self.use(name, self.names[name] if result.state == CORRECT else self.ours[name])
        return result

    def use(self, name: str, build: Answer) -> None:
        """Let every other build, the learner's or ours, call this one."""
        self.names[name] = self.ours[name] = build

    def add(self, name: str, source: str) -> None:
        """Append an answer, unless it is already the last of its name."""
        heading = EXERCISES[name].heading
        last = self.source.rpartition(f"{heading}\n")[2].partition("\n# %% ")[0]
        if last.strip() == source.strip():
            return
        text = f"{HEADER * (not self.source)}\n\n{heading}\n{source.strip()}\n"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise LidarKDError(
                f"{name} is correct, but {self.path} cannot be written: {error.strerror}. "
                "Set LIDARKD_WORK to a folder of your own, and run the cell again."
            ) from None


def own_answers() -> Answers:
    """Open the lessons' own file, and say what in it cannot be run."""
    answers = Answers()
    for fault in answers.faults:
        print(fault)
    return answers


def answer_cell(name: str, cell: str) -> dict[str, Any]:
    """Run a cell among the earlier answers, check it, and save it if it is right.

    Returns what the cell defines. It sees nothing of the notebook, and so works the same later.
    """
    if name not in EXERCISES:
        raise LidarKDError(f"No exercise is called {name!r}. Keep the cell's first line as it was.")
    answers = own_answers()
    before = answers.names.copy()
    try:
        run(f"\n{cell}", answers.names, f"<your {name}>")  # Line 1 is the magic's.
    except Exception as error:
        raise LidarKDError(f"The cell failed: {describe(error)}.{_advice(str(error))}") from None
    defined = {key: value for key, value in answers.names.items() if value is not before.get(key)}
    if name not in defined:
        raise LidarKDError(f"The cell does not define `{name}`. Keep the name that it came with.")
    taken = {*run(GIVEN, {}, "<given>"), *EXERCISES} - {name}
    if clash := sorted(defined.keys() & taken):
        raise LidarKDError(
            f"The cell defines `{clash[0]}`, which your other answers may need as it is. Choose "
            "another name. To try an answer out, use a new cell."
        )
    result = verdict(name, defined[name])
    if result.state == CORRECT:
        answers.add(name, cell)
        print(f"{name}: correct, and saved in {FILE_NAME}")
    elif result.state == UNSOLVED and Answers().mark(name).state == CORRECT:
        print(f"{name}: solved earlier, and saved in {FILE_NAME}")
        return {name: before[name]}
    else:
        print(f"{name}: {result}{_advice(result.fault)}")
    return defined


def built(name: str) -> Answer:
    """Return the learner's build of that name if it is right, and else ours. Says which."""
    answers = own_answers()
    if name not in BUILDS:
        raise LidarKDError(f"No build is called {name!r}. They are {', '.join(BUILDS)}.")
    for build in (build for build in BUILDS if build in EXERCISES[name].solution):
        own = answers.mark(build)  # The build itself, after any that it is made of.
        why = "" if own.state == CORRECT else f": yours is {own}"
        print(f"Using {whose(own)} {build}{why}.")
    return answers.names[name]


def whose(result: Verdict) -> str:
    return "your" if result.state == CORRECT else "our"


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise LidarKDError(f"{path} is not in UTF-8. Save it again with that encoding.") from None


def _advice(fault: str) -> str:
    return (
        "\nAn answer sees only its own cell, your earlier answers, and the imports that lesson 00 "
        "lists. Define or import anything else in its cell, and try it out in another."
    ) * ("is not defined" in fault)
