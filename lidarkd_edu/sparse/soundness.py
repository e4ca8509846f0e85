"""Trying a backend on a small input. Some builds of spconv load well and then give wrong sums."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor

from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.sparse.conv import InverseConv, StridedConv, SubmanifoldConv
from lidarkd_edu.sparse.voxels import Voxels

WIDTHS = (4, 16, 32, 48, 64, 96, 128, 256, 512)
"""Those of the presets. An engine picks other kernels for other widths."""
SIDE, CELLS = 6, 200


@cache
def fault(backend: Backend, device: torch.device, training: bool) -> str | None:
    """Say how `backend` on `device` differs from plain torch there, or return None."""
    tolerance = 5e-3 if backend.dtype == torch.float32 else 5e-2
    # Plain torch takes no new path past 128 channels, and wider trials would take a CPU seconds.
    for widths in pairwise(w for w in WIDTHS if w <= 128 or backend.engine != "torch"):
        with torch.inference_mode(False), torch.set_grad_enabled(training):
            convolve = _trial(*widths, device, training)
            expected = convolve(Backend())
            try:
                actual = convolve(backend)
            except Exception as error:  # A compiled library fails with errors of any kind.
                cause = f"{type(error).__name__}: {str(error)[:200].strip()}"
                return f"{backend} fails on {device}: {cause}."
        for name, truth in expected.items():
            distance = float((actual[name] - truth).norm() / truth.norm())
            if not distance < tolerance:  # NaN fails too.
                return f"{backend} gives a wrong {name} on {device}, off by {distance:.0%}."
    return None


def _trial(
    in_width: int, width: int, device: torch.device, training: bool
) -> Callable[[Backend], dict[str, Tensor]]:
    """Return a function that runs each kind of convolution, for its output and its gradients."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        flat = SubmanifoldConv(in_width, width, (1, 3, 3)).to(device)
        cube = SubmanifoldConv(width, width).to(device)
        down, up = (kind(width, (2, 2, 1)).to(device) for kind in (StridedConv, InverseConv))
        cells, scan = torch.randint(SIDE, (CELLS, 3)), torch.arange(CELLS) % 2
        voxels, _ = Voxels.occupied_by(cells.to(device), scan.to(device), (SIDE,) * 3)
        x, direction = (torch.randn(len(voxels), n).to(device) for n in (in_width, width))
        x.requires_grad_(training)

    def convolve(backend: Backend) -> dict[str, Tensor]:
        with backend.active():
            y = up(cube(*down(flat(x, voxels), voxels)), voxels).float()
        results = {"output": y.detach()}
        if training:
            weights = [conv.weight for conv in (flat, down, cube, up)]
            results["input gradient"], *rest = torch.autograd.grad(y, [x, *weights], direction)
            results["weight gradient"] = torch.cat([gradient.flatten() for gradient in rest])
        return results

    return convolve
