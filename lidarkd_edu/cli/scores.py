"""Printing a student's scores, with all that is needed to read them rightly."""

from typing import Any

from lidarkd_edu.data.classes import describe_unmapped
from lidarkd_edu.data.tree import describe_sequences
from lidarkd_edu.support.terminal import counted, print_table


def print_scores(scores: dict[str, Any], what: str) -> None:
    """Print an `evaluation.score_record`. `what` says which scans were scored."""
    iou, points, trained_on = scores["iou"], scores["points"], scores["trained_on"] or ()
    rows = [(name, f"{100 * iou[name]:.1f}", f"{points[name]:,}") for name in iou]
    print_table(["class", "IoU %", "points"], rows)
    print(
        f"mIoU {100 * scores['miou']:.1f}, accuracy {100 * scores['accuracy']:.1f}, "
        f"on {counted(scores['scans'], 'scan')} of {what}."
    )
    if scores["votes"]:
        history = f" Seed {scores['seed']}, trained on {describe_sequences(trained_on)}."
        print(f"Votes: {scores['votes']}.{history * bool(trained_on)}")
    if seen := sorted(set(trained_on) & set(scores["sequences"])):
        print(
            f"It, or the student that it started from, was trained on {describe_sequences(seen)}. "
            "If those are these scans, this is no test of it."
        )
    if scores["unmapped"]:
        print(describe_unmapped(scores["unmapped"]))
    if absent := sum(not n for n in points.values()):
        print(
            f"These scans lack {absent} of the {len(iou)} classes. "
            "Each scores 0 in the mean, as in the benchmark."
        )


def print_heads(heads: dict[str, float]) -> None:
    """Print what `training.teachers.score_heads` found."""
    rows = [
        (name, f"{100 * miou:.1f}", f"{100 * heads[f'student_vs_{name}']:.1f}")
        for name, miou in heads.items()
        if f"student_vs_{name}" in heads
    ]
    print_table(["teacher", "mIoU %", "the student on the same points"], rows)
