"""What `lidarkd check` finds out about this machine and its libraries."""

import platform
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import cast

import torch

from lidarkd_edu.runtime import Runtime, scatter_obstacle
from lidarkd_edu.sparse import soundness, spconv_engine
from lidarkd_edu.support.choices import Engine

PACKAGES = ("lidarkd-edu", "torch", "numpy", "timm")


@dataclass(frozen=True)
class Finding:
    text: str
    is_fault: bool = False


def examine(device: torch.device, engine: Engine) -> Iterator[Finding]:
    """Report versions, the device, and whether the engine's convolutions work on it."""
    versions = ", ".join(f"{name} {_version(name)}" for name in PACKAGES)
    yield Finding(f"Python {platform.python_version()} on {platform.system()}; {versions}.")
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        yield Finding(f"Device: {card.name}, {card.total_memory / 2**30:.0f} GB.")
    else:
        yield Finding(f"Device: {device}, {torch.get_num_threads()} threads.")
    if not torch.cuda.is_available() and (name := nvidia_card()):
        yield Finding(_idle_card(name), is_fault=True)
    builds = ", ".join(" ".join(build) for build in spconv_engine.installed_builds())
    yield Finding(f"spconv (optional): {builds or 'not installed'}.")
    yield Finding(f"torch-scatter (optional): {_version('torch-scatter')}.")
    if _version("torch-scatter") != "not installed" and (obstacle := scatter_obstacle()):
        yield Finding(obstacle)
    yield _convolve_in_a_child(device, engine)


def nvidia_card() -> str | None:
    """Ask the driver for a card's name. Torch cannot, if it was built without CUDA."""
    if not (program := shutil.which("nvidia-smi")):
        return None
    query = [program, "--query-gpu=name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, errors="replace")
    return answer.stdout.partition("\n")[0].strip() if answer.returncode == 0 else None


def _idle_card(name: str) -> str:
    if torch.version.cuda is None:
        return (
            f"This machine has an {name}, but torch {torch.__version__} is built for the CPU only. "
            "Install a CUDA build of torch, or use environment.yml."
        )
    return (
        f"This machine has an {name}, but torch, built for CUDA {torch.version.cuda}, cannot use "
        "it. Check CUDA_VISIBLE_DEVICES, update the driver, or install a torch for an older CUDA."
    )


def _convolve_in_a_child(device: torch.device, engine: Engine) -> Finding:
    """A compiled library that does not fit its neighbours can kill its process without a word."""
    command = [sys.executable, "-m", __name__, str(device), engine]
    child = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if child.returncode < 0:
        return Finding(
            f"A small convolution crashed with {signal.Signals(-child.returncode).name}. The usual "
            "cause is spconv before 2.3.8 beside NumPy 2, or a build for another CUDA. Install "
            "the set in environment.yml, or use --engine torch.",
            is_fault=True,
        )
    if child.returncode:
        last_line = child.stderr.strip().rpartition("\n")[2]
        return Finding(f"A small convolution failed: {last_line}", is_fault=True)
    return Finding((child.stderr + child.stdout).strip())


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _child(device_name: str, engine: Engine) -> None:
    device = torch.device(device_name)
    training = engine != "spconv" or device.type == "cuda"  # On a CPU, spconv only predicts.
    backend = Runtime(device, engine).backend(training)
    if fault := soundness.fault(backend, device, training):
        sys.exit(fault)
    print(f"Engine: {backend}. A small convolution gives the right result.")


if __name__ == "__main__":
    _child(sys.argv[1], cast(Engine, sys.argv[2]))
