"""Copy code into the notebooks' tagged cells, then run the notebooks and save them.

    python scripts/sync_notebooks.py [NOTEBOOK ...] [--stills DATA]

| a cell tagged | holds |
| `sync:curves:interleave` | the source of `lidarkd_edu.curves.interleave` |
| `exercise:NAME`, `solution:NAME` | the stub, and the answer, from `course/solutions.py` |
| `real-still` | with --stills, the figure that the cell tagged `still` draws from real scans |
"""

import ast
import inspect
import os
from argparse import ArgumentParser
from copy import deepcopy
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode

from lidarkd_edu.course.marking.exercises import EXERCISES
from lidarkd_edu.plots.display import PLOTLY, SCRIPT

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"


def library_source(cell: NotebookNode) -> str | None:
    """Return what a tagged cell should hold, or None for any other cell."""
    for kind, _, name in (tag.partition(":") for tag in cell.metadata.get("tags", [])):
        if kind == "sync":
            file = "lidarkd_edu/" + name.split(":")[0].replace(".", "/")
            source = inspect.getsource(resolve_name(f"lidarkd_edu.{name}")).rstrip()
            return f"# The library's own code, from {file}.py. Edit it and run on.\n{source}"
        if kind == "exercise":
            return f"%%answer {name}\n{stub(EXERCISES[name].solution)}"
        if kind == "solution":
            code = f"```python\n{EXERCISES[name].solution}\n```"
            return f"<details><summary>Solution</summary>\n\n{code}\n\n</details>"
    return None


def stub(solution: str) -> str:
    """Keep each function's signature and docstring, and a class's call of its parent."""
    lines = solution.splitlines()
    functions = [n for n in ast.walk(ast.parse(solution)) if isinstance(n, ast.FunctionDef)]
    for function in sorted(functions, key=lambda node: -node.lineno):
        first = function.body[0]
        lines[first.end_lineno : function.end_lineno] = [
            " " * first.col_offset + "raise NotImplementedError  # Replace this line."
        ]
    return "\n".join(lines)


def execute(notebook: NotebookNode, data: Path | str | None = None) -> NotebookNode:
    """Run a copy of the notebook as a newcomer would, with no answers and no earlier runs."""
    notebook = deepcopy(notebook)
    if data:
        next(c for c in notebook.cells if c.cell_type == "code").source = f"DATA = {str(data)!r}"
    with TemporaryDirectory() as work:
        client = NotebookClient(
            notebook, kernel_name="python3", record_timing=False, coalesce_streams=True
        )
        client.execute(cwd=work, env=os.environ | {"LIDARKD_WORK": ""})
    notebook.metadata.pop("widgets", None)
    return notebook


def tagged(notebook: NotebookNode, tag: str) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]


def keep_only_stills(notebook: NotebookNode) -> None:
    """A stored 3D scene would trap the wheel, since a notebook's own scripts are not trusted."""
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [o for o in cell.outputs if SCRIPT not in o.get("data", {})]
            for output in cell.outputs:
                output.get("data", {}).pop(PLOTLY, None)


def attach_stills(notebook: NotebookNode, real: NotebookNode) -> None:
    for cell, source in zip(tagged(notebook, "real-still"), tagged(real, "still"), strict=True):
        *_, png = (o.data["image/png"] for o in source.outputs if "image/png" in o.get("data", {}))
        cell.attachments = {"real.png": {"image/png": png}}


def main() -> None:
    parser = ArgumentParser(description="Refresh the notebooks' tagged cells and outputs.")
    parser.add_argument("paths", nargs="*", type=Path, default=sorted(NOTEBOOKS.glob("*.ipynb")))
    parser.add_argument("--stills", type=Path, help="the folder that `lidarkd download` made")
    options = parser.parse_args()
    for path in options.paths:
        notebook = nbformat.read(path, as_version=4)
        for cell in notebook.cells:
            cell.source = library_source(cell) or cell.source
        if options.stills:
            attach_stills(notebook, execute(notebook, options.stills.resolve()))
        keep_only_stills(notebook := execute(notebook))
        nbformat.write(notebook, path)
        print("Saved", path.name)


if __name__ == "__main__":
    main()
