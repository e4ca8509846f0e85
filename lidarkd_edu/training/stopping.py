"""When a run must end early: it is asked to, or its steps keep failing."""

import signal
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lidarkd_edu.support.errors import LidarKDError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
OUT_OF_MEMORY = "out of memory"
MEMORY_FAILURES, MEMORY_WINDOW = 5, 20
"""A run stops when this many of that many steps run out of memory."""


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that collects Ctrl-C and SIGTERM, so that a step can finish and be saved."""
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt  # Twice means now.
        received.append(number)

    can_listen = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in STOP_SIGNALS if can_listen}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def exit_on_signal(number: int) -> None:
    """End the program as the signal `number` would have."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


class SkipLimit:
    """Lets a run skip a bad step now and then, and ends it when that becomes the rule."""

    def __init__(self, max_skips: int) -> None:
        self.max_skips, self.streak = max_skips, 0
        self.recent: deque[str | None] = deque(maxlen=MEMORY_WINDOW)

    def note(self, step: int, skipped: str | None, last: bool) -> None:
        """Take note of why `step` was `skipped`, if it was."""
        self.recent.append(skipped)
        self.streak = self.streak + 1 if skipped else 0
        exhausted = self.streak >= self.max_skips or (last and self.streak == step)
        if skipped == OUT_OF_MEMORY and (
            exhausted or self.recent.count(skipped) >= MEMORY_FAILURES
        ):
            raise LidarKDError(
                f"By step {step}, memory ran out again and again. Lower train.batch_size and raise "
                "train.accumulate by the same factor in a --config, and --resume. Or start anew "
                "with a lower fusion.max_points, or --preset gpu-small."
            )
        if exhausted:
            raise LidarKDError(
                f"By step {step}, {self.streak} steps in a row were skipped ({skipped}). None "
                "changed the weights. Go on with --resume --precision float32, or start anew with "
                "a lower train.learning_rate."
            )
