"""Choosing where and with what a network runs. A choice that cannot work is refused here."""

from importlib import import_module
from importlib.util import find_spec
from logging import getLogger
from typing import Literal, get_args

import torch

from lidarkd_edu.choices import Engine, Precision, Segments
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.sparse import soundness, spconv_engine
from lidarkd_edu.sparse.backend import Backend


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


def choose_backend(
    engine: Engine,
    segments: Segments,
    device: torch.device,
    training: bool,
    precision: Precision = "auto",
    wide: bool = False,
) -> Backend:
    """Settle "auto". On a GPU that is the first of triton and spconv to prove sound, else torch."""
    if engine not in get_args(Engine) or segments not in get_args(Segments):
        raise LidarKDError(
            f"There is no engine '{engine}' with segments '{segments}'. Engines are auto, torch, "
            "triton and spconv. Segments are torch and torch-scatter."
        )
    if segments == "torch-scatter" and (obstacle := scatter_obstacle()):
        raise LidarKDError(f"{obstacle} Or use --segments torch, which gives the same results.")
    if precision not in get_args(Precision):
        raise LidarKDError(
            f"There is no precision '{precision}'. Use one of {get_args(Precision)}."
        )

    # A narrow student is quick in any case, so it keeps labels that are alike on all devices.
    heavy = training or wide

    def backend(name: Literal["torch", "triton", "spconv"]) -> Backend:
        best = _safe_fast_precision(device, name) if heavy else "float32"
        dtype = getattr(torch, best if precision == "auto" else precision)
        # In a CPU's bfloat16, only the convolutions gain more than the casts cost.
        mixed = dtype == torch.float16 or (dtype == torch.bfloat16 and device.type == "cuda")
        return Backend(name, segments, dtype, device.type if mixed else None)

    def fault(name: Literal["triton", "spconv"]) -> str | None:
        obstacle = triton_obstacle if name == "triton" else spconv_engine.obstacle
        return obstacle(device, training) or soundness.fault(backend(name), device, training)

    if engine in ("triton", "spconv"):
        if cause := fault(engine):
            raise LidarKDError(f"{cause} Or use --engine torch, which gives the same results.")
        return backend(engine)
    if engine == "auto" and device.type == "cuda":
        # Triton compiles for seconds at first, which light work in float32 would not earn back.
        worth_it = backend("triton").autocast and not triton_obstacle(device, training)
        for name in ("triton", "spconv"):
            if worth_it if name == "triton" else spconv_engine.installed_builds():
                if not (cause := fault(name)):
                    return backend(name)
                getLogger(__name__).warning("Passing over %s, because %s", name, cause)
    return backend("torch")


def triton_obstacle(device: torch.device, training: bool) -> str | None:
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


def _safe_fast_precision(device: torch.device, engine: str) -> Precision:
    """bfloat16 where it is built in. Never float16: activations come near its limit of 65,504."""
    if device.type == "cuda":
        has_bfloat16 = engine != "spconv" and torch.cuda.get_device_capability(device) >= (8, 0)
        return "bfloat16" if has_bfloat16 else "float32"
    built_in = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if built_in else "float32"
