"""What a person sees in the terminal: notes, progress bars and tables."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from time import perf_counter
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Column, Table
from rich.text import Text

LOG_EVERY = 30.0
"""Seconds between lines of progress where no bar can be drawn, such as in a log file."""
T = TypeVar("T")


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


def track(scans: Sequence[T], title: str, quiet: bool) -> Iterator[T]:
    """Yield each of `scans`, under a progress bar."""
    with progress_bar(title, quiet) as show:
        for done, scan in enumerate(scans, start=1):
            yield scan
            show(done / len(scans), f"scan {done} of {len(scans)}")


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
