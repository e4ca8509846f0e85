"""Count what a GPU would be asked to do, on a CPU: `python -m benchmarks.counts [DATA]`.

A card finishes most operators faster than Python can start them, so their number sets its speed.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import typer

from benchmarks.card import AS_ON_A_CARD, Card
from lidarkd_edu import Segmenter, load_config, read_scan
from lidarkd_edu.batch import Batch
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.support.terminal import markdown_table
from lidarkd_edu.training.parts import Parts
from lidarkd_edu.training.scans import Scans
from lidarkd_edu.training.setup import new_trainer

CARD = torch.device("cpu")


class Count(NamedTuple):
    operators: int
    waits: int
    peak_bytes: int


def count(card: Card, work: Callable[[], Any]) -> Count:
    """Count the second call of `work`. The first fills caches, and the optimiser's state."""
    for _ in range(2):
        card.reset()
        with card.active():
            work()
    return Count(card.operators.total(), card.waits.total(), card.peak)


def weight(batch: Batch) -> tuple[int, int]:
    """Batches rank by their photos that show points, since others are skipped, then by size."""
    return len(batch.scan[batch.paired].unique()), len(batch.points)


def measure(data: Path | None, preset: Any, among: int, **changes: Any) -> dict[str, Count]:
    """Count each work of a preset. Steps take the heaviest of the first `among` batches."""
    counts = {}
    for teachers in ("both", "none"):
        config = load_config(preset, teachers=teachers, image={"pretrained": False}, **changes)
        scans = Scans.find(data, config.train)
        batches = TrainingBatches(scans.train, config)
        batch = max((batches[n] for n in range(among)), key=weight)
        with (card := Card()).active():
            trainer = new_trainer(batches, scans.folder, Parts(), AS_ON_A_CARD, ProcessGroup(CARD))
        card.skip_arithmetic([*trainer.model.parameters(), *trainer.average.parameters()])
        title = f"a step on {len(batch.points):,} points, teachers: {teachers}"
        counts[title] = count(card, partial(trainer.step, batch, 0.5))
    segmenter, card = Segmenter(trainer.average, CARD), Card()
    segmenter.backend, points = AS_ON_A_CARD, read_scan(scans.train[0].scan)
    card.skip_arithmetic(segmenter.student.parameters())
    return counts | {f"{len(points):,} points to labels": count(card, partial(segmenter, points))}


def main(
    data: Annotated[Path | None, typer.Argument(help="Labelled scans. Else simulated.")] = None,
    preset: str = "paper",
    among: Annotated[int, typer.Option(help="Take the heaviest of so many batches.")] = 200,
) -> None:
    rows = [
        (work, f"{operators:,}", str(waits), f"{peak / 1e9:.2f}")
        for work, (operators, waits, peak) in measure(data, preset, among).items()
    ]
    print(markdown_table([preset, "operators", "waits", "peak GB"], rows))


if __name__ == "__main__":
    typer.run(main)
