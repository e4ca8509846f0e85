"""The training loop: step after step, with the run folder kept up to date."""

import random
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import replace
from functools import partial
from math import inf
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.tree import Frame
from lidarkd_edu.support.errors import is_out_of_memory
from lidarkd_edu.support.terminal import counted, duration, progress_bar, say
from lidarkd_edu.training.folder import RunFolder
from lidarkd_edu.training.heads import score_heads
from lidarkd_edu.training.identity import history
from lidarkd_edu.training.loader import Loader
from lidarkd_edu.training.stopping import SkipLimit, deferred_signals, exit_on_signal
from lidarkd_edu.training.trainer import Trainer, class_weights

if TYPE_CHECKING:
    from lidarkd_edu.training.tutoring import Tutor

ADVICE_AT = 0.4
"""So far into a run with a tutor, the student knows enough to help with the answers."""
HEAD_SECONDS = 120
"""The heads are scored 50 times in a run, but no more often than this."""
FORECAST_STEPS = (5, 25)
"""The pace between these steps, past the first ones' warming up, predicts the run's length."""


class Loop:
    """Trains to the end, or until told to stop. Only the first process is given the `folder`."""

    def __init__(
        self,
        trainer: Trainer,
        batches: TrainingBatches,
        held_out: list[Frame],
        folder: RunFolder | None,
        quiet: bool,
        tutor: "Tutor | None" = None,
    ) -> None:
        self.trainer, self.config, self.group = trainer, trainer.config, trainer.group
        self.batches, self.held_out, self.folder, self.quiet = batches, held_out, folder, quiet
        self.tutor = tutor
        self.saved_at = self.scored_at = self.warm_at = trainer.seconds
        self.first_step = trainer.steps
        self.final_heads: dict[str, float] | None = None
        """The heads' mIoU after the last step, if this loop took that step."""
        self.total_steps = self.config.total_steps(len(batches.frames), self.group.size)

    @property
    def progress(self) -> float:
        """The share of the run that is done."""
        if self.config.time_limit:
            lead = self.trainer.lead
            return (self.trainer.seconds - lead) / (self.config.time_limit - lead)
        return self.trainer.steps / self.total_steps if self.total_steps else 1.0

    def run(self) -> None:
        trainer, skip_limit = self.trainer, SkipLimit(self.config.max_skips)
        if self.tutor and self.progress < 1:
            seconds = self._take_answers(self.tutor) + self.tutor.seconds
            if not trainer.steps:  # A teacher's time is paid from the run's, but never most of it.
                seconds = min(self.group.gather(seconds)[0], (self.config.time_limit or inf) / 2)
                trainer.lead = trainer.seconds = seconds
        with (
            deferred_signals() as signals,
            ExitStack() as loading,
            progress_bar("Training", self.quiet, self.progress) as show,
        ):
            try:
                loader = loading.enter_context(self._loader())
                while self.progress < 1 and not any(self.group.numbers(len(signals))):
                    if self.tutor and not trainer.advised and self.progress >= ADVICE_AT:
                        loading.close()  # Its workers have copies of the old answers.
                        trainer.adviser, trainer.advised = deepcopy(trainer.average), True
                        trainer.seconds += self.group.gather(self._take_answers(self.tutor))[0]
                        loader = loading.enter_context(self._loader())
                    record = self._step(loader)
                    self.group.on_main(partial(self._keep, record))
                    skip_limit.note(trainer.steps, record.get("skipped"), last=self.progress >= 1)
                    outcome = record.get("skipped") or f"loss {record['loss']:.2f}"
                    show(self.progress, f"step {trainer.steps}, {outcome}")
                    self._forecast()
            finally:
                self._finish()  # Also after an error, so that what was learnt is not lost.
            for received in filter(None, self.group.gather(signals)):
                exit_on_signal(received[0])

    def _loader(self) -> "closing[Loader]":
        return closing(Loader(self.batches, self.group, self.trainer.steps))

    def _take_answers(self, tutor: "Tutor") -> float:
        """Train on the tutor's answers from now on. Returns the seconds that they took."""
        trainer, started = self.trainer, perf_counter()
        taught = tutor.samples(trainer.adviser, trainer.backend)
        self.batches.teach(taught, tutor.scans.census.is_whole)
        weights = class_weights(trainer.model.config.loss, self.batches.frequency)
        trainer.loss = replace(trainer.loss, class_weights=weights.to(self.group.device))
        return perf_counter() - started

    def _step(self, loader: Loader) -> dict[str, Any]:
        """Take one step, and return its line of the log."""
        trainer, started = self.trainer, perf_counter()
        batches = self.group.on_all(loader.next_step)
        _seed(self.config.seed, trainer.steps, self.group.rank)
        report = trainer.step(batches, self.progress)
        # The first process keeps the clock, so that all agree on the schedule and on the end.
        trainer.seconds += self.group.numbers(perf_counter() - started)[0]
        seconds = round(trainer.seconds, 3)
        return {"step": trainer.steps, "seconds": seconds, "world_size": self.group.size, **report}

    def _keep(self, record: dict[str, Any]) -> None:
        """Log a step. When it is time, also score the heads and write a checkpoint."""
        if not self.folder:
            return
        trainer, now = self.trainer, self.trainer.seconds
        due = now - self.scored_at >= max(HEAD_SECONDS, now / self.progress / 50)
        try:
            if self.held_out and (due or self.progress >= 1):
                self.scored_at = now
                heads = score_heads(trainer.model, self.held_out, trainer.backend)
                self.final_heads = heads if self.progress >= 1 else None
                record = record | {f"miou_{name}": miou for name, miou in heads.items()}
        except Exception as error:
            if not is_out_of_memory(error):  # A point on a curve is not worth the run.
                raise
        finally:
            trainer.model.train()
            self.folder.log(record)
        if now - self.saved_at >= 60 * self.config.save_minutes and self.progress < 1:
            self.saved_at = now
            self._save()

    def _forecast(self) -> None:
        taken, (first, last) = self.trainer.steps - self.first_step, FORECAST_STEPS
        if taken == first:
            self.warm_at = self.trainer.seconds
        if taken == last:
            pace = (self.trainer.seconds - self.warm_at) / (last - first)
            rate = self.config.scans_per_step(self.group.size) / pace
            left = (self.total_steps - self.trainer.steps) * pace
            if self.config.time_limit:
                left = max(self.config.time_limit - self.trainer.seconds, 0)
            say(f"At {rate:.1f} scans a second, expect {duration(left)} more.", self.quiet)

    def _save(self) -> None:
        inherited = self.trainer.model.student.history.get("sequences", [])
        self.trainer.average.history = history(self.batches, self.trainer.steps, inherited)
        if self.folder:
            self.folder.save(self.trainer)

    def _finish(self) -> None:
        trainer = self.trainer
        for cause, n in trainer.skipped.items():
            say(f"Skipped {counted(n, 'step')}: {cause}.", self.quiet or not n)
        learnt = trainer.steps > sum(trainer.skipped.values()) or not self.total_steps
        if learnt and not trainer.updating:
            self._save()
            if self.folder:
                rest = " Go on with --resume." if self.progress < 1 else ""
                steps = counted(trainer.steps, "step")
                say(f"Saved the run in {self.folder.path} after {steps}.{rest}", self.quiet)


def _seed(*numbers: int) -> None:
    """Seed each step afresh, so that a resumed run draws what an unbroken one would."""
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    for set_seed in (torch.manual_seed, np.random.seed, random.seed):
        set_seed(seed)
