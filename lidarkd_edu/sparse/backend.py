"""Which libraries do the sparse work. The weights and the results are the same with each."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Backend:
    """`engine` runs the convolutions, and `segments` the reductions over groups."""

    engine: Literal["torch", "spconv"] = "torch"
    segments: Literal["torch", "torch-scatter"] = "torch"
    bfloat16: bool = False
    """Whether our convolutions multiply in bfloat16. All other layers stay in float32."""

    @contextmanager
    def active(self) -> Iterator[None]:
        """Use this backend for all that runs inside the `with` block."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


_PLAIN_TORCH = Backend()
_active: ContextVar[Backend] = ContextVar("backend", default=_PLAIN_TORCH)


def active_backend() -> Backend:
    """Return the backend of the enclosing `with backend.active()` block, or plain torch."""
    return _active.get()
