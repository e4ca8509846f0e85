"""The GPU's path without a GPU: its kernels, interpreted and compiled, and the choice of engine."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from lidarkd_edu import LidarKDError, runtime
from lidarkd_edu.sparse import soundness, spconv_engine
from tests.helpers import PROGRAM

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


def compiled(kernel, arguments, options, capability):
    """Compile for a card that is not here, with the hints that a launch would give."""
    import triton
    from triton.backends.compiler import GPUTarget

    pointers = {torch.bfloat16: "*bf16", torch.float32: "*fp32", torch.int32: "*i32"}
    signature, constants, aligned = {}, {}, {}
    for parameter, value in zip(kernel.params, arguments, strict=True):
        is_tensor = isinstance(value, torch.Tensor)
        signature[parameter.name] = pointers[value.dtype] if is_tensor else "i32"
        if parameter.is_constexpr or (not is_tensor and value == 1):
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        elif not parameter.do_not_specialize and (is_tensor or value % 16 == 0):
            aligned[parameter.num,] = [["tt.divisibility", 16]]
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


@needs_triton
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("capability", [86, 90], ids=["RTX 30", "H100"])
@pytest.mark.parametrize("widths", [(64, 64), (64, 128), (256, 256)], ids=str)
def test_the_kernels_fit_in_a_cards_registers_and_cache(monkeypatch, tmp_path, capability, widths):
    knobs = pytest.importorskip("triton.knobs", reason="needs a newer Triton than torch 2.5's")
    import triton

    from lidarkd_edu.sparse import triton_kernels

    def launch(kernel, *arguments, grid, warmup, **options):
        binaries.append(compiled(kernel, arguments, options, capability))

    binaries = []
    monkeypatch.setattr(triton.JITFunction, "run", launch)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    x, grad, weight = (
        torch.empty(shape, dtype=torch.bfloat16)
        for shape in [(9, widths[0]), (9, widths[1]), (27, *widths)]
    )
    rows = torch.zeros(9, 27, dtype=torch.int32)
    triton_kernels.product(x, weight, rows)
    triton_kernels.product(grad, weight.mT, rows)
    triton_kernels.weight_gradient(x, grad, rows)
    assert len(binaries) == 3
    for binary in binaries:
        (file := tmp_path / "kernel.cubin").write_bytes(binary.asm["cubin"])
        usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", file])
        assert b" STACK:0 " in usage, "Some sums spill from the registers into slow memory."
        assert binary.metadata.shared <= 99 * 1024  # The most that an RTX 30 or 40 gives a program.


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


@needs_triton
def test_a_command_that_loads_triton_ends_with_no_report_of_leaks(sample, tmp_path):
    train = ["train", sample, "--preset", "tiny", "--steps", "1", "--out", tmp_path / "run"]
    predict = ["predict", sample / "sequences/08/velodyne/000000.bin", "--out", tmp_path / "labels"]
    after_triton = [sys.executable, "-c", "import triton, lidarkd_edu.cli as cli; cli.main()"]
    for command in ([*PROGRAM, *train], [*after_triton, *predict]):
        assert b"leaked" not in subprocess.run(command, capture_output=True, check=True).stderr


def test_triton_is_refused_on_a_cpu():
    with pytest.raises(LidarKDError, match=r"needs an NVIDIA card.*--engine torch"):
        runtime.Runtime(torch.device("cpu"), "triton").backend(training=False)
