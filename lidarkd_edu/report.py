"""What a person sees in the terminal: notes, progress bars and the table of scores."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import groupby
from time import perf_counter
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Column, Table
from rich.text import Text

from lidarkd_edu.data.classes import describe_unmapped
from lidarkd_edu.data.tree import SPLITS, Frame, name_ranges

LOG_EVERY = 30.0
"""Seconds between lines of progress where no bar can be drawn, such as in a log file."""
MAX_RANGES = 20
"""For each sequence. Labelling every tenth scan leaves hundreds of gaps."""


def _console(stderr: bool) -> Console:
    # Names and paths are the user's text, so brackets and colons in them must stay as they are.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str, quiet: bool = False) -> None:
    """Print a note on standard error, which leaves standard output to the results."""
    if not quiet:
        _console(stderr=True).print(text)


def counted(n: int, noun: str) -> str:
    """Such as "1 scan" or "4,071 scans"."""
    return f"{n:,} {noun}{'s' * (n != 1)}"


def describe_unlabelled(frames: list[Frame], purpose: str) -> str:
    """Say how many scans are left out of `purpose` for want of a label file, and which."""
    lines = [f"Left out of {purpose}, with no label file: {counted(len(frames), 'scan')}."]
    for sequence, its_frames in groupby(frames, lambda frame: frame.sequence):
        ranges = name_ranges(frame.scan.stem for frame in its_frames)
        rest = f" and {counted(len(ranges) - MAX_RANGES, 'more gap')}" * (len(ranges) > MAX_RANGES)
        lines.append(f"  {sequence / 'labels'} lacks {', '.join(ranges[:MAX_RANGES])}{rest}.")
    return "\n".join(lines)


def duration(seconds: float) -> str:
    """A rough time, in the unit that suits it."""
    if seconds < 90:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"


@contextmanager
def progress_bar(
    title: str, quiet: bool, begun: float = 0.0
) -> Iterator[Callable[[float, str], None]]:
    """Yield a function that shows the share done, the time left and a note.

    `begun` is the share that was done before, by a run that is now resumed.
    """
    console = _console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    columns = (
        title,
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
    )
    start = logged = perf_counter()
    with Progress(
        *columns, console=console, disable=quiet or not live, transient=True, refresh_per_second=2
    ) as bar:
        task = bar.add_task("", total=1.0)

        def show(done: float, note: str) -> None:
            nonlocal logged
            now, done = perf_counter(), min(done, 1.0)
            left = (now - start) * (1 - done) / max(done - begun, 1e-9)
            note = f"{timedelta(seconds=round(left))} left, {note}"
            bar.update(task, completed=done, description=note)
            if not live and now - logged > LOG_EVERY:
                logged = now
                say(f"{title} {done:.0%}, {note}", quiet)

        yield show


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print rows of text, with every column but the first aligned to the right."""
    first = Column(Text(headings[0]), no_wrap=True)
    table = Table(first, *(Column(Text(h), justify="right", overflow="fold") for h in headings[1:]))
    for row in rows:
        table.add_row(*map(Text, row))
    _console(stderr=False).print(table)


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The same table for a page. A name that looks like markup stays text."""

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(re.sub(r"[\\|<>\[\]*_`&]", r"\\\g<0>", c) for c in cells) + " |\n"

    return line(headings) + "|---" * len(headings) + "|\n" + "".join(map(line, rows))


def print_scores(scores: dict[str, Any], what: str) -> None:
    """Print an `evaluation.statement`. `what` says which scans were scored."""
    iou, points, console = scores["iou"], scores["points"], _console(stderr=False)
    rows = [(name, f"{100 * iou[name]:.1f}", f"{points[name]:,}") for name in iou]
    print_table(["class", "IoU %", "points"], rows)
    console.print(
        f"mIoU {100 * scores['miou']:.1f}, accuracy {100 * scores['accuracy']:.1f}, "
        f"on {counted(scores['scans'], 'scan')} of {what}."
    )
    if scores["votes"]:
        trained_on = ", ".join(f"{n:02d}" for n in scores["trained_on"] or ())
        history = (
            f" Seed {scores['seed']}, trained on sequences {trained_on}." if trained_on else ""
        )
        console.print(f"Votes: {scores['votes']}.{history}")
    if set(scores["trained_on"] or ()) & set(SPLITS[scores["split"]]):
        console.print("It was trained on sequences of this split, so this is no test of it.")
    if scores["unmapped"]:
        console.print(describe_unmapped(scores["unmapped"]))
    if absent := sum(not n for n in points.values()):
        console.print(
            f"These scans lack {absent} of the {len(iou)} classes. "
            "Each scores 0 in the mean, as in the benchmark."
        )
