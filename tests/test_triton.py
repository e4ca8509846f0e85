"""The GPU's path without a GPU: its kernels in Triton's interpreter, and the choice of engine."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from lidarkd_edu import LidarKDError, runtime
from lidarkd_edu.sparse import soundness, spconv_engine

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
CUDA = torch.device("cuda")


@needs_triton
def test_the_kernels_give_plain_torchs_output_and_gradients():
    # Widths that fill no tile, and that need several. Triton reads its mode once, on import.
    code = """
import torch
from lidarkd_edu.sparse import products, soundness
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.sparse.voxels import Voxels
for widths in [(4, 19), (130, 136)]:
    convolve = soundness._trial(*widths, torch.device("cpu"), True)
    expected, plain, products._Convolution = convolve(Backend()), products._Convolution, None
    torch.testing.assert_close(convolve(Backend("triton")), expected, atol=1e-5, rtol=1e-4)
    products._Convolution = plain
    Voxels.neighbours_by_walking = Voxels.neighbours_by_search  # Next, a GPU's own tables.
"""
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


@pytest.mark.parametrize(
    ("capability", "unsound", "heavy", "expected"),
    [
        ((9, 0), [], True, "triton in mixed bfloat16"),
        ((9, 0), [], False, "spconv in float32"),
        ((9, 0), ["triton"], True, "spconv in float32"),
        ((9, 0), ["triton", "spconv"], True, "torch in mixed bfloat16"),
        ((7, 5), [], True, "spconv in float32"),
        ((7, 5), ["spconv"], True, "torch in float32"),
    ],
)
def test_auto_takes_a_sound_engine_and_never_float16(
    monkeypatch, capability, unsound, heavy, expected
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(runtime, "find_spec", lambda _: True)
    monkeypatch.setattr(spconv_engine, "installed_builds", lambda: [("spconv-cu126", "2.3.8")])
    monkeypatch.setattr(spconv_engine, "obstacle", lambda *_: None)
    monkeypatch.setattr(soundness, "fault", lambda b, *_: "wrong" if b.engine in unsound else None)
    assert str(runtime.Runtime(CUDA, "auto").backend(training=heavy)) == expected


def test_triton_is_refused_on_a_cpu():
    with pytest.raises(LidarKDError, match=r"needs an NVIDIA card.*--engine torch"):
        runtime.Runtime(torch.device("cpu"), "triton").backend(training=False)
