"""A training run in a process of its own, which outlives the browser and the notebook's kernel."""

import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil
from IPython.display import DisplayHandle

from lidarkd_edu.config import LossConfig
from lidarkd_edu.course.command import plain_environment
from lidarkd_edu.course.work import work_folder
from lidarkd_edu.plots.display import display_figure, new_figure
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.training.folder import RunFolder

STARTED, ACCEPTED, FAILED = "\n--- started ---\n", "Teachers: ", r"(?m)^(Error: |Traceback )"


class BackgroundRun:
    """`lidarkd train DATA --out OUT --resume`, with `options`, on one device or `n_gpus`."""

    def __init__(
        self, data: Path, out: Path | str, options: Sequence[str], n_gpus: int = 1
    ) -> None:
        self.folder = RunFolder((work_folder() / Path(out).expanduser()).resolve())
        self.log, self.pid = self.folder.path / "train.log", self.folder.path / ".pid"
        torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={n_gpus}"]
        train = ["-m", "lidarkd_edu", "train", str(data), "--out", str(self.folder.path)]
        self.command = [sys.executable, *torchrun * (n_gpus > 1), *train, "--resume", *options]

    def start(self) -> None:
        """Start the run, or go on with it, unless it is running. If it is refused, say why."""
        if self._process():
            return
        self.folder.path.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab", buffering=0) as log:
            log.write(STARTED.encode())
            # Jupyter kills a kernel's children with it, so a go-between starts the run and exits.
            starter = [sys.executable, "-c", _DETACH, str(self.pid), *self.command]
            subprocess.run(
                starter,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=plain_environment(),
                check=True,
            )
        # The folder may hold an earlier run's log and scores, so only this one's own words count.
        while self._process() and ACCEPTED not in self._notes():
            time.sleep(0.1)
        if ACCEPTED not in self._notes():
            raise self._failure("did not start")

    def stop(self) -> None:
        """Ask the run to save and end. On Windows it ends at once, at its last checkpoint."""
        if process := self._process():
            process.terminate()
        while self._process():
            time.sleep(0.1)

    def follow(self, until_step: float = np.inf) -> None:
        """Draw the losses as they come. Interrupting this does not disturb the run."""
        shown, drawn_at = None, 0.0
        while True:
            running, log = self._process(), self.folder.read_log()
            over = not running or len(log) >= until_step
            if log and (over or time.monotonic() - drawn_at > 2):
                shown, drawn_at = (
                    _draw(log, self.folder.read_config().loss, shown),
                    time.monotonic(),
                )
            if over:
                break
            time.sleep(0.2 + len(log) / 5000)  # A long log takes a while to read.
        ended_early = not self.folder.scores.exists() and len(log) < until_step
        if not running and (ended_early or re.search(FAILED, self._notes())):
            raise self._failure("has stopped")

    def _notes(self) -> str:
        """What the run has said since it was last started."""
        return self.log.read_text(encoding="utf-8", errors="replace").rpartition(STARTED.strip())[2]

    def _failure(self, what: str) -> LidarKDError:
        notes = self._notes().strip()
        # torchrun's own report follows the cause, and would push it out of sight.
        causes = re.findall(r"^Error: (.*)", notes, re.M)[:1] or notes.splitlines()[-5:]
        return LidarKDError("\n".join([f"The run {what}. {self.log} says:", *causes]))

    def _process(self) -> psutil.Process | None:
        try:
            process = psutil.Process(int(self.pid.read_text()))
            return process if str(self.folder.path) in process.cmdline() else None
        except (OSError, ValueError, psutil.Error):
            return None


_DETACH = """import pathlib, subprocess, sys
flags = getattr(subprocess, "DETACHED_PROCESS", 0)
_, pid_file, *command = sys.argv
run = subprocess.Popen(command, stdout=1, stderr=2, start_new_session=True, creationflags=flags)
pathlib.Path(pid_file).write_text(str(run.pid))"""


def _draw(log: list[dict], loss: LossConfig, shown: DisplayHandle | None) -> DisplayHandle | None:
    figure, caption = new_figure(), "The supervised loss of each head"
    axes = figure.add_subplot(xlabel="step", ylabel="loss")
    weights = (loss.lambda_v, loss.lambda_r, loss.lambda_s, loss.lambda_fused)
    for head, weight in zip(("student", "image", "sequence", "fused"), weights, strict=True):
        seen = np.array([(r["step"], r[f"sup_{head}"]) for r in log if f"sup_{head}" in r])
        if len(seen) and weight:
            means = [
                part.mean(0) / (1, weight) for part in np.array_split(seen, min(len(seen), 200))
            ]
            axes.plot(*np.transpose(means), label=head)
            axes.legend(fontsize=9)
    axes.set_title(caption, loc="left", fontsize=10)
    return display_figure(figure, caption, replace=shown)
