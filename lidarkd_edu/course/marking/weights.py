"""Trying a learner's `nn.Module`: its weights' names, their start, and whether they can learn."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from lidarkd_edu.course.marking.cases import Case, Wrong

Module = TypeVar("Module", bound=nn.Module)


def stirred(fresh: Module) -> Module:
    """A copy with random weights. Two new norms are alike, so swapping them would not show."""
    module = deepcopy(fresh)
    for weight in module.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return module


def module_case(
    sizes: tuple[Any, ...],
    fresh: nn.Module,
    trained: nn.Module,
    inputs: tuple[Any, ...],
    result: Any,
    parts: Callable[[Any], dict[str, Any]] = lambda result: {"the result": result},
    attributes: Mapping[str, Any] | None = None,
) -> Case:
    """A class made from `sizes` must start like `fresh` and, as `trained`, give `result`."""
    attributes = attributes or {}

    def observe(answer: Callable[..., nn.Module], *inputs: Any) -> dict[str, Any]:
        module = answer(*sizes)
        _compare_weights(module, fresh)
        module.load_state_dict(dict(trained.named_parameters()), strict=False)
        found = parts(module(*inputs))
        # A step inside a network may be in place, but must let the gradient through.
        traced = [x.clone().requires_grad_() if isinstance(x, Tensor) else x for x in inputs]
        copies = [x.clone() if isinstance(x, Tensor) else x for x in traced]
        _require_gradients(module, traced, parts(module(*copies)))
        return found | {f"`{name}`": getattr(module, name) for name in attributes}

    named = {f"`{name}`": value for name, value in attributes.items()}
    return Case(inputs, parts(result) | named, observe)


def _compare_weights(module: nn.Module, fresh: nn.Module) -> None:
    found, expected = module.state_dict(), fresh.state_dict()
    weights, learned = dict(module.named_parameters()), dict(fresh.named_parameters())
    extra = [f"`{name}`" for name in weights if name not in expected]
    for name, ours in expected.items():
        if name not in found:
            instead = f", but has {extra[0]}" if extra else ""
            raise Wrong(
                f"it has no `{name}`{instead}. Use the names and the layers of the text. Torch "
                "finds only an nn.Parameter, a module, or modules in an nn.ModuleList"
            )
        if name in learned and name not in weights:
            raise Wrong(f"`{name}` must be an nn.Parameter of its own, and no layer may be shared")
        if (theirs := found[name]).shape != ours.shape:
            shapes = tuple(ours.shape), tuple(theirs.shape)
            raise Wrong(f"`{name}` should have the shape {shapes[0]}, and has {shapes[1]}")
        if not ours.any() and theirs.any():
            raise Wrong(f"`{name}` should start at zero")
        if ours.numel() > 50 and not 0.6 < theirs.std() / ours.std() < 1.6:
            raise Wrong(f"`{name}` is not drawn from the range that the text gives")
    if extra:
        raise Wrong(f"it has a weight {extra[0]}, which the text does not ask for")


def _require_gradients(module: nn.Module, inputs: list[Any], results: dict[str, Any]) -> None:
    outputs = [r.sum() for r in results.values() if isinstance(r, Tensor) and r.requires_grad]
    if outputs:
        torch.stack(outputs).sum().backward()
    sources: dict[str, Tensor] = {f"`{name}`": w for name, w in module.named_parameters()}
    sources |= {f"input {n}": x for n, x in enumerate(inputs, 1) if isinstance(x, Tensor)}
    for name, source in sources.items():
        if source.grad is None and any(r is not None for r in results.values()):
            raise Wrong(f"no gradient reaches {name}. It is never used, or it is detached")
