"""Clocks, memory gauges and a count of arithmetic. Memory is read from /proc, so Linux only."""

import re
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F

from lidarkd_edu.sparse import conv, dense


@dataclass(frozen=True)
class Row:
    """One line of the table."""

    work: str
    reference: str = ""
    ours: str = ""
    result: str = ""
    ceiling: str = ""


def race(*contestants: Callable[[], Any], rounds: int, warm: bool = True) -> list[float]:
    """Return each one's median seconds. They take turns, so that noise falls on all alike."""
    times: list[list[float]] = [[] for _ in contestants]
    for _ in range(rounds + warm):
        for work, record in zip(contestants, times, strict=True):
            start = perf_counter()
            work()
            record.append(perf_counter() - start)
    return [median(record[warm:]) for record in times]


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def megabytes(status: str, field: str = "VmHWM") -> float:
    """Read the peak (VmHWM) or present (VmRSS) memory from a process's status."""
    return int(re.findall(rf"{field}:\s+(\d+) kB", status)[-1]) / 1000


def _time_and_memory(setup: Callable[..., Callable[[], Any]], *args: Any) -> tuple[float, float]:
    work, status = setup(*args), Path("/proc/self/status")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes(status.read_text(), "VmRSS")
    (seconds,) = race(work, rounds=1, warm=False)
    if seconds < 5:  # Only a short run feels its first call's set-up.
        (seconds,) = race(work, rounds=3, warm=False)
    return seconds, megabytes(status.read_text()) - before


def isolated(setup: Callable[..., Callable[[], Any]], *args: Any) -> tuple[float, float]:
    """In a new process, run what `setup(*args)` returns. Gives seconds, and the peak MB added."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_time_and_memory, setup, *args).result()


def python(code: str, *args: Any) -> str:
    """Run Python code as a whole process, and return its standard error."""
    command = [sys.executable, "-c", code, *map(str, args)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stderr


def lidarkd(*args: Any) -> float:
    """Run the program as a whole process, and return its peak memory in MB."""
    code = (
        "import atexit, sys; from lidarkd_edu.cli import main;"
        "atexit.register(lambda: sys.stderr.write(open('/proc/self/status').read())); main()"
    )
    return megabytes(python(code, *args))


@cache
def ceiling(dtype: torch.dtype) -> float:
    """The FLOP/s of a large matrix product, by the faster of torch's two ways."""
    a, b = torch.randn(2, 2048, 2048).to(dtype)
    ways = [partial(way, a, b) for way in (F.linear, dense.linear)]
    return 2 * 2048**3 / min(min(race(*ways, rounds=1)) for _ in range(4))


def count_flop(work: Callable[[], Any]) -> float:
    """Count the arithmetic that `work` needs: linear layers, attention and existing neighbours."""
    counts = []
    convolve, attend = conv.convolve, F.scaled_dot_product_attention

    def counted_convolve(x: Any, weight: Any, table: Any) -> Any:
        counts.append(int((table.rows < table.n_in).sum()) * weight[0].numel())
        return convolve(x, weight, table)

    def counted_attend(Q: Any, K: Any, *rest: Any) -> Any:
        counts.append(2 * Q.numel() * K.shape[2])
        return attend(Q, K, *rest)

    def count_linear(module: Any, _: Any, out: Any) -> None:
        if isinstance(module, torch.nn.Linear):
            counts.append(out.numel() * module.in_features)

    with (
        patch.object(conv, "convolve", counted_convolve),
        patch.object(F, "scaled_dot_product_attention", counted_attend),
        torch.nn.modules.module.register_module_forward_hook(count_linear),
    ):
        work()
    return 2.0 * sum(counts)


def share_of_ceiling(flop: float, seconds: float, dtype: torch.dtype = torch.float32) -> str:
    return f"{flop / seconds / ceiling(dtype):.0%} ({flop / 1e9:.3g} GFLOP)"
