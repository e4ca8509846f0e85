"""Print the table of docs/performance.md. Run it on a quiet machine."""

import re
import warnings
from dataclasses import astuple
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import torch
import typer

from benchmarks import commands, sequence, students
from benchmarks.measure import ceiling
from lidarkd_edu.data.scan_files import read_scan
from lidarkd_edu.data.simulator import sample_folder, simulate_scan
from lidarkd_edu.data.tree import find_frames


def main(
    data: Annotated[Path | None, typer.Argument(help="A tree of real, labelled scans.")] = None,
    ptv3: Annotated[Path | None, typer.Option(help="A checkout of PointTransformerV3.")] = None,
    paper_model: Annotated[Path | None, typer.Option(help="A trained `paper` student.")] = None,
    only: Annotated[str, typer.Option(help="Run only the groups whose name matches.")] = "",
) -> None:
    """Time this library beside its peers on the CPU. The peers need spconv's CPU build."""
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", module="spconv")
    frames = find_frames(data or sample_folder(), range(11))
    scans = {"real": read_scan(frames[len(frames) // 2].scan)} if data else {}
    scans["simulated"] = simulate_scan(seed=1234).points

    (cpu, *_) = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["CPU"]
    single, half = (ceiling(dtype) / 1e9 for dtype in (torch.float32, torch.bfloat16))
    print(f"{cpu}, {torch.get_num_threads()} threads, torch {torch.__version__}.")
    print(f"Ceiling: {single:.0f} GFLOP/s in float32, {half:.0f} in bfloat16.")
    print("Scans:", ", ".join(f"{name} {len(p):,} points" for name, p in scans.items()) + ".\n")
    print("| work | peer or reference | ours | result | share of ceiling |\n" + "|---" * 5 + "|")
    with TemporaryDirectory() as scratch:
        for group, *args in [
            (students.paper_student, scans, paper_model),
            (students.shipped_student, scans),
            (students.ten_times_the_points, scans),
            (sequence.four_orders, scans, ptv3),
            (sequence.sequence_branch, scans, ptv3),
            (commands.start_up, frames, Path(scratch)),
            (commands.many_scans, frames, Path(scratch)),
            (commands.waits, frames, Path(scratch)),
        ]:
            if re.search(only, group.__name__):
                for row in group(*args):
                    print("|", " | ".join(astuple(row)), "|", flush=True)


if __name__ == "__main__":
    typer.run(main)
