"""The processes that torchrun starts. Without torchrun, a group of one."""

import atexit
import os
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from lidarkd_edu.support.errors import LidarKDError

T = TypeVar("T")
TIMEOUT = timedelta(minutes=30)
"""A process that waits this long for another ends the run, which can then be resumed."""


class ProcessGroup:
    """Every process must call these methods in the same order, or the others would wait for it."""

    def __init__(self, device: torch.device, rank: int = 0, size: int = 1) -> None:
        self.device, self.rank, self.size = device, rank, size
        self.is_main = rank == 0

    @classmethod
    def join(cls, device: torch.device) -> "ProcessGroup":
        """Meet the other processes, if there are any. On CUDA, each then takes its own card."""
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return cls(device)
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
            torch.cuda.set_device(device)
        if not dist.is_initialized():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=TIMEOUT)
            atexit.register(dist.destroy_process_group)
            # This runs first. Torch 2.5 deadlocks if a thread of the group still waits for Python's
            # lock, to free the last message, when the group is destroyed.
            atexit.register(time.sleep, 0.5)
        return cls(device, dist.get_rank(), dist.get_world_size())

    def gather(self, value: T) -> list[T]:
        """Return every process's `value`, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each of these float tensors by its mean over the processes."""
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        means = flat.div_(self.size).split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view_as(tensor))

    def on_all(self, work: Callable[[], T]) -> T:
        """Do `work` in each process. If one meets bad input, all stop with its message."""
        try:
            result = work()
        except (LidarKDError, OSError) as error:
            self.gather(str(error))
            raise
        for message in filter(None, self.gather("")):
            raise LidarKDError(message)
        return result

    def on_main(self, work: Callable[[], Any]) -> None:
        """Do `work` in the first process alone, while the others wait for it."""
        self.on_all(work if self.is_main else lambda: None)
