"""This checkout beside an earlier release: `python -m benchmarks.releases DATA FOLDER`."""

import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from subprocess import PIPE, Popen
from typing import Annotated

import typer

from benchmarks.measure import duration
from lidarkd_edu.support.terminal import markdown_table

HERE = Path(__file__).resolve().parent
WORKS = {
    "shipped": ("the shipped student, points to labels", 9, 7),
    "laptop": ("a `laptop` step of the student alone, with its batch", 10, 7),
    "paper": ("the `paper` student in float32, points to labels", 1, 3),
    "show": ("`lidarkd show` on one scan with its photograph", 1, 5),
}
"""For each work of `release_worker`: its title, the calls in a round, and the rounds."""


def race(work: str, data: Path, folders: list[Path]) -> list[float]:
    """Return each folder's median seconds. Its process takes turns with the others'."""
    _, calls, rounds = WORKS[work]
    command = [sys.executable, str(HERE / "release_worker.py"), work, str(data)]
    with ExitStack() as stack:
        environments = [os.environ | {"PYTHONPATH": str(folder)} for folder in folders]
        workers = [
            stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=env))
            for env in environments
        ]
        times = [[_round(worker, calls) for worker in workers] for _ in range(1 + rounds)]
    return [median(own) for own in zip(*times[1:], strict=True)]  # The first round warms up.


def _round(worker: Popen[str], calls: int) -> float:
    assert worker.stdin and worker.stdout
    print(calls, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main(
    data: Annotated[Path, typer.Argument(help="A tree of real, labelled scans.")],
    earlier: Annotated[Path, typer.Argument(help="A folder that holds an earlier lidarkd_edu.")],
    only: Annotated[str, typer.Option(help=f"Run only the matching of {', '.join(WORKS)}.")] = "",
) -> None:
    if not (earlier / "lidarkd_edu").is_dir():  # Python would quietly import this one instead.
        raise typer.BadParameter(f"{earlier} has no folder lidarkd_edu.")
    rows = []
    for work in (work for work in WORKS if re.search(only, work)):
        before, now = race(work, data, [earlier.resolve(), HERE.parent])
        rows.append((WORKS[work][0], duration(before), duration(now), f"{before / now:.2f}x"))
    print(markdown_table(["work", "earlier", "now", "faster"], rows))


if __name__ == "__main__":
    typer.run(main)
