"""Trying a backend on a small input. Some builds of spconv load well and then give wrong sums."""

from functools import cache

import torch
from torch import Tensor

from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.sparse.conv import InverseConv, StridedConv, SubmanifoldConv
from lidarkd_edu.sparse.voxels import Voxels

WIDTH, SIDE = 16, 12


@cache
def fault(backend: Backend, device: torch.device, training: bool) -> str | None:
    """Say how `backend` on `device` differs from plain torch on the CPU, or return None."""
    expected = _convolve(Backend(), torch.device("cpu"), training)
    try:
        actual = _convolve(backend, device, training)
    except Exception as error:  # A compiled library fails with errors of any kind.
        return f"{backend} fails on {device}: {type(error).__name__}: {str(error)[:200].strip()}."
    tolerance = 5e-3 if backend.dtype == torch.float32 else 5e-2
    for name, truth in expected.items():
        distance = float((actual[name] - truth).norm() / truth.norm())
        if not distance < tolerance:  # NaN fails too.
            return f"{backend} gives a wrong {name} on {device}, off by {distance:.0%}."
    return None


def _convolve(backend: Backend, device: torch.device, training: bool) -> dict[str, Tensor]:
    """Run each kind of convolution. Returns the output and, in training, the gradients."""
    with torch.random.fork_rng([]), torch.inference_mode(False), torch.set_grad_enabled(training):
        torch.default_generator.manual_seed(0)
        flat = SubmanifoldConv(WIDTH, WIDTH, (1, 3, 3)).to(device)
        cube = SubmanifoldConv(WIDTH, WIDTH).to(device)
        down, up = (kind(WIDTH, (2, 2, 1)).to(device) for kind in (StridedConv, InverseConv))
        cells, scan = torch.randint(SIDE, (1000, 3)), torch.arange(1000) // 500
        voxels, _ = Voxels.occupied_by(cells.to(device), scan.to(device), (SIDE,) * 3)
        x, direction = (torch.randn(len(voxels), WIDTH).to(device) for _ in range(2))
        x.requires_grad_(training)
        with backend.active():
            y = up(cube(*down(flat(x, voxels), voxels)), voxels).float()
        results = {"output": y}
        if training:
            weights = [conv.weight for conv in (flat, down, cube, up)]
            results["input gradient"], *rest = torch.autograd.grad(y, [x, *weights], direction)
            results["weight gradient"] = torch.cat(rest)
    return {name: value.detach().cpu() for name, value in results.items()}
