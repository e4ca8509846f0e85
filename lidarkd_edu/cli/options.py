"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lidarkd_edu.support.choices import Engine, Precision, Segments

TREE = "A SemanticKITTI tree: sequences/, the folder that holds it, or that folder's parent."


def _expand(path: Path | None) -> Path | None:
    """Windows' shells leave a "~" as it is, and so do the others after "=" or in quotes."""
    return path and path.expanduser()


def path_argument(text: str, **more: Any) -> Any:
    return typer.Argument(help=text, callback=_expand, **more)


def path_option(text: str, **more: Any) -> Any:
    return typer.Option(help=text, callback=_expand, **more)


Data = Annotated[Path, path_argument(TREE)]
Model = Annotated[
    Path | None,
    path_option("A run folder or its student.safetensors.", show_default="the shipped student"),
]
ConfigFile = Annotated[
    Path | None, path_option("A YAML file of changes to the preset, or as_written.")
]
Device = Annotated[
    str | None,
    typer.Option(help="cpu, cuda, cuda:1 or mps.", show_default="cuda if there, else cpu"),
]
EngineOption = Annotated[Engine, typer.Option(help="What runs the sparse convolutions.")]
SegmentsOption = Annotated[Segments, typer.Option(help="What runs the reductions over cells.")]
PrecisionOption = Annotated[Precision, typer.Option(help="The arithmetic of the network.")]
Votes = Annotated[
    int, typer.Option(min=1, max=64, help="Let so many turned copies of each scan vote.")
]
Topic = Annotated[
    str | None,
    typer.Option(help="A recording's topic of point clouds.", show_default="the only one"),
]
Columns = Annotated[
    int | None,
    typer.Option(
        min=3, max=16, help="Values for each point of a .bin or .npy.", show_default="found out"
    ),
]
