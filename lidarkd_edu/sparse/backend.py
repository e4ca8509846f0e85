"""Which libraries do the sparse work. The weights and the results are the same with each."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

import torch


@dataclass(frozen=True)
class Backend:
    """`engine` runs the convolutions, and `segments` the reductions over groups."""

    engine: Literal["torch", "spconv"] = "torch"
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
        token = _active.set(self)
        try:
            with torch.autocast(self.autocast, self.dtype) if self.autocast else nullcontext():
                yield
        finally:
            _active.reset(token)


_PLAIN_TORCH = Backend()
_active: ContextVar[Backend] = ContextVar("backend", default=_PLAIN_TORCH)


def active_backend() -> Backend:
    """Return the backend of the enclosing `with backend.active()` block, or plain torch."""
    return _active.get()
