"""All that needs a GPU, in 8 minutes: `python -m benchmarks.gpu [DATA] --out DIR`."""

import json
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Annotated

import torch
import typer

from lidarkd_edu.data.simulator import simulate
from lidarkd_edu.runtime import choose_device, triton_obstacle
from lidarkd_edu.sparse import spconv_engine
from lidarkd_edu.support.terminal import markdown_table

ROOT = Path(__file__).parents[1]
COLUMNS = {
    "label_ms": "points to labels, ms",
    "alone": "student alone, scans/s",
    "three_branches": "three branches, scans/s",
    "peak_gb": "peak memory, GB",
}


def run(arguments: list[object], seconds: float) -> tuple[bool, str]:
    """Run Python in a process of its own, so that a crash or a hang costs only one row."""
    command = [sys.executable, "-m", *map(str, arguments)]
    try:
        done = subprocess.run(
            command, cwd=ROOT, timeout=seconds, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except subprocess.TimeoutExpired as late:
        return False, (late.stdout or b"").decode(errors="replace") + "\nOut of time."
    return done.returncode == 0, done.stdout.decode(errors="replace")


def main(
    out: Annotated[Path, typer.Option(help="Folder for gpu.md and gpu.log.")],
    data: Annotated[Path | None, typer.Argument(help="Labelled scans. Else simulated.")] = None,
    minutes: Annotated[float, typer.Option(help="The time for everything.")] = 8,
    only: Annotated[str, typer.Option(help="A pattern for rows, such as 'paper triton'.")] = "",
    tests: bool = True,
) -> None:
    """Run the GPU tests, then time each preset with each engine. With no GPU, time small ones."""
    end, device = monotonic() + 60 * minutes - 10, choose_device(None)
    on_gpu = device.type == "cuda"
    obstacles = {
        "triton": triton_obstacle(device),
        "torch": None,
        "spconv": spconv_engine.obstacle(device, training=True),
    }
    presets = ["paper", "gpu-small", "laptop"] if on_gpu else ["tiny"]
    jobs = [(preset, engine) for preset in presets for engine in obstacles if not obstacles[engine]]
    jobs += [] if obstacles["spconv"] else [("paper", "published")]
    jobs = [job for job in jobs if re.search(only, " ".join(job))]
    name = torch.cuda.get_device_name() if on_gpu else "CPU (no GPU was found)"
    notes = [f"{name}, torch {torch.__version__}, {'real' if data else 'simulated'} scans."]
    notes += [f"No {engine} rows: {cause}" for engine, cause in obstacles.items() if cause]
    out.mkdir(parents=True, exist_ok=True)

    sound, log, rows = True, "", []
    if tests and on_gpu:
        sound, log = run(["pytest", "-q", "tests/test_gpu.py"], 0.35 * (end - monotonic()))
        notes.append(f"Tests: {log.strip().splitlines()[-1]}")
    with TemporaryDirectory() as scratch:
        if data is None:
            simulate(data := Path(scratch) / "scans", 12, seed=1234, columns=2048)
        for done, (preset, engine) in enumerate(jobs):
            left = end - monotonic()
            share = left / (len(jobs) - done)
            work = ["benchmarks.throughput", data.resolve(), preset, engine, min(share / 8, 6)]
            ok, text = run(work, min(1.6 * share, left))
            figures = [json.loads(line) for line in text.splitlines() if line.startswith('{"')]
            merged = {key: value for line in figures for key, value in line.items()}
            cells = [f"{merged[key]:.1f}" if key in merged else "-" for key in COLUMNS]
            rows.append([preset, engine + " (failed: see gpu.log)" * (not ok), *cells])
            sound, log = sound and ok, f"{log}\n== {preset}, {engine}\n{text}"
            table = markdown_table(["preset", "engine", *COLUMNS.values()], rows)
            (out / "gpu.md").write_text("\n\n".join([*notes, table]), encoding="utf-8")
            (out / "gpu.log").write_text(log, encoding="utf-8")
    print((out / "gpu.md").read_text(encoding="utf-8"))
    sys.exit(not sound)


if __name__ == "__main__":
    typer.run(main)
