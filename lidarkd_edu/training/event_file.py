"""The curves that TensorBoard shows."""

from pathlib import Path
from time import time, time_ns
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter


class EventFile:
    """Appends to one event file.

    Torch's SummaryWriter will not do. It writes from a thread, which prints a traceback when the
    disk is full, and it fails on a folder name that the locale cannot spell.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        self.path = folder / f"events.out.tfevents.{time_ns()}"
        self._append(Event(file_version="brain.Event:2"))
        # This makes TensorBoard forget the steps that a killed run logged after its checkpoint.
        self._append(Event(step=first_step, session_log={"status": SessionLog.START}))

    def add(self, record: dict[str, Any]) -> None:
        """Add the numbers of one line of metrics.jsonl."""
        numbers = {k: v for k, v in record.items() if isinstance(v, float) and k != "seconds"}
        values = [{"tag": _tag(name), "simple_value": value} for name, value in numbers.items()]
        self._append(Event(step=record["step"], summary={"value": values}))

    def _append(self, event: Any) -> None:
        event.wall_time = time()
        with self.path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


def _tag(name: str) -> str:
    """TensorBoard groups its charts by what precedes a slash."""
    if name.startswith("miou_"):
        return name.replace("_", "/", 1)
    return (
        f"loss/{name}"
        if name.startswith(("loss", "sup_", "distill_", "features_"))
        else f"optimizer/{name}"
    )
