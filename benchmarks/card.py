"""A stand-in for a GPU: CPU tensors take a card's path, and what it would do is counted.

The sizes of a network's tensors follow from the points' positions alone. So whatever depends on a
weight can be left hollow: it gets its shape and its memory, which is never touched, and no values.
A step that needs many gigabytes and teraflops is then counted in seconds on a laptop.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from weakref import WeakSet, finalize

import torch
import torch.nn.functional as F
from torch import Tensor, UntypedStorage
from torch._C._functorch import get_unwrapped, is_batchedtensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lidarkd_edu.sparse import triton_kernels
from lidarkd_edu.sparse.backend import Backend

AS_ON_A_CARD = Backend("triton", dtype=torch.bfloat16, autocast="cpu")
WAITING = {"_local_scalar_dense", "nonzero", "_unique2", "unique_consecutive", "bincount"}
"""Python must wait for these, since it needs their value or the size of their result."""
FREE = {"empty", "empty_like", "new_empty", "empty_strided", "_unsafe_view", "promote_types"}
"""These start no work on a card. Nor do views."""
MAY_COPY = {"to", "contiguous", "reshape", "flatten"}
FACTORIES = "arange empty eye full linspace ones rand randint randn randperm tensor zeros"
"""Without a `device`, these make their tensor on the host."""


class Card(TorchDispatchMode):
    """Counts operators, waits and bytes. A tensor is on the card unless it was made on the host."""

    def __init__(self) -> None:
        super().__init__()
        self.host: WeakSet[UntypedStorage] = WeakSet()
        self.held: WeakSet[UntypedStorage] = WeakSet()
        self.hollow: WeakSet[UntypedStorage] = WeakSet()
        self.bytes, self.paused = 0, False
        self.reset()

    def reset(self) -> None:
        """Start counting afresh."""
        self.operators: Counter[str] = Counter()
        self.waits: Counter[str] = Counter()
        self.peak = self.bytes

    def skip_arithmetic(self, weights: Iterable[Tensor]) -> None:
        """From now on, all that depends on these is hollow."""
        self.hollow.update(_storages(list(weights)))

    def on_host(self, x: Tensor) -> bool:
        if is_batchedtensor(x):  # Inside `vmap`, a tensor only wraps the whole stack.
            x = get_unwrapped(x)
        return x.untyped_storage() in self.host

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name in ("lift_fresh", "scalar_tensor") and not self.paused:  # From NumPy, or a number.
            self.host.update(_storages(out := func(*args, **kwargs)))
            return out
        if name in MAY_COPY and not self.paused:
            with self:  # Inference mode hands these over whole. Their parts tell view from copy.
                return func.decompose(*args, **kwargs)
        if self.paused or func.is_view or func.namespace != "aten" or name == "_unsafe_view":
            return func(*args, **kwargs)
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        at_home = [x for x in tensors if self.on_host(x)]
        if at_home and len(at_home) == len(tensors):
            self.host.update(_storages(out := func(*args, **kwargs)))
            return out
        if name != "copy_" and any(x.dim() for x in at_home):  # A lone number may be anywhere.
            raise RuntimeError(f"{name} got tensors on the card and on the host.")
        if name not in FREE:
            indices = args[1] if name in ("index", "index_put", "index_put_") else ()
            by_mask = any(i is not None and i.dtype == torch.bool for i in indices)
            self._note(name, waits=name in WAITING or by_mask)
        if any(storage in self.hollow for storage in _storages(tensors)):
            return self._hold(self._without_arithmetic(func, args, kwargs), tensors)
        return self._hold(func(*args, **kwargs), tensors)

    def _without_arithmetic(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func is torch.ops.aten._local_scalar_dense.default:
            return 1
        if func.overloadpacket.__name__.endswith("_"):  # In place.
            self.hollow.update(_storages(args[0]))
            return args[0] if func._schema.returns else None
        args, kwargs = tree_map_only(Tensor, lambda x: _shaped_like(x, "meta"), (args, kwargs))
        kwargs |= {"device": torch.device("meta")} if "device" in kwargs else {}
        out = tree_map_only(Tensor, lambda x: _shaped_like(x, "cpu"), func(*args, **kwargs))
        self.hollow.update(_storages(out))
        return out

    def _note(self, name: str, waits: bool) -> None:
        self.operators[name] += 1
        self.waits[name] += waits

    def _hold(self, out: Any, inputs: Any = ()) -> Any:
        """Count the memory of `out`, and of inputs that are met for the first time."""
        for storage in _storages((out, inputs)):
            if storage not in self.held and storage not in self.host:
                self.held.add(storage)
                self.bytes += storage.nbytes()
                finalize(storage, self._free, storage.nbytes())
        self.peak = max(self.peak, self.bytes)
        return out

    def _free(self, size: int) -> None:
        self.bytes -= size

    def _unseen(self, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with patch.object(self, "paused", True):
            return work(*args, **kwargs)

    @contextmanager
    def active(self) -> Iterator["Card"]:
        """Inside the block, the library takes the path that it takes on a card."""
        swaps: list[tuple[Any, str, Callable[[Any], Any]]] = [
            (Tensor, "is_cpu", lambda _: property(self.on_host)),
            (Tensor, "to", self._upload),
            (Tensor, "new_tensor", lambda make: lambda *a, **k: self._listed(make, *a, **k)),
            *[(*place, _in_float32) for place in [(F, "layer_norm"), (Tensor, "exp")]],
            *[(Tensor, name, self._download) for name in ("cpu", "tolist", "numpy")],
            *[(torch, name, self._factory) for name in FACTORIES.split()],
            *[(triton_kernels, name, self._kernel) for name in ("product", "weight_gradient")],
        ]
        with ExitStack() as stack:
            for owner, name, wrap in swaps:
                stack.enter_context(patch.object(owner, name, wrap(getattr(owner, name))))
            yield stack.enter_context(self)

    def _factory(self, make: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def made(*args: Any, **kwargs: Any) -> Tensor:
            if self.paused or kwargs.get("device") == "meta":
                return make(*args, **kwargs)
            if kwargs.get("device") in (None, "cpu"):  # The card is a `torch.device`.
                self.host.update(_storages(out := self._unseen(make, *args, **kwargs)))
                return out
            listed = make.__name__ == "tensor"
            return self._listed(make, *args, **kwargs) if listed else make(*args, **kwargs)

        return made

    def _listed(self, make: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        """Numbers from a list are copied to the card, and such a copy waits for it."""
        self._note("upload", waits=True)
        return self._hold(self._unseen(make, *args, **kwargs))

    def _upload(self, to: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def moved(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            moves = any(isinstance(a, torch.device) for a in (*args, *kwargs.values()))
            if not (moves and self.on_host(x)):
                return to(x, *args, **kwargs)
            self._note("upload", waits=not kwargs.get("non_blocking"))
            return self._hold(self._unseen(lambda: to(x, *args, **kwargs).clone()))

        return moved

    def _download(self, read: Callable[..., Any]) -> Callable[..., Any]:
        def copied(x: Tensor) -> Any:
            if self.paused or self.on_host(x):
                return read(x)
            if read.__name__ == "numpy":
                raise RuntimeError("NumPy cannot read a tensor on the card.")
            self._note(read.__name__, waits=True)
            copy = torch.ones_like if x.untyped_storage() in self.hollow else torch.clone
            self.host.update(_storages(out := self._unseen(lambda: read(copy(x)))))
            return out

        return copied

    def _kernel(self, kernel: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def launched(x: Tensor, other: Tensor, rows: Tensor) -> Tensor:
            self._note(kernel.__name__, waits=False)
            plain = _product if kernel.__name__ == "product" else _weight_gradient
            if other.untyped_storage() not in self.hollow:
                return self._hold(self._unseen(plain, x, other, rows))
            shapes = [self._unseen(_shaped_like, t, "meta") for t in (x, other, rows)]
            out = self._unseen(lambda: _shaped_like(plain(*shapes), "cpu"))
            self.hollow.add(out.untyped_storage())
            return self._hold(out)

        return launched


def _product(x: Tensor, weight: Tensor, rows: Tensor) -> Tensor:
    """What the kernel of this name computes."""
    return F.pad(x, (0, 0, 0, 1))[rows].flatten(1) @ weight.flatten(0, 1)


def _weight_gradient(x: Tensor, grad: Tensor, rows: Tensor) -> Tensor:
    """Likewise."""
    return (F.pad(x, (0, 0, 0, 1))[rows].permute(1, 2, 0) @ grad).float()


def _in_float32(work: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A card's mixed precision does this in float32, and a CPU's would not."""
    return lambda x, *a, **k: work(x.float() if torch.is_autocast_enabled("cpu") else x, *a, **k)


def _shaped_like(x: Tensor, device: str) -> Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)


def _storages(values: Any) -> list[UntypedStorage]:
    return [x.untyped_storage() for x in tree_leaves(values) if isinstance(x, Tensor)]
