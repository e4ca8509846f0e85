"""The processes that torchrun starts. Without torchrun, a group of one."""

import atexit
import os
import pickle
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from lidarkd_edu.support.errors import LidarKDError

T = TypeVar("T")
TIMEOUT = timedelta(minutes=30)
"""A process that waits this long for another ends the run, which can then be resumed."""
_own: list[Any] = []
"""The group that carries our messages, once joined. Nothing else may keep it: see `_leave`."""
_sent: list[Tensor] = []
"""The messages that a thread of the group may still hold."""


def add_up(message: Tensor) -> Tensor:
    """Replace `message` by its sum over the processes, and return it."""
    # A thread that frees a message needs Python's lock. Torch 2.5 holds that lock while it ends
    # the threads, and would deadlock. So messages are kept here until the threads have let go.
    held = [old for old in _sent if old._use_count() > 1]  # type: ignore[attr-defined]
    _sent[:] = [*(old for old in held if old is not message), message]
    dist.all_reduce(message, group=_own[0])
    return message


def _leave() -> None:
    """End the threads that carried messages. One that outlives Python may abort the process.

    After a message has arrived, its thread still needs Python's lock to let go of it. Threads end
    only with the last reference to their group. Torch's default group never loses that: it becomes
    a default argument in `torch.distributed.nn`, which building an optimiser imports.
    """
    if dist.is_initialized():
        dist.destroy_process_group(_own[0])
    _own.clear()


class ProcessGroup:
    """Every process must call these methods in the same order, or the others would wait for it."""

    def __init__(self, device: torch.device, rank: int = 0, size: int = 1) -> None:
        self.device, self.rank, self.size = device, rank, size
        self.is_main = rank == 0

    @classmethod
    def join(cls, device: torch.device) -> Self:
        """Meet the other processes, if there are any. On CUDA, each then takes its own card."""
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return cls(device)
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
            torch.cuda.set_device(device)
        if not dist.is_initialized():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=TIMEOUT)
            atexit.register(dist.destroy_process_group)
        if not _own:
            _own.append(dist.new_group(timeout=TIMEOUT))
            atexit.register(_leave)
        return cls(device, dist.get_rank(), dist.get_world_size())

    def gather(self, value: T) -> list[T]:
        """Return every process's `value`, in order of rank."""
        if self.size == 1:
            return [value]
        own = torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
        rows = own.new_zeros(self.size, int(max(self.numbers(len(own)))))
        rows[self.rank, : len(own)] = own
        return [pickle.loads(row.tobytes()) for row in add_up(rows.to(self.device)).cpu().numpy()]

    def numbers(self, number: float) -> list[float]:
        """Like `gather` for one number, in a single small message."""
        own = [float(number) if rank == self.rank else 0.0 for rank in range(self.size)]
        if self.size == 1:
            return own
        return add_up(torch.tensor(own, dtype=torch.float64, device=self.device)).tolist()

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each of these float tensors by its mean over the processes."""
        flat = add_up(torch.cat([tensor.flatten() for tensor in tensors]))
        means = flat.div_(self.size).split([tensor.numel() for tensor in tensors])
        shaped = [mean.view_as(tensor) for mean, tensor in zip(means, tensors, strict=True)]
        torch._foreach_copy_(list(tensors), shaped)

    def on_all(self, work: Callable[[], T]) -> T:
        """Do `work` in each process. If one meets bad input, all stop with its message."""
        try:
            result = work()
        except (LidarKDError, OSError) as error:
            self.numbers(True)
            self.gather(str(error))
            raise
        if any(self.numbers(False)):
            raise LidarKDError(next(filter(None, self.gather("")), "Another process failed."))
        return result

    def on_main(self, work: Callable[[], Any]) -> None:
        """Do `work` in the first process alone, while the others wait for it."""
        self.on_all(work if self.is_main else lambda: None)
