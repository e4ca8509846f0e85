"""The plots of ablations."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lidarkd_edu.plots.display import new_figure


def ablation_figure(
    scores: Mapping[str, Sequence[float]], caption: str, unit: str = "mIoU %"
) -> Figure:
    """Draw a dot for each seed of each arm, and a stroke at their mean."""
    figure = new_figure(7, 1.1 + 0.35 * len(scores))
    axes = figure.add_subplot(xlabel=f"{unit}: a dot for each seed, a stroke for the mean")
    for row, seeds in enumerate(scores.values()):
        axes.plot(seeds, [row] * len(seeds), "o", color="tab:blue", alpha=0.6)
        axes.plot(np.mean(seeds), row, "|", color="black", markersize=16, markeredgewidth=2)
    axes.set_yticks(range(len(scores)), list(scores), parse_math=False)
    axes.set_ylim(len(scores) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.3)
    if axes.get_xlim()[0] < 0:  # These are gains, and some are losses.
        axes.axvline(0, color="grey", linewidth=1)
    figure.suptitle(caption, x=0.01, ha="left", fontsize=10)
    return figure


def labels_figure(scores: Mapping[str, Mapping[str, Sequence[float]]], caption: str) -> Figure:
    """Draw mIoU against the amount of labels. `scores[amount][arm]` has each seed's."""
    figure = new_figure(7, 4)
    draw_labels(figure.add_subplot(), scores)
    figure.suptitle(caption, x=0.01, ha="left", fontsize=10)
    return figure


def draw_labels(axes: Axes, scores: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    axes.set_ylabel("mIoU %, with a dot for each run")
    arms = list(next(iter(scores.values())))
    for number, arm in enumerate(arms):
        places = np.arange(len(scores)) + 0.05 * (number - (len(arms) - 1) / 2)
        runs = [by_arm[arm] for by_arm in scores.values()]
        (line,) = axes.plot(places, [np.mean(seeds) for seeds in runs], linewidth=2, label=arm)
        for place, seeds in zip(places, runs, strict=True):
            axes.plot([place] * len(seeds), seeds, "o", color=line.get_color(), alpha=0.6)
    axes.set_xticks(range(len(scores)), list(scores), parse_math=False)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(frameon=False)
