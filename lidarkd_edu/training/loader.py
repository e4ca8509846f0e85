"""Handing each process its share of the batches, made ahead of time by worker processes."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, takewhile

from torch.utils.data import DataLoader, Dataset

from lidarkd_edu.batch import Batch
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.training.stopping import STOP_SIGNALS


class Loader:
    """Processes take turns along one endless stream of batches, so none can run out first."""

    def __init__(self, batches: TrainingBatches, group: ProcessGroup, first_step: int) -> None:
        self.config, self.device = batches.config.train, group.device
        first = first_step * self.config.accumulate * group.size + group.rank
        self.closed = False
        self.stream: Iterator[Batch | LidarKDError] = iter(
            DataLoader(
                _Guarded(batches),
                batch_size=None,
                sampler=takewhile(lambda _: not self.closed, count(first, group.size)),
                num_workers=self.config.workers,
                pin_memory=self.device.type == "cuda",
                worker_init_fn=_leave_signals_to_the_trainer,
            )
        )

    def next_step(self) -> list[Batch]:
        """Return this process's batches for one step, on its device."""
        batches = []
        for _ in range(self.config.accumulate):
            batch = next(self.stream)
            if isinstance(batch, LidarKDError):
                raise batch
            batches.append(batch.to(self.device))
        return batches

    def close(self) -> None:
        """End the workers now. They ignore the signal that Python would end them with at exit."""
        self.closed = True
        with suppress(RuntimeError):  # A worker that has died has already stopped the run.
            for _ in self.stream:  # Torch ends them once the batches under way have arrived.
                pass


class _Guarded(Dataset[Batch | LidarKDError]):
    """An error that a worker raises would reach the user wrapped in a traceback."""

    def __init__(self, batches: TrainingBatches) -> None:
        self.batches = batches

    def __getitem__(self, number: int) -> Batch | LidarKDError:
        try:
            return self.batches[number]
        except LidarKDError as error:
            return error
        except OSError as error:
            return LidarKDError(f"{error}. Make that file readable, and go on with --resume.")


def _leave_signals_to_the_trainer(_: int) -> None:
    # Terminals and job schedulers signal every process. A worker's death would break the step.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_the_trainer, daemon=True).start()


def _end_with_the_trainer() -> None:
    """Torch's own watch misses a killed trainer where a fork server starts the workers."""
    if trainer := multiprocessing.parent_process():
        trainer.join()
        os._exit(0)
