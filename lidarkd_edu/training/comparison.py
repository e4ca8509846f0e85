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
FREQUENT = 0.0025
"""A class with this share of the scored points is frequent. The mean of those is steadier."""
TEACHERS = ("camera", "image", "sequence", "fused")


def collect(folders: dict[str, list[RunFolder]]) -> Results:
    """Gather the finished runs of each arm. Scores are fractions, and means over the headings."""
    arms: dict[str, list[dict[str, Any]]] = {name: [] for name in folders}
    for name, runs in folders.items():
        for folder in runs:
            scores, last = folder.read_scores(), folder.read_log()[-1]
            turned = scores["headings"]
            iou = {c: mean(heading["iou"][c] for heading in turned) for c in scores["iou"]}
            accuracy = mean(heading["accuracy"] for heading in turned)
            run = {"seed": scores["seed"], "miou": mean(iou.values()), "accuracy": accuracy}
            run |= {"iou": iou, "heads": scores["heads"]}
            arms[name].append(run | {"steps": last["step"], "seconds": last["seconds"]})
    common = {key: scores[key] for key in ("split", "sequences", "scans", "votes", "points")}
    return {**common, "headings": len(turned), "arms": arms}


def frequent_classes(results: Results) -> list[str]:
    points = results["points"]
    return [name for name in points if points[name] >= FREQUENT * sum(points.values())]


def class_mean(runs: list[dict[str, Any]], classes: list[str]) -> list[float]:
    """Each run's mean IoU over `classes`."""
    return [mean(run["iou"].get(c, 0) for c in classes) for run in runs if classes]


def describe_length(results: Results) -> str:
    minutes = results.get("minutes")
    return f"{minutes:g} minutes" if minutes else counted(results["steps"], "step")


def scores_by_arm(results: Results) -> dict[str, list[float]]:
    """Each seed's mIoU, in percent."""
    return {name: [100 * run["miou"] for run in runs] for name, runs in results["arms"].items()}


def caption(results: Results) -> str:
    seeds = counted(len(next(iter(results["arms"].values()))), "seed")
    scans = counted(results["scans"], "scan")
    where = describe_sequences(results.get("sequences", SPLITS["valid"]))
    turned = f" at {results['headings']} headings" if results.get("headings", 1) > 1 else ""
    clicks = f"; {counted(results['clicks'], 'click')} a class" if results.get("clicks") else ""
    return f"mIoU on {scans} of {where}{turned}; {seeds} of {describe_length(results)}{clicks}"


def table(results: Results) -> tuple[list[str], list[list[str]]]:
    """A row for each arm. In brackets after a teacher is the student on that teacher's points."""
    small = [name for name in SMALL_CLASSES if results["points"].get(name)]
    heads = {head for runs in results["arms"].values() for run in runs for head in run["heads"]}
    teachers, rows = [teacher for teacher in TEACHERS if teacher in heads], []
    for name, runs in results["arms"].items():
        means = [class_mean(runs, classes) for classes in (frequent_classes(results), small)]
        row = [name, *map(mean_and_spread, [[run["miou"] for run in runs], *means])]
        for teacher in teachers:
            seen = [run["heads"] for run in runs if teacher in run["heads"]]
            own, student = ([h[k] for h in seen] for k in (teacher, f"student_vs_{teacher}"))
            row.append(f"{100 * mean(own):.1f} ({100 * mean(student):.1f})" if seen else "-")
        if results.get("minutes"):
            rows.append([*row, f"{mean(run['steps'] for run in runs):,.0f}"])
        else:
            rows.append([*row, f"{mean(run['seconds'] for run in runs) / 60:.1f}"])
    columns = ["mIoU", "frequent classes", "small classes", *(f"{t} (student)" for t in teachers)]
    return ["arm", *columns, "steps" if results.get("minutes") else "minutes"], rows


def mean_and_spread(fractions: list[float]) -> str:
    """In percent, with the standard deviation if there are several."""
    if not fractions:
        return "-"
    spread = f" ± {100 * stdev(fractions):.1f}" if len(fractions) > 1 else ""
    return f"{100 * mean(fractions):.1f}{spread}"
