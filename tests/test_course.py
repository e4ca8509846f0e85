"""The notebooks as files. nbval runs them, and compares their outputs."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from lidarkd_edu.course.marking.exercises import BUILDS, EXERCISES, SOLUTIONS
from scripts.sync_notebooks import execute, library_source, tagged

ROOT = Path(__file__).parents[1]
PATHS = sorted((ROOT / "notebooks").glob("*.ipynb"))
every_notebook = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
every_lesson = pytest.mark.parametrize("path", PATHS[1:], ids=lambda path: path.stem)


def read(path):
    return nbformat.read(path, as_version=4)


def tags(cell):
    return cell.metadata.get("tags", [])


def printed(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return "\n".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs)


@every_lesson
def test_each_exercise_has_its_stub_then_a_hint_then_its_solution(path):
    names = [name for name, exercise in EXERCISES.items() if exercise.lesson == path.name[:2]]
    found = [tag for cell in read(path).cells for tag in tags(cell) if re.match("ex|hint|sol", tag)]
    assert found == [tag for n in names for tag in (f"exercise:{n}", "hint", f"solution:{n}")]
    assert len(names) >= 2 and not set(names[:-1]) & set(BUILDS)


@every_lesson
def test_copied_code_has_not_drifted(path):
    for cell in filter(library_source, read(path).cells):
        assert cell.source == library_source(cell), "Run scripts/sync_notebooks.py."


@every_lesson
def test_later_cells_call_the_editable_copy_and_not_the_library(path):
    code = [cell for cell in read(path).cells if cell.cell_type == "code"]
    copies = {t.split(":")[2]: n for n, cell in enumerate(code) for t in tags(cell) if "sync:" in t}
    assert copies
    for name, place in copies.items():
        assert any(re.search(rf"(?<![.\w]){name}[(),]", c.source) for c in code[place + 1 :]), name
        assert not any(re.search(rf"import .*\b{name}\b|\.{name}\(", c.source) for c in code), name


@every_notebook
def test_a_notebook_is_executed_and_light(path):
    code = [cell for cell in read(path).cells if cell.cell_type == "code"]
    # nbval would pass a cell with no count unchecked.
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert code[0].source.startswith("DATA = None")
    outputs = [output for cell in code for output in cell.outputs]
    assert not any(output.get("name") == "stderr" for output in outputs)
    figures = [output.data for output in outputs if output.output_type == "display_data"]
    assert figures and all(figure.keys() == {"image/png", "text/plain"} for figure in figures)
    assert sum(len(re.findall(r"show_(classes|groups|values)\(", c.source)) for c in code) <= 4
    assert path.stat().st_size <= 1_500_000
    for cell in code:  # A failure must say what is wrong.
        nodes = ast.walk(ast.parse(re.sub(r"(?m)^%.*", "", cell.source)))
        assert all(node.msg for node in nodes if isinstance(node, ast.Assert))


@every_notebook
def test_a_notebook_has_a_credited_real_still_a_paper_and_no_dead_link(path):
    (still,) = tagged(read(path), "real-still")
    assert still.attachments["real.png"]["image/png"] and "Behley et al., 2019" in still.source
    text = "\n".join(cell.source for cell in read(path).cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"(?s)```.*?```", "", text))
    assert any(link.startswith("https://") for link in links)
    lessons = {link for link in links if not link.startswith(("https://", "attachment:"))}
    assert lessons <= {other.name for other in PATHS}
    assert path != PATHS[0] or len(lessons) == len(PATHS) - 1


def test_the_capstone_calls_every_build_and_reaches_the_librarys_score(tmp_path):
    # Each function notes that it ran, so this does not rest on the capstone's own count.
    tree = ast.parse(SOLUTIONS.read_text(encoding="utf-8"))
    for build in (node for node in tree.body if getattr(node, "name", "") in BUILDS):
        function = build.body[-1] if isinstance(build, ast.ClassDef) else build
        function.body.insert(0, ast.parse(f"torch.ran.add({build.name!r})").body[0])
    (tmp_path / "my_answers.py").write_text(ast.unparse(tree), encoding="utf-8")

    notebook, new_cell = read(PATHS[10]), nbformat.v4.new_code_cell
    loading = next(cell for cell in notebook.cells if "my = OwnParts()" in cell.source)
    loading.source = loading.source.replace("OwnParts()", "OwnParts()\ntorch.ran.clear()")
    notebook.cells = [new_cell("import torch; torch.ran = set()"), *notebook.cells]
    notebook.cells.append(new_cell("print('ran:', *sorted(torch.ran))"))
    NotebookClient(notebook).execute(cwd=tmp_path, env=os.environ | {"LIDARKD_WORK": ""})

    text = printed(notebook)
    assert f"ran: {' '.join(sorted(BUILDS))}\n" in text
    assert re.findall(r"your (\w+) +called [1-9]", text) == BUILDS
    own, library = map(float, re.findall(r"mIoU in this run: (\S+)", text))
    assert own > 0.85 * library > 35


def test_a_changed_number_fails_nbval(tmp_path):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    ignore = shutil.ignore_patterns("*.ipynb", "__pycache__")
    folder = shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks", ignore=ignore)
    notebook = read(PATHS[1])
    nbformat.write(notebook, folder / "same.ipynb")
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    number = next(i for i, cell in enumerate(code) if "mIoU 0.69" in str(cell.outputs))
    code[number].outputs[0].text = code[number].outputs[0].text.replace("0.69", "0.68")
    nbformat.write(notebook, folder / "changed.ipynb")

    command = [sys.executable, "-m", "pytest", "notebooks", "--color=no"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"^FAILED notebooks.(\S+::Cell \d+)", report, re.M) == [
        f"changed.ipynb::Cell {number}"
    ]
    assert "Cell outputs differ" in report and f"{2 * len(code) - 1} passed" in report


def test_solutions_can_be_stripped(tmp_path):
    command = [sys.executable, ROOT / "scripts/strip_solutions.py", tmp_path]
    subprocess.run(command, check=True)
    for path in PATHS:
        kept = [cell for cell in read(path).cells if "<summary>Solution" not in cell.source]
        assert read(tmp_path / path.name).cells == kept
    assert b"may hold someone's work" in subprocess.run(command, capture_output=True).stderr


@pytest.mark.slow
@every_notebook
def test_a_notebook_runs_on_real_scans(path, real, monkeypatch):
    monkeypatch.setenv("LIDARKD_DATA", str(real.resolve()))
    assert "The simulated sample:" not in printed(execute(read(path), "real"))
