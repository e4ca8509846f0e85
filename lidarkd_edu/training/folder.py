"""A run's folder. One process writes to it, and only after it has claimed it."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from lidarkd_edu.config import Config, load_config
from lidarkd_edu.data.tree import Frame
from lidarkd_edu.student import FILE_NAME
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import Outputs, discard_drafts, write_whole
from lidarkd_edu.training.checkpoint import FIX, Checkpoint
from lidarkd_edu.training.event_file import EventFile
from lidarkd_edu.training.identity import differences, fingerprint
from lidarkd_edu.training.trainer import Trainer


class RunFolder:
    """The files of a run, and the rules that keep them from being lost."""

    def __init__(self, path: Path | str) -> None:
        self.path = path = Path(path).expanduser()
        self.config, self.metrics = path / "config.yaml", path / "metrics.jsonl"
        self.student, self.scores = path / FILE_NAME, path / "scores.json"
        self.checkpoint = Checkpoint(path / "checkpoint.safetensors")

    def read_config(self) -> Config:
        return load_config("paper", self.config)  # The file holds every setting.

    def read_log(self) -> list[dict[str, Any]]:
        """Return the record of each step so far. A line that is being written is left out."""
        text = self.metrics.read_text(encoding="utf-8") if self.metrics.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def read_scores(self) -> dict[str, Any]:
        return json.loads(self.scores.read_bytes())

    def claim(self, held: ExitStack, identity: dict[str, Any], resume: bool) -> None:
        """Become the only writer until `held` closes, if this run may be written here."""
        self.identity = identity
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            # The system frees this lock when its process dies, so it is never left stale.
            held.enter_context(FileLock(self.path / ".lock", timeout=0))
        except Timeout:
            raise LidarKDError(
                f"Another process is training in {self.path}. Let it finish, stop it, "
                "or choose another --out."
            ) from None
        if resume:
            self.require_same(identity)
        elif self._holds_a_run():
            raise LidarKDError(
                f"{self.path} already holds a run. Add --resume to go on with it, "
                "or choose another --out."
            )
        else:
            self._require_no_strangers()
        discard_drafts(self.path)

    def require_same(self, identity: dict[str, Any]) -> None:
        """Refuse a run that is not the one that was started here."""
        if self.checkpoint.exists():
            before = self.checkpoint.identity()
        elif self.student.exists():
            raise LidarKDError(f"{self.path} holds a student but no checkpoint. {FIX}")
        else:
            self._require_no_strangers()
            if not self.config.exists():
                return
            before = {"config": self.read_config().model_dump(mode="json")}
        if changed := differences(before, identity):
            raise LidarKDError(
                f"The run in {self.path} cannot go on, because {'; '.join(changed)}. "
                "Give the DATA and settings that it started with. Or choose another --out, "
                "and perhaps start from this run's student with --init."
            )

    def restore(self, trainer: Trainer) -> None:
        """Load the checkpoint, if there is one. Every process must find the same."""
        found = self.checkpoint.exists()
        trainer.group.on_all(lambda: self.checkpoint.restore(trainer) if found else None)
        if len(set(trainer.group.gather(trainer.steps))) > 1:
            raise LidarKDError(
                f"{self.path} differs between the machines. Put the run on a shared disk, "
                "or copy the first machine's folder to the others."
            )

    def begin(self, config: Config, own_parts: list[str], steps: int) -> None:
        """Record the settings, and open the logs after `steps` steps. Later ones will recur."""
        settings = config.model_dump(mode="json")
        text = yaml.safe_dump(settings, sort_keys=False, default_flow_style=None)
        if own_parts:
            text = f"# Trained with the caller's own: {', '.join(own_parts)}\n{text}"
        with self._writing():
            with self.metrics.open("a+b") as log:
                log.seek(0)
                log.truncate(sum(len(line) for line in islice(log, steps) if line.endswith(b"\n")))
            if not (steps and self._records(config)):  # The user may have added remarks.
                write_whole(self.config, text.encode(), durable=True)
            self.events = EventFile(self.path / "tensorboard", first_step=steps + 1)

    def log(self, record: dict[str, Any]) -> None:
        """Add one step to metrics.jsonl and to TensorBoard."""
        with self._writing():
            with self.metrics.open("a", encoding="utf-8") as log:
                print(json.dumps(record), file=log)
            self.events.add(record)

    def save(self, trainer: Trainer) -> None:
        """Write the checkpoint, and then the student as it is now."""
        with self._writing():
            self.checkpoint.write(trainer, self.identity)
            trainer.average.save(self.student)

    def write_scores(self, scores: dict[str, Any], frames: list[Frame]) -> None:
        """Write scores.json, and its two plots unless files of the user's have their names."""
        from lidarkd_edu.plots import scores as plots  # Only now is matplotlib needed.

        text, outputs = (
            json.dumps(scores | {"scored_on": fingerprint(frames)}, indent=1),
            Outputs(self.path),
        )
        figures = {
            "confusion.png": plots.confusion_figure,
            "iou_by_distance.png": plots.distance_figure,
        }
        with self._writing():
            write_whole(self.scores, text.encode())
            for name, draw in figures.items():
                with suppress(LidarKDError), outputs.writing(self.path / name) as draft:
                    draft.write_bytes(plots.as_png(draw(scores)))

    def was_scored_on(self, frames: list[Frame], headings: int) -> bool:
        """Whether the student and its heads have their scores on just these frames."""
        scores = self.read_scores() if self.scores.exists() else {}
        turned = len(scores.get("headings", ())) == headings
        return turned and scores["scored_on"] == fingerprint(frames)

    def _holds_a_run(self) -> bool:
        """A run that never took a step left nothing. A config with no log is the user's own."""
        started = self.metrics.stat().st_size > 0 if self.metrics.exists() else self.config.exists()
        return started or self.student.exists() or self.checkpoint.exists()

    def _require_no_strangers(self) -> None:
        """Before its first checkpoint, a run has a config only beside a log, and no scores."""
        logged = self.metrics.exists() and self.metrics.stat().st_size > 0
        strangers = {
            self.config: self.config.exists() and not self.metrics.exists(),
            self.metrics: logged and not self.config.exists(),
            self.scores: self.scores.exists(),
        }
        if file := next(filter(strangers.get, strangers), None):
            raise LidarKDError(f"{file} would be replaced. Choose another --out.")

    def _records(self, config: Config) -> bool:
        try:
            return self.read_config() == config
        except LidarKDError:
            return False

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LidarKDError(
                f"{self.path} cannot be written: {error.strerror}. Any earlier checkpoint is "
                "unharmed. Free some space, or move the folder, and go on with --resume."
            ) from None
