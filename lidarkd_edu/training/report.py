"""What a person sees in the terminal: notes, progress bars and the table of scores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import perf_counter

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Column, Table

from lidarkd_edu.metrics import Scores

LOG_EVERY = 30.0
"""Seconds between lines of progress where no bar can be drawn, such as in a log file."""


def _console(stderr: bool) -> Console:
    # Names and paths are the user's text, so brackets and colons in them must stay as they are.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str, quiet: bool = False) -> None:
    """Print a note on standard error, which leaves standard output to the results."""
    if not quiet:
        _console(stderr=True).print(text)


@contextmanager
def progress_bar(title: str, quiet: bool) -> Iterator[Callable[[float, str], None]]:
    """Yield a function that shows the share done, the time left and a note."""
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
            note = f"{timedelta(seconds=round((now - start) * (1 - done) / done))} left, {note}"
            bar.update(task, completed=done, description=note)
            if not live and now - logged > LOG_EVERY:
                logged = now
                say(f"{title} {done:.0%}, {note}", quiet)

        yield show


def print_scores(scores: Scores, what: str) -> None:
    """Print the IoU of each class. `what` says which scans were scored."""
    table = Table("class", Column("IoU %", justify="right"), Column("points", justify="right"))
    for name, iou in scores.iou.items():
        table.add_row(name, f"{100 * iou:.1f}", f"{scores.points[name]:,}")
    console = _console(stderr=False)
    console.print(table)
    console.print(
        f"mIoU {100 * scores.miou:.1f}, accuracy {100 * scores.accuracy:.1f}, "
        f"on {scores.scans} scan{'s' * (scores.scans != 1)} of {what}."
    )
    if absent := sum(not points for points in scores.points.values()):
        console.print(
            f"These scans lack {absent} of the {len(scores.iou)} classes. "
            "Each scores 0 in the mean, as in the benchmark."
        )
