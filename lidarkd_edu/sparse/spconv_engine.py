"""Our three convolutions, done by spconv: the same weights and voxel order, in and out."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module, metadata
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.sparse.backend import active_backend
from lidarkd_edu.sparse.voxels import Triple, Voxels

CUBE = (3, 3, 3)


def obstacle(device: torch.device, training: bool) -> str | None:
    """Say why spconv cannot do this work, or return None if it can."""
    builds = installed_builds()
    if not builds:
        return "spconv is not installed. Install it as docs/training.md describes."
    name, version = builds[0]
    # This pair kills the whole process, so it must be caught before spconv is imported.
    if (
        _release(version) < (2, 3, 8)
        and name != "spconv-triton"
        and _release(np.__version__) >= (2,)
    ):
        return f"{name} {version} crashes with NumPy 2. Install spconv 2.3.8, or 'numpy<2'."
    if device.type not in ("cpu", "cuda") or (device.type == "cuda" and name == "spconv"):
        return f"The installed {name} {version} cannot run on {device.type}. Choose --device cpu."
    if device.type == "cpu" and name != "spconv":
        return f"{name} is built for NVIDIA cards, not for the CPU. Choose --device cuda."
    if device.type == "cpu" and training:
        return "spconv has no backward pass on a CPU. Train on an NVIDIA card."
    try:
        _spconv()
    except (ImportError, OSError) as error:
        return f"{name} {version} does not load: {error}. Install it again."
    return None


def takes(voxels: Voxels) -> bool:
    """Whether spconv is the active engine, and can be trusted with this grid."""
    if active_backend().engine != "spconv":
        return False
    # Its 32-bit cell numbers overflow silently, as they would on the sequence branch's fine grid.
    return voxels.n_scans * prod(voxels.shape) < 2**31


def submanifold(x: Tensor, weight: Tensor, voxels: Voxels, kernel: Triple) -> Tensor:
    """(V, C_in) -> (V, C_out)."""
    # spconv reuses whatever table has the layer's key, so each kernel shape needs its own.
    layer = _layer("SubMConv3d", weight.shape, kernel, indice_key=f"submanifold {kernel}")
    out = _run(layer, weight, _sites(voxels, x))
    voxels.cache["spconv"].indice_dict = out.indice_dict
    return out.features.to(x.dtype)


def strided(x: Tensor, weight: Tensor, fine: Voxels, stride: Triple) -> Tensor:
    """(V_fine, C) -> (V_coarse, C)."""
    layer = _layer("SparseConv3d", weight.shape, CUBE, stride=stride, padding=1, indice_key="down")
    out = _run(layer, weight, _sites(fine, x))
    # spconv lists its outputs in an order of its own.
    places = out.indices.long()
    rows = fine.strided(stride)[0].find(places[:, 1:], places[:, 0])
    fine.cache["spconv", stride] = out, rows
    return torch.empty_like(out.features).index_copy(0, rows, out.features).to(x.dtype)


def inverse(x: Tensor, weight: Tensor, fine: Voxels, stride: Triple) -> Tensor:
    """(V_coarse, C) -> (V_fine, C), after `strided` has run on the same voxels."""
    coarse, rows = fine.cache["spconv", stride]
    layer = _layer("SparseInverseConv3d", weight.shape, CUBE, indice_key="down")
    return _run(layer, weight, coarse.replace_feature(x[rows].to(_dtype()))).features.to(x.dtype)


def _sites(voxels: Voxels, x: Tensor) -> Any:
    """Put features on spconv's form of the voxels, which also carries its tables."""
    if "spconv" not in voxels.cache:
        indices = torch.cat([voxels.scan[:, None], voxels.cells], dim=1).int().contiguous()
        sites = _spconv().SparseConvTensor(x, indices, list(voxels.shape), voxels.n_scans)
        voxels.cache["spconv"] = sites
    return voxels.cache["spconv"].replace_feature(x.to(_dtype()))


def _dtype() -> torch.dtype:
    """Features and weights are cast alike, or evaluation would fail where training worked."""
    half = active_backend().dtype == torch.float16 and active_backend().autocast == "cuda"
    return torch.float16 if half else torch.float32  # spconv has no bfloat16.


def _run(layer: Any, weight: Tensor, sites: Any) -> Any:
    theirs = weight.to(_dtype()).permute(2, 0, 1).reshape(layer.weight.shape).contiguous()
    layer.train(torch.is_grad_enabled())
    # spconv launches on the current card, wherever its tensors are.
    place = _one_thread() if weight.is_cpu else torch.cuda.device_of(weight)
    with place, torch.autocast(weight.device.type, enabled=False):
        return torch.func.functional_call(layer, {"weight": theirs}, sites)


@contextmanager
def _one_thread() -> Iterator[None]:
    """spconv's CPU build gives wrong sums on more than one thread."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@cache
def _layer(kind: str, shape: torch.Size, kernel: Triple, **options: Any) -> Any:
    """A layer with no weights of its own. We add any bias, which spconv's CPU build refuses."""
    with torch.device("meta"):
        layer = getattr(_spconv(), kind)
        return layer(shape[1], shape[2], kernel, bias=False, fp32_accum=True, **options)


@cache
def _spconv() -> Any:
    # spconv uses old torch names, and a user can do nothing about the warnings that follow.
    logging.getLogger("torch.fx._symbolic_trace").addFilter(lambda r: "is_fx_tracing" not in r.msg)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        on_triton = installed_builds()[0][0] == "spconv-triton"
        return import_module("spconv_triton.pytorch" if on_triton else "spconv.pytorch")


@cache
def installed_builds() -> list[tuple[str, str]]:
    """The name and version of each spconv: "spconv" is for CPUs, "spconv-cu126" for CUDA."""
    providers = metadata.packages_distributions()
    names = sorted(providers.get("spconv", []), reverse=True) or providers.get("spconv_triton", [])
    return [(name.replace("_", "-"), metadata.version(name)) for name in names]


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:3] if part.isdigit())
