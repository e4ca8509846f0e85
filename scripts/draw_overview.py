"""Draw the README's picture: what a learner builds, and what distillation gains with few labels."""

from pathlib import Path

from lidarkd_edu.plots.ablation import draw_labels
from lidarkd_edu.plots.diagrams import IMAGE, PLAIN, SEQUENCE, VOXEL, draw_boxes
from lidarkd_edu.plots.display import new_figure
from lidarkd_edu.results import AMOUNTS, recorded
from lidarkd_edu.training.comparison import scores_by_arm

BOXES = {
    "photo": (0, 2, "photograph", "w"),
    "scan": (0, 1, "LiDAR\nscan", "w"),
    "07": (1.5, 2, "07\nprojection", IMAGE),
    "05": (1, 1, "05 sparse\nconvolution", VOXEL),
    "06": (2, 1, "06\nU-Net", VOXEL),
    "02": (0.3, 0, "02 Hilbert\ncode", SEQUENCE),
    "03": (1.35, 0, "03 attention\nblock", SEQUENCE),
    "04": (2.45, 0, "04\nD-GridPool", SEQUENCE),
    "08": (3, 1, "08\nfusion", PLAIN),
    "09": (4, 2, "09 distillation\nloss", PLAIN),
    "10": (4, 1, "10 training\nstep", PLAIN),
    "01": (4, 0, "01\nmIoU", PLAIN),
}
CHAINS = ["photo 07 08 09 10 01", "scan 05 06 08", "scan 02 03 04 08"]

if __name__ == "__main__":
    figure = new_figure(11.5, 3.7)
    builds, results = figure.subplots(1, 2, width_ratios=[3, 2])
    builds.set_title("You write ten parts, and they train together", loc="left")
    results.set_title("With few labels, a camera teacher wins", loc="left")
    draw_labels(results, {amount: scores_by_arm(recorded(n)) for amount, n in AMOUNTS.items()})
    draw_boxes(builds, BOXES, CHAINS)
    figure.savefig(Path(__file__).parents[1] / "docs/overview.png", dpi=130)
