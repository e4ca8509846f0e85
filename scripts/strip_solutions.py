"""Write copies of the notebooks without their solutions, to hand to a class.

python scripts/strip_solutions.py FOLDER
"""

from argparse import ArgumentParser
from pathlib import Path

import nbformat

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"


def main() -> None:
    parser = ArgumentParser(description="Copy the notebooks without their solutions.")
    parser.add_argument("folder", type=Path, help="where to write the copies")
    out, paths = parser.parse_args().folder, sorted(NOTEBOOKS.glob("*.ipynb"))
    for path in paths:
        if (out / path.name).exists():
            parser.error(f"{out / path.name} exists and may hold someone's work. Use a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    for path in paths:
        notebook = nbformat.read(path, as_version=4)
        notebook.cells = [c for c in notebook.cells if "solution:" not in str(c.metadata)]
        nbformat.write(notebook, out / path.name)
    print(f"Wrote {len(paths)} notebooks to {out}")


if __name__ == "__main__":
    main()
