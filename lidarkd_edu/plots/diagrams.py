"""Our diagrams of the architecture."""

from itertools import pairwise

from matplotlib.patches import FancyArrowPatch

from lidarkd_edu.plots.display import display_figure, new_figure
from lidarkd_edu.plots.views import INK

VOXEL, IMAGE, SEQUENCE, PLAIN = "#cfe3ff", "#ffe2bf", "#d3f0d0", "#eef1f5"
Box = tuple[float, float, str, str]
"""x, y, text and colour."""


def _draw(
    boxes: dict[str, Box], chains: list[str], caption: str, height: float, dashed: str = ""
) -> None:
    """Draw boxes, and arrows along each chain of box names. Boxes named in `dashed` are dashed."""
    figure = new_figure(9.5, height)
    axes = figure.add_subplot()
    xs, ys = [box[0] for box in boxes.values()], [box[1] for box in boxes.values()]
    axes.set(xlim=(min(xs) - 0.5, max(xs) + 0.5), ylim=(min(ys) - 0.45, max(ys) + 0.45))
    axes.set_axis_off()
    axes.set_title(caption, loc="left", fontsize=10)
    frames = {}
    for name, (x, y, text, colour) in boxes.items():
        line = "--" if name in dashed.split() else "-"
        frame = {"boxstyle": "round,pad=0.45", "facecolor": colour, "edgecolor": INK, "ls": line}
        frames[name] = axes.text(x, y, text, ha="center", va="center", fontsize=9, bbox=frame)
    figure.draw_without_rendering()  # Arrows stop at the frames, so those need their sizes first.
    for chain in chains:
        for a, b in pairwise(chain.split()):
            arrow = FancyArrowPatch(
                boxes[a][:2],
                boxes[b][:2],
                patchA=frames[a].get_bbox_patch(),
                patchB=frames[b].get_bbox_patch(),
                arrowstyle="-|>",
                mutation_scale=12,
                color=INK,
                linestyle="--" if {a, b} & set(dashed.split()) else "-",
            )
            axes.add_patch(arrow)
    display_figure(figure, caption)


def show_system() -> None:
    """The three branches and the four heads, with the lesson that builds each."""
    boxes = {
        "image": (0, 2, "camera\nimage", PLAIN),
        "scan": (0, 0, "LiDAR\nscan", PLAIN),
        "r": (1, 2, "image branch, $F_r$\n(lesson 07)", IMAGE),
        "v": (1, 1, "voxel branch, $F_v$\n(05, 06)", VOXEL),
        "s": (1, 0, "sequence branch, $F_s$\n(02, 03, 04)", SEQUENCE),
        "rv": (2.2, 2, "image-voxel\nfusion (08)", IMAGE),
        "sv": (2.2, 0, "sequence-voxel\nfusion (08)", SEQUENCE),
        "P_r": (3.3, 2.3, "image head, $P_r$", IMAGE),
        "P_f": (3.3, 1.45, "fused head", PLAIN),
        "P_v": (3.3, 0.65, "student head, $P_v$", VOXEL),
        "P_s": (3.3, -0.3, "sequence head, $P_s$", SEQUENCE),
        "loss": (4.5, 1, "losses: labels\nand KL (09)", PLAIN),
    }
    chains = ["scan v P_v loss", "image r rv P_r loss", "scan s sv P_s loss", "v rv P_f loss"]
    caption = "The whole system. Dashed parts exist only in training."
    _draw(boxes, [*chains, "v sv P_f", "v P_f"], caption, 4, "image r s rv sv P_r P_s P_f loss")


def show_unet() -> None:
    """Cylinder3D's U shape."""
    boxes = {
        "in": (-0.1, 4, "point network,\ncontext block", PLAIN),
        "bottom": (2.5, 0.1, "30 × 23 × 8 grid", PLAIN),
        "out": (5.1, 4, "DDCM,\nhead", PLAIN),
    }
    for level, grid in enumerate(
        ["480 × 360 × 32", "240 × 180 × 16", "120 × 90 × 8", "60 × 45 × 8"]
    ):
        boxes[f"d{level}"] = (1 + 0.28 * level, 4 - level, f"Down {level + 1}\n{grid}", VOXEL)
        boxes[f"u{level}"] = (4 - 0.28 * level, 4 - level, f"Up {4 - level}\n{grid}", VOXEL)
    chains = ["in d0 d1 d2 d3 bottom u3 u2 u1 u0 out", *(f"d{i} u{i}" for i in range(4))]
    _draw(boxes, chains, "Cylinder3D. The long level arrows are skip connections.", 4.2)


def show_fusion() -> None:
    """The two streams of the fusion module."""
    boxes: dict[str, Box] = {}
    for y, own, other, colour in [(1, "s", "v", SEQUENCE), (0, "v", "s", VOXEL)]:
        boxes[f"{own}1"] = (0.2, y, f"$F_{own}$", colour)
        boxes[f"{own}2"] = (1, y, f"self-attention\ngives $F_{{{own}2}}$", colour)
        boxes[f"{own}3"] = (2.3, y, f"cross-attention\ngives $F_{{{own}3}}$", colour)
        boxes[f"{own}4"] = (3.4, y, f"MLP, BatchNorm\ngives $F_{{{other}-{own}}}$", colour)
    caption = "Fusion. Each crossing arrow carries one stream's keys and values to the other."
    _draw(boxes, ["s1 s2 s3 s4", "v1 v2 v3 v4", "s2 v3", "v2 s3"], caption, 2.4)
