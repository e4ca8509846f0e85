"""Our diagrams of the architecture and its parts."""

from collections.abc import Mapping
from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from lidarkd_edu.plots.display import display_figure, new_figure
from lidarkd_edu.plots.views import INK

VOXEL, IMAGE, SEQUENCE, PLAIN = "#cfe3ff", "#ffe2bf", "#d3f0d0", "#eef1f5"
Box = tuple[float, float, str, str]
"""x, y, text and colour."""


def _draw(
    boxes: Mapping[str, Box], chains: list[str], caption: str, height: float, dashed: str = ""
) -> None:
    figure = new_figure(9.5, height)
    axes = figure.add_subplot()
    axes.set_title(caption, loc="left", fontsize=10)
    draw_boxes(axes, boxes, chains, dashed)
    display_figure(figure, caption)


def draw_boxes(axes: Axes, boxes: Mapping[str, Box], chains: list[str], dashed: str = "") -> None:
    """Draw boxes, and arrows along each chain of box names. Boxes named in `dashed` are dashed."""
    xs, ys = [box[0] for box in boxes.values()], [box[1] for box in boxes.values()]
    axes.set(xlim=(min(xs) - 0.5, max(xs) + 0.5), ylim=(min(ys) - 0.45, max(ys) + 0.45))
    axes.set_axis_off()
    frames = {}
    for name, (x, y, text, colour) in boxes.items():
        line = "--" if name in dashed.split() else "-"
        frame = {"boxstyle": "round,pad=0.45", "facecolor": colour, "edgecolor": INK, "ls": line}
        frames[name] = axes.text(x, y, text, ha="center", va="center", fontsize=9, bbox=frame)
    figure = axes.figure
    assert isinstance(figure, Figure)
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
        "in": (-0.1, 4, "point network,\nfirst block", PLAIN),
        "bottom": (2.5, 0.1, "30 × 23 × 8 grid", PLAIN),
        "out": (5.1, 4, "DDCM,\nhead", PLAIN),
    }
    for level, grid in enumerate(
        ["480 × 360 × 32", "240 × 180 × 16", "120 × 90 × 8", "60 × 45 × 8"]
    ):
        boxes[f"d{level}"] = (1 + 0.28 * level, 4 - level, f"Down {level + 1}\n{grid}", VOXEL)
        boxes[f"u{level}"] = (4 - 0.28 * level, 4 - level, f"Up {4 - level}\n{grid}", VOXEL)
    chains = ["in d0 d1 d2 d3 bottom u3 u2 u1 u0 out", *(f"d{i} u{i}" for i in range(4))]
    _draw(boxes, chains, "Cylinder3D. The long horizontal arrows are skip connections.", 4.2)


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


def show_block() -> None:
    """A transformer block, with its two identity paths."""
    boxes = {
        "x": (0.2, 0, "$x$", PLAIN),
        "n1": (0.7, 1, "LayerNorm", SEQUENCE),
        "att": (1.7, 1, "attention\nin patches", SEQUENCE),
        "y": (2.3, 0, "add: $y$", PLAIN),
        "n2": (2.9, 1, "LayerNorm", SEQUENCE),
        "mlp": (3.9, 1, "MLP on\neach token", SEQUENCE),
        "out": (4.5, 0, "add: output", PLAIN),
    }
    caption = "A block. The lower path carries x unchanged, and the upper ones add to it."
    _draw(boxes, ["x n1 att y n2 mlp out", "x y out"], caption, 2.2)


def show_small_unet() -> None:
    """The U-Net of the small presets, with three levels."""
    boxes: dict[str, Box] = {
        "in": (-0.1, 2, "voxel\nfeatures", PLAIN),
        "out": (5.1, 2, "to the\nhead", PLAIN),
    }
    boxes["d0"] = (1.1, 2, "widen[0]\ndowns[0]", VOXEL)
    for level, x in [(1, 1.5), (2, 2.5)]:
        boxes[f"d{level}"] = (x, 2 - level, f"average, widen[{level}]\ndowns[{level}]", VOXEL)
    for level, x in [(0, 3.9), (1, 3.5)]:
        boxes[f"u{level}"] = (x, 2 - level, f"narrow[{level}], copy, add\nups[{level}]", VOXEL)
    caption = "A U-Net of three levels. Each row has a grid half as fine as the one above."
    _draw(boxes, ["in d0 d1 d2 u1 u0 out", "d0 u0", "d1 u1"], caption, 3.2)


def show_stride(occupied: list[int], size: int) -> None:
    """A strided convolution in 1D: which outputs read the `occupied` ones of `size` inputs."""
    boxes = {f"i{i}": (i, 1.0, f"in {i}", VOXEL if i in occupied else "w") for i in range(size)}
    links = [(i, o) for i in occupied for o in range(size // 2) if abs(2 * o - i) <= 1]
    read = {o for _, o in links}
    boxes |= {
        f"o{o}": (2 * o, 0, f"out {o}", VOXEL if o in read else "w") for o in range(size // 2)
    }
    caption = "A strided convolution. Blue cells are occupied."
    _draw(boxes, [f"i{i} o{o}" for i, o in links], caption, 2.0)


def show_pinhole() -> None:
    """A pinhole camera, with its two similar triangles."""
    figure, caption = new_figure(7, 3), "A pinhole camera: the two triangles have the same shape"
    axes = figure.add_subplot()
    axes.fill([0, 10, 10], [0, 0, 3], color=VOXEL)
    axes.fill([0, 4, 4], [0, 0, 1.2], color=IMAGE)
    axes.plot([0, 10], [0, 3], [0, 11], [0, 0], color=INK, linewidth=1)
    axes.plot([4, 4], [-1.2, 2.4], color=INK, linewidth=3)
    axes.plot([0, 4, 10], [0, 1.2, 3], "o", color="tab:red")
    for start, end, name in [(0, 4, "$f$"), (0, 10, "$Z$")]:
        y = -0.3 if end == 4 else -1.6
        axes.annotate("", (start, y), (end, y), arrowprops={"arrowstyle": "<->", "color": INK})
        axes.text(end / 2, y - 0.4, name, ha="center")
    notes = [(-1.5, 0.25, "pinhole"), (3.5, 2.6, "image"), (9.4, 3.25, "point"), (10.2, 1.4, "$X$")]
    for x, y, text in [*notes, (4.2, 0.45, "$f\\,X / Z$")]:
        axes.text(x, y, text)
    axes.set(xlim=(-1.7, 11.2), ylim=(-2.2, 3.7))
    axes.set_axis_off()
    axes.set_title(caption, loc="left", fontsize=10)
    display_figure(figure, caption)
