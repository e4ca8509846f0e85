"""Copy the library's code into the notebooks' tagged cells, then run the notebooks and save them.

    python scripts/sync_notebooks.py [NOTEBOOK ...]

A cell tagged `sync:curves:interleave` holds the source of `lidarkd_edu.curves.interleave`.
"""

import inspect
import sys
from pathlib import Path
from pkgutil import resolve_name

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"


def library_source(cell: nbformat.NotebookNode) -> str | None:
    """Return what a tagged cell should hold, or None for any other cell."""
    for tag in cell.metadata.get("tags", []):
        if tag.startswith("sync:"):
            name = "lidarkd_edu." + tag.removeprefix("sync:")
            file = name.split(":")[0].replace(".", "/")
            source = inspect.getsource(resolve_name(name)).rstrip()
            return f"# The library's own code, from {file}.py. Edit it and run on.\n{source}"
    return None


def main(paths: list[Path]) -> None:
    for path in paths:
        notebook = nbformat.read(path, as_version=4)
        for cell in notebook.cells:
            cell.source = library_source(cell) or cell.source
        where = {"metadata": {"path": path.parent}}
        NotebookClient(
            notebook, kernel_name="python3", record_timing=False, resources=where
        ).execute()
        nbformat.write(notebook, path)
        print("Saved", path.name)


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]] or sorted(NOTEBOOKS.glob("*.ipynb")))
