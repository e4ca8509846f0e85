"""Choosing where and with what a network runs. A choice that cannot work is refused here."""

from importlib import import_module

import torch

from lidarkd_edu.choices import Engine, Precision, Segments
from lidarkd_edu.errors import LidarKDError
from lidarkd_edu.sparse import spconv_engine
from lidarkd_edu.sparse.backend import Backend


def choose_device(name: str | torch.device | None) -> torch.device:
    """Return the named device. The default is CUDA if there is one, and else the CPU."""
    if name is None:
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
    """Settle "auto", which means spconv on a GPU where it works, and otherwise plain torch."""
    if engine not in ("auto", "torch", "spconv") or segments not in ("torch", "torch-scatter"):
        raise LidarKDError(
            f"There is no engine '{engine}' with segments '{segments}'. Engines are auto, torch "
            "and spconv. Segments are torch and torch-scatter."
        )
    if segments == "torch-scatter" and (obstacle := _scatter_obstacle()):
        raise LidarKDError(f"{obstacle} Or use --segments torch, which gives the same results.")
    # A narrow student is quick in any case, so it keeps labels that are alike on all CPUs.
    bfloat16 = _use_bfloat16(precision, device, worthwhile=training or wide)
    if engine == "torch" or (engine == "auto" and device.type != "cuda"):
        return Backend("torch", segments, bfloat16)
    obstacle = spconv_engine.obstacle(device, training)
    if obstacle and engine == "spconv":
        raise LidarKDError(f"{obstacle} Or use --engine torch, which gives the same results.")
    return Backend("torch" if obstacle else "spconv", segments, bfloat16)


def installed_backends() -> list[Backend]:
    """Plain torch, and each optional library that can run a forward pass on this CPU."""
    backends = [Backend()]
    if not spconv_engine.obstacle(torch.device("cpu"), training=False):
        backends.append(Backend(engine="spconv"))
    if not _scatter_obstacle():
        backends.append(Backend(segments="torch-scatter"))
    return backends


def _scatter_obstacle() -> str | None:
    try:
        import_module("torch_scatter")
    except (ImportError, OSError) as error:  # OSError: it was built for another torch.
        return f"torch-scatter does not load: {error}. Install the build that matches your torch."
    return None


def _use_bfloat16(precision: Precision, device: torch.device, worthwhile: bool) -> bool:
    """Settle "auto", which means bfloat16 if it is `worthwhile` and the CPU has it built in."""
    if precision not in ("auto", "float32", "bfloat16"):
        raise LidarKDError(f"There is no precision '{precision}'. Use auto, float32 or bfloat16.")
    if precision != "auto":
        return precision == "bfloat16"
    return worthwhile and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
