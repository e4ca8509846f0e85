"""The notebooks as files. nbval runs them, and compares their outputs."""

import json
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import torch
from nbclient import NotebookClient

from lidarkd_edu.course.checks import verdict
from lidarkd_edu.course.exercises import EXERCISES
from lidarkd_edu.plots.charts import show_bars
from lidarkd_edu.plots.display import PLOTLY
from scripts.sync_notebooks import library_source

ROOT = Path(__file__).parents[1]
PATHS = sorted((ROOT / "notebooks").glob("*.ipynb"))
every_notebook = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)

# For each exercise, a likely slip: what to replace in its solution, and with what.
MISTAKES = {
    "instance_number": (">> 16", "& 0xFFFF"),
    "class_iou": ("either & known", "either"),
    "z_decode": ("[x, y]", "[y, x]"),
    "longest_jump": (".norm(dim=1)", ".abs().sum(1)"),
    "inverse_of": ("return inverse", "return order"),
    "patch_starts": ("min(start, n - size)", "start"),
    "cell_mean": ("cell.bincount(minlength=n_cells)", "len(x)"),
    "cell_softmax": ("score - top[cell]", "score"),
    "cylinder_coordinates": ("atan2(y, x)", "atan2(x, y)"),
    "strided_outputs": ("2 * o - 1, ", ""),
    "count_weights": ("c_out * c_out", "c_in * c_out"),
    "voxel_labels": ("argmax(1)", "argmax(0)"),
    "in_view": ("(c > 0) & ", ""),
    "mirror_pixels": ("width - 1", "width"),
    "attention": (" / K.shape[1] ** 0.5", ""),
    "fill_unpaired": ("full[paired]", "full[: len(F_rv)]"),
    "soft_kl": ("T**2 * ", ""),
    "kl_gradient": ("student.softmax(0) - teacher.softmax(0)", "student - teacher"),
    "snake_curve": ("% 2 == 1", "% 2 == 0"),
    "deployed_share": ("return kept /", "return 1 - kept /"),
    "steps_needed": (" * gpus", ""),
    "vote": (".softmax(2)", ""),
    "gap_in_errors": ("b.var() / len(b)", "0"),
    "lucky_gain": (".min()", ".mean()"),
    "camera_to_lidar": ("-right", "right"),
    "merge_classes": (" & 0xFFFF", ""),
}


def read(path):
    return nbformat.read(path, as_version=4)


def tagged(path, tag):
    return [cell.source for cell in read(path).cells if tag in cell.metadata.get("tags", [])]


def defined_by(source, name):
    names = {"torch": torch, "Tensor": torch.Tensor, "nn": torch.nn, "prod": math.prod}
    exec(source, names := names | {"check": lambda _: None})
    return names[name]


@pytest.mark.parametrize("path", PATHS[1:], ids=lambda path: path.stem)
def test_stubs_wait_solutions_pass_and_mistakes_fail(path):
    stubs, solutions = tagged(path, "exercise"), tagged(path, "solution")
    assert len(stubs) >= 2
    for stub, folded in zip(stubs, solutions, strict=True):
        name = re.match(r"def (\w+)", stub)[1]
        solution = re.fullmatch(r"<details>.*```python\n(.*)```\s*</details>", folded, re.S)[1]
        assert verdict(defined_by(stub, name)) == "not solved yet"
        assert verdict(defined_by(solution, name)) == "correct"
        wrong = verdict(defined_by(solution.replace(*MISTAKES[name]), name))
        assert re.match(r"not right yet.*Input:.*Expected:.*Yours:", wrong, re.S), name


def test_every_exercise_is_in_a_lesson():
    stubs = [stub for path in PATHS for stub in tagged(path, "exercise")]
    assert sorted(re.match(r"def (\w+)", stub)[1] for stub in stubs) == sorted(EXERCISES)


@pytest.mark.parametrize("path", PATHS[1:], ids=lambda path: path.stem)
def test_library_cells_have_not_drifted(path):
    cells = [cell for cell in read(path).cells if library_source(cell)]
    assert cells
    for cell in cells:
        assert cell.source == library_source(cell), "Run scripts/sync_notebooks.py."


@every_notebook
def test_a_notebook_is_executed_and_light(path):
    code = [cell for cell in read(path).cells if cell.cell_type == "code"]
    # nbval would pass a cell with no count unchecked.
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert code[0].source.startswith("DATA = None")
    outputs = [output for cell in code for output in cell.outputs]
    assert not any(output.get("name") == "stderr" for output in outputs)
    figures = [output.data for output in outputs if output.output_type == "display_data"]
    assert figures and all({"image/png", "text/plain"} <= figure.keys() for figure in figures)
    assert sum("scatter3d" in json.dumps(figure.get(PLOTLY)) for figure in figures) <= 4
    assert path.stat().st_size <= 1_500_000
    for link in re.findall(r"\]\((\w+\.ipynb)\)", path.read_text(encoding="utf-8")):
        assert path.with_name(link).exists()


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
        assert "<details>" not in (tmp_path / path.name).read_text(encoding="utf-8")
        assert tagged(tmp_path / path.name, "exercise") == tagged(path, "exercise")
    assert b"may hold someone's work" in subprocess.run(command, capture_output=True).stderr


def test_colab_gets_its_own_renderer(monkeypatch):
    renderers = []
    monkeypatch.setitem(sys.modules, "google.colab", object())
    monkeypatch.setattr("plotly.io.show", lambda _, renderer: renderers.append(renderer))
    show_bars(["a"], {"b": [1]}, "caption", "unit")
    assert renderers == ["colab"]


@pytest.mark.slow
@every_notebook
def test_a_notebook_runs_on_real_scans(path, real, tmp_path):
    notebook = read(path)
    next(
        c for c in notebook.cells if c.cell_type == "code"
    ).source = f"DATA = {str(real.resolve())!r}"
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / path.name)
    assert "The simulated sample:" not in (tmp_path / path.name).read_text(encoding="utf-8")
