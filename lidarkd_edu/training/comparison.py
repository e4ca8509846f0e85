"""The results of an ablation: collected from its run folders, and summed up over the seeds."""

from statistics import mean, stdev
from typing import Any

from lidarkd_edu.data.tree import SPLITS, describe_sequences
from lidarkd_edu.support.terminal import counted
from lidarkd_edu.training.folder import RunFolder

Results = dict[str, Any]
SMALL_CLASSES = (
    *("bicycle", "motorcycle", "person", "bicyclist", "motorcyclist"),
    *("trunk", "pole", "traffic-sign"),
)
TEACHERS = ("image", "sequence", "fused")


def collect(folders: dict[str, list[RunFolder]], steps: int) -> Results:
    """Gather the finished runs of each arm. Scores are fractions."""
    arms: dict[str, list[dict[str, Any]]] = {name: [] for name in folders}
    for name, runs in folders.items():
        for folder in runs:
            scores, last = folder.read_scores(), folder.read_log()[-1]
            run = {key: scores[key] for key in ("seed", "miou", "accuracy", "iou", "heads")}
            arms[name].append(run | {"seconds": last["seconds"]})
    common = {key: scores[key] for key in ("split", "sequences", "scans", "votes", "points")}
    return {"steps": steps, **common, "arms": arms}


def scores_by_arm(results: Results) -> dict[str, list[float]]:
    """Each seed's mIoU, in percent."""
    return {name: [100 * run["miou"] for run in runs] for name, runs in results["arms"].items()}


def caption(results: Results) -> str:
    seeds = counted(len(next(iter(results["arms"].values()))), "seed")
    scans = counted(results["scans"], "scan")
    where = describe_sequences(results.get("sequences", SPLITS["valid"]))
    return f"mIoU on {scans} of {where}, no voting; {seeds} of {results['steps']:,} steps"


def table(results: Results) -> tuple[list[str], list[list[str]]]:
    """A row for each arm. In brackets after a teacher is the student on that teacher's points."""
    small = [name for name in SMALL_CLASSES if results["points"].get(name)]
    rows = []
    for name, runs in results["arms"].items():
        small_miou = [mean(run["iou"].get(c, 0) for c in small) for run in runs] if small else []
        row = [name, mean_and_spread([run["miou"] for run in runs]), mean_and_spread(small_miou)]
        for teacher in TEACHERS:
            seen = [run["heads"] for run in runs if teacher in run["heads"]]
            own, student = ([h[k] for h in seen] for k in (teacher, f"student_vs_{teacher}"))
            row.append(f"{100 * mean(own):.1f} ({100 * mean(student):.1f})" if seen else "-")
        rows.append([*row, f"{mean(run['seconds'] for run in runs) / 60:.1f}"])
    return ["arm", "mIoU", "small classes", *(f"{t} (student)" for t in TEACHERS), "minutes"], rows


def mean_and_spread(fractions: list[float]) -> str:
    """In percent, with the standard deviation if there are several."""
    if not fractions:
        return "-"
    spread = f" ± {100 * stdev(fractions):.1f}" if len(fractions) > 1 else ""
    return f"{100 * mean(fractions):.1f}{spread}"
