"""Which libraries do the sparse work. The weights and the results are the same with each."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""All but cuDNN's, which builds a plan for each new shape. No two scans have the same."""


@dataclass(frozen=True)
class Backend:
    """`engine` runs the convolutions, and `segments` the reductions over groups."""

    engine: Literal["torch", "triton", "spconv"] = "torch"
    segments: Literal["torch", "torch-scatter"] = "torch"
    dtype: torch.dtype = torch.float32
    """What the convolutions multiply in. Weights and losses always stay in float32."""
    autocast: str | None = None
    """A device type on which the other layers use `dtype` too: mixed precision."""

    def __str__(self) -> str:
        precision = str(self.dtype).removeprefix("torch.")
        return f"{self.engine} in {'mixed ' * bool(self.autocast)}{precision}"

    @contextmanager
    def active(self) -> Iterator[None]:
        """Use this backend for the forward passes inside the `with` block."""
        with ExitStack() as stack:
            stack.callback(_active.reset, _active.set(self))
            if self.autocast:
                stack.enter_context(torch.autocast(self.autocast, self.dtype))
                stack.enter_context(sdpa_kernel(ATTENTION))
            yield


_PLAIN_TORCH = Backend()
_active: ContextVar[Backend] = ContextVar("backend", default=_PLAIN_TORCH)


def active_backend() -> Backend:
    """Return the backend of the enclosing `with backend.active()` block, or plain torch."""
    return _active.get()
