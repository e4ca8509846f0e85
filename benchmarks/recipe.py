"""A shortened `gpu-small` run with and without the recipe: `python -m benchmarks.recipe DATA`."""

from pathlib import Path
from typing import Any

import typer

from lidarkd_edu import load_config, train
from lidarkd_edu.config import change_config

WITHOUT: dict[str, dict[str, Any]] = {
    "shortcut": {"fusion": {"shortcut": False}},
    "weights": {"loss": {"lambda_coarse": 1, "lambda_r": 1, "lambda_s": 1, "lambda_fused": 1}},
    "rates": {"train": {"encoder_rate": 1, "attention_rate": 1}},
}
"""What undoes each part of the recipe."""


def run_without(parts: list[str], data: Path, steps: int, degrees: float, seed: int) -> str:
    """Train one arm, and return a line with the student's scores."""
    config = load_config(
        "gpu-small",
        image={"crop": (160, 240)},
        augmentation={"crop_degrees": degrees},
        train={"steps": steps, "seed": seed, "workers": 0},
    )
    for part in parts:
        config = change_config(config, **WITHOUT[part])
    scores = train(config, data, quiet=True).scores
    assert scores, "DATA needs labelled scans in sequence 08."
    arm = f"without {', '.join(parts)}" if parts else "the recipe"
    return f"seed {seed}, {arm}: mIoU {scores.miou:.1%}, accuracy {scores.accuracy:.1%}"


def main(
    data: Path, steps: int = 200, degrees: float = 10, seeds: int = 2, each: bool = False
) -> None:
    """Print the student's scores. With --each, also leave out one part at a time."""
    arms = [[], list(WITHOUT), *([part] for part in WITHOUT if each)]
    for seed in range(seeds):
        for parts in arms:
            print(run_without(parts, data, steps, degrees, seed), flush=True)


if __name__ == "__main__":
    typer.run(main)
