"""Choosing where and with what a network runs. A choice that cannot work is refused here."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from logging import getLogger
from typing import Literal, NamedTuple, get_args

import torch

from lidarkd_edu.sparse import soundness, spconv_engine
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.support.choices import Engine, Precision, Segments
from lidarkd_edu.support.errors import LidarKDError


def choose_device(name: str | torch.device | None) -> torch.device:
    """Return the named device. The default is CUDA if there is one, and else the CPU."""
    # Trying out plain "cuda" would make each of torchrun's processes take memory on the first card.
    if name is None or (name == "cuda" and torch.cuda.is_available()):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0].split(". ")[0][:200]
        raise LidarKDError(f"Device '{name}' cannot be used: {cause}. Try --device cpu.") from None
    return device


class Runtime(NamedTuple):
    """Where and with what to compute. These are the four keywords of `Segmenter` and `train`."""

    device: torch.device
    engine: Engine = "auto"
    segments: Segments = "torch"
    precision: Precision = "auto"

    def backend(self, training: bool, wide: bool = False) -> Backend:
        """Settle "auto". On a GPU, the engine is the first of triton and spconv to prove sound."""
        self._check()
        _keep_freed_memory()
        # A narrow student is quick in any case, so it keeps labels that are alike on all devices.
        heavy = training or wide
        if self.engine in ("triton", "spconv"):
            if fault := self._fault(backend := self._on(self.engine, heavy), training):
                raise LidarKDError(f"{fault} Or use --engine torch, which gives the same results.")
            return backend
        if self.engine == "auto" and self.device.type == "cuda":
            for backend in self._candidates(heavy):
                if not (fault := self._fault(backend, training)):
                    return backend
                getLogger(__name__).warning("Passing over %s, because %s", backend.engine, fault)
        return self._on("torch", heavy)

    def _candidates(self, heavy: bool) -> Iterator[Backend]:
        # Triton compiles for seconds at first, which light work in float32 would not earn back.
        if self._on("triton", heavy).autocast and not triton_obstacle(self.device):
            yield self._on("triton", heavy)
        if spconv_engine.installed_builds():
            yield self._on("spconv", heavy)

    def _on(self, engine: Literal["torch", "triton", "spconv"], heavy: bool) -> Backend:
        best = _safe_fast_precision(self.device, engine) if heavy else "float32"
        dtype = getattr(torch, best if self.precision == "auto" else self.precision)
        # In a CPU's bfloat16, only the convolutions gain more than the casts cost.
        mixed = dtype == torch.float16 or (dtype == torch.bfloat16 and self.device.type == "cuda")
        return Backend(engine, self.segments, dtype, self.device.type if mixed else None)

    def _fault(self, backend: Backend, training: bool) -> str | None:
        if backend.engine == "triton":
            obstacle = triton_obstacle(self.device)
        else:
            obstacle = spconv_engine.obstacle(self.device, training)
        return obstacle or soundness.fault(backend, self.device, training)

    def _check(self) -> None:
        for name, kind in [("engine", Engine), ("segments", Segments), ("precision", Precision)]:
            if (value := getattr(self, name)) not in get_args(kind):
                choices = ", ".join(get_args(kind))
                raise LidarKDError(f"There is no {name} '{value}'. Use one of {choices}.")
        if self.segments == "torch-scatter" and (obstacle := scatter_obstacle()):
            raise LidarKDError(f"{obstacle} Or use --segments torch, which gives the same results.")


def triton_obstacle(device: torch.device) -> str | None:
    """Say why the triton engine cannot be used, or return None if it can."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return "The triton engine needs an NVIDIA card from Ampere (RTX 30) on."
    if not find_spec("triton"):
        return "Triton is not installed. It comes with torch's CUDA builds for Linux."
    return None


def installed_backends() -> list[Backend]:
    """Plain torch, and each optional library that can run a forward pass on this CPU."""
    backends = [Backend()]
    if not spconv_engine.obstacle(torch.device("cpu"), training=False):
        backends.append(Backend(engine="spconv"))
    if not scatter_obstacle():
        backends.append(Backend(segments="torch-scatter"))
    return backends


def scatter_obstacle() -> str | None:
    """Say why torch-scatter cannot be used, or return None if it can."""
    try:
        import_module("torch_scatter")
    except (ImportError, OSError) as error:  # OSError: it was built for another torch.
        return f"torch-scatter does not load: {error}. Install the build that matches your torch."
    return None


def _keep_freed_memory() -> None:
    """Spare a CPU a fifth of its time, which would go on fetching the same memory again and again.

    Linux's allocator hands freed memory back to the system, until it has seen a large block freed:
    from then on it keeps twice as much as that (see M_MMAP_THRESHOLD in `man mallopt`).
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")  # Blocks over 32 MB do not count.


def _safe_fast_precision(device: torch.device, engine: str) -> Precision:
    """bfloat16 where it is built in. Never float16: activations come near its limit of 65,504."""
    if device.type == "cuda":
        has_bfloat16 = engine != "spconv" and torch.cuda.get_device_capability(device) >= (8, 0)
        return "bfloat16" if has_bfloat16 else "float32"
    if hasattr(torch.cpu, "get_capabilities"):
        built_in = torch.cpu.get_capabilities().get("avx512_bf16", False)
    else:  # Older releases of torch have only this, and will keep it.
        built_in = torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if built_in and device.type == "cpu" else "float32"
