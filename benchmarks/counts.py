"""Count what a GPU would be asked to do, on a CPU: `python -m benchmarks.counts [DATA]`.

A card finishes most operators faster than Python can start them, so their number sets its speed.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
import typer
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from lidarkd_edu import Segmenter, load_config, read_scan
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.sparse import triton_kernels
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.support.terminal import markdown_table
from lidarkd_edu.training.parts import Parts
from lidarkd_edu.training.setup import Scans, new_trainer

WAITING = {"_local_scalar_dense", "nonzero", "_unique2", "unique_consecutive", "bincount"}
"""Python must wait for these, since it needs their value or the size of their result."""
FREE = {"empty", "empty_like", "new_empty", "empty_strided", "_unsafe_view", "promote_types"}
"""These start no work on a card. Nor do views."""
AS_ON_A_CARD = Backend("triton", dtype=torch.bfloat16, autocast="cpu")


class Count(TorchDispatchMode):
    """Counts the operators that a card would launch, and the times that Python would wait."""

    def __init__(self) -> None:
        super().__init__()
        self.operators: Counter[str] = Counter()
        self.waits: Counter[str] = Counter()
        self.paused = False

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if func.namespace == "aten" and not (self.paused or func.is_view or name in FREE):
            indices = args[1] if name in ("index", "index_put", "index_put_") else ()
            by_mask = any(i is not None and i.dtype == torch.bool for i in indices)
            self.note(name, waits=name in WAITING or by_mask)
        return func(*args, **(kwargs or {}))

    def note(self, name: str, waits: bool) -> None:
        self.operators[name] += 1
        self.waits[name] += waits

    def as_one(self, work: Callable[..., Any], waits: bool = False) -> Callable[..., Any]:
        """Wrap `work` so that it counts as a single operator."""

        def counted(*args: Any) -> Any:
            self.note(work.__name__, waits)
            self.paused = True
            try:
                return work(*args)
            finally:
                self.paused = False

        return counted


def product(x: Tensor, weight: Tensor, rows: Tensor) -> Tensor:
    """What the kernel of this name computes."""
    return F.pad(x, (0, 0, 0, 1))[rows].flatten(1) @ weight.flatten(0, 1)


def weight_gradient(x: Tensor, grad: Tensor, rows: Tensor) -> Tensor:
    """Likewise."""
    return (F.pad(x, (0, 0, 0, 1))[rows].permute(1, 2, 0) @ grad).float()


@contextmanager
def counting() -> Iterator[Count]:
    """Inside the block, the library takes the path that it takes on a card."""
    count = Count()
    with ExitStack() as stack:
        stack.enter_context(patch.object(Tensor, "is_cpu", False))
        for name in ("tolist", "cpu"):  # On a CPU these copy nothing, and reach no operator.
            stack.enter_context(
                patch.object(Tensor, name, count.as_one(getattr(Tensor, name), True))
            )
        for kernel in (product, weight_gradient):
            stack.enter_context(patch.object(triton_kernels, kernel.__name__, count.as_one(kernel)))
        yield stack.enter_context(count)


def measure(data: Path | None, preset: Any, degrees: float) -> dict[str, Count]:
    """Count the second call of each work. The first fills caches, and the optimiser's state."""
    counts, cpu = {}, torch.device("cpu")
    for teachers in ("both", "none"):
        changes = {"image": {"pretrained": False}, "augmentation": {"crop_degrees": degrees}}
        config = load_config(preset, teachers=teachers, **changes)
        scans = Scans.find(data, config.train)
        batches = TrainingBatches(scans.train, config)
        trainer = new_trainer(batches, scans.folder, Parts(), AS_ON_A_CARD, ProcessGroup(cpu))
        in_view = (batch for n in range(200) if (batch := batches[n]).paired.any())
        batch = next(in_view, batches[0]) if config.uses_image else batches[0]
        for _ in range(2):
            with counting() as counts[f"a step with teachers: {teachers}"]:
                trainer.step(batch, 0.5)
    segmenter, points = Segmenter(trainer.average, cpu), read_scan(scans.train[0].scan)
    segmenter.backend = AS_ON_A_CARD
    for _ in range(2):
        with counting() as counts["points to labels"]:
            segmenter(points[:: round(360 / degrees)])
    return counts


def main(
    data: Annotated[Path | None, typer.Argument(help="Labelled scans. Else simulated.")] = None,
    preset: str = "paper",
    degrees: Annotated[float, typer.Option(help="Counts hardly grow with the sector.")] = 10,
) -> None:
    rows = [
        (work, f"{count.operators.total():,}", str(count.waits.total()))
        for work, count in measure(data, preset, degrees).items()
    ]
    print(markdown_table([preset, "operators", "waits"], rows))


if __name__ == "__main__":
    typer.run(main)
