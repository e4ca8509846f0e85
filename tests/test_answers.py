"""A learner's file of answers: it only grows, it serves later lessons, and it can be marked."""

import re

import pytest
import torch

from lidarkd_edu import LidarKDError
from lidarkd_edu.course import built
from lidarkd_edu.course.answers import answer_cell
from lidarkd_edu.course.capstone import OwnParts
from lidarkd_edu.course.marking.exercises import EXERCISES, SOLUTIONS
from lidarkd_edu.sparse.voxels import Voxels
from scripts.sync_notebooks import stub

RIGHT = "def lucky_gain(scores):  # Größte Lücke\n    return scores.max() - scores.min()\n"
ALSO_RIGHT = "def lucky_gain(scores):\n    return (scores[:, None] - scores).max()\n"
WRONG = "def lucky_gain(scores):\n    return scores.max()\n"
CONV, UNET = (EXERCISES[name].solution for name in ("SparseConv", "UNet"))


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("LIDARKD_WORK", str(tmp_path / "my work"))
    return tmp_path / "my work/my_answers.py"


def test_only_new_right_answers_are_saved_and_the_file_only_grows(file, capsys):
    for cell in (stub(EXERCISES["lucky_gain"].solution), WRONG):
        answer_cell("lucky_gain", cell)
    assert not file.exists()
    answer_cell("lucky_gain", RIGHT)
    with file.open("a") as own:
        own.write("\n# %% My own remark, with no end of line")
    before = file.read_bytes()
    for cell in (RIGHT, WRONG):
        answer_cell("lucky_gain", cell)
    assert file.read_bytes() == before
    for cell in (ALSO_RIGHT, RIGHT):
        answer_cell("lucky_gain", cell)
    assert file.read_bytes().startswith(before)
    assert file.read_text("utf-8").count("def lucky_gain") == 3
    assert capsys.readouterr().out.count("correct, and saved") == 4


def test_a_fresh_lesson_finds_the_saved_answer(capsys):
    answer_cell("lucky_gain", RIGHT)
    found = answer_cell("lucky_gain", stub(EXERCISES["lucky_gain"].solution))
    assert found["lucky_gain"](torch.tensor([1, 4])) == 3
    assert "solved earlier" in capsys.readouterr().out


def test_an_answer_may_use_earlier_ones_and_is_told_that_the_notebook_is_out_of_sight(capsys):
    cell = "def lucky_gain(scores):\n    return longest_jump(scores.sort().values[[0, -1], None])"
    answer_cell("lucky_gain", cell)
    assert "sees only its own cell" in capsys.readouterr().out
    answer_cell("longest_jump", EXERCISES["longest_jump"].solution)
    answer_cell("lucky_gain", cell)
    assert "lucky_gain: correct" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "cell", "words"),
    [
        ("luck", RIGHT, "No exercise is called 'luck'"),
        ("lucky_gain", RIGHT.replace("lucky_gain", "mine"), "does not define `lucky_gain`"),
        ("lucky_gain", RIGHT + "A = torch.ones(3)", "defines `A`, which your other answers"),
        ("mean_iou", "x = 1", "does not define `mean_iou`"),
        ("lucky_gain", "def lucky_gain(scores)\n    pass", "SyntaxError.*line 2"),
        (
            "lucky_gain",
            RIGHT + "lucky_gain(data)",
            r"(?s)line 4, `lucky_gain\(data\)`.*its own cell",
        ),
    ],
)
def test_a_cell_that_cannot_be_checked_says_why(name, cell, words, file):
    with pytest.raises(LidarKDError, match=words):
        answer_cell(name, cell)
    assert not file.exists()


@pytest.mark.parametrize("saved", [["SparseConv"], ["UNet"], ["UNet", "SparseConv"], []])
def test_the_unet_runs_on_whichever_convolution_counts(saved, capsys):
    for name in saved:
        answer_cell(name, EXERCISES[name].solution)
    unet = built("UNet")(4, (4, 4))
    owners = {"UNet": type(unet), "SparseConv": type(unet.downs[0].convs[0])}
    assert {name for name in owners if owners[name].__module__ == "my_answers"} == set(saved)
    said = [f"your {n}." if n in saved else f"our {n}: yours is not solved yet." for n in owners]
    assert capsys.readouterr().out.splitlines()[-2:] == [f"Using {s}" for s in reversed(said)]


def test_a_build_that_was_spoilt_by_hand_makes_way_and_takes_no_other_with_it(file):
    answer_cell("SparseConv", CONV)
    answer_cell("UNet", UNET)
    file.write_text(file.read_text().replace("keys[:, None] + (", "keys[:, None] - ("))
    my = OwnParts()
    voxels, _ = Voxels.occupied_by(torch.randint(4, (20, 3)), torch.zeros(20).long(), (4, 4, 4))
    my.UNet(4, (4, 4))(torch.randn(len(voxels), 4), voxels)
    assert my.calls == {"UNet": 1, "SparseConv": 6}
    lines = [" ".join(line.split()) for line in repr(my).splitlines()]
    assert lines[4:6] == [
        "05 our SparseConv called 6 times (yours is not right yet)",
        "06 your UNet called 1 time",
    ]


def test_a_slip_in_one_section_costs_no_other_answer(file, lidarkd, capsys):
    answer_cell("lucky_gain", RIGHT)
    lines = file.read_text("utf-8").count("\n")
    with file.open("a") as own:
        own.write("# %% 11 warm-up vote\ndef vote(logits)\n# %% mine\nprint(logits)\n")
    answer_cell("SparseConv", CONV)
    said = capsys.readouterr().out
    assert f"line {lines + 2})" in said and f"line {lines + 4}, `print(logits)`" in said
    assert "SyntaxError" in lidarkd("mark", file, fails=True)
    assert "1 of 10 builds, 1 of 27 warm-ups" in lidarkd.printed


def test_mark_lists_what_is_done(file, lidarkd, capsys):
    answer_cell("SparseConv", CONV)
    capsys.readouterr()
    with file.open("a") as own:
        own.write(f"{WRONG}from lidarkd_edu.course.solutions import mean_iou\nprint('noise')\n")
    lines = [" ".join(line.split()) for line in lidarkd("mark", file, SOLUTIONS).splitlines()]
    own, ours = lines[: len(lines) // 2], lines[len(lines) // 2 :]
    assert {"05 build SparseConv correct", "01 build mean_iou not solved yet"} <= set(own)
    assert any(line.startswith("12 warm-up lucky_gain not right yet: the result") for line in own)
    assert own[-1].endswith("1 of 10 builds, 0 of 27 warm-ups") and "noise" not in own
    assert ours[-1].endswith("10 of 10 builds, 27 of 27 warm-ups")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (RIGHT.encode("utf-16"), "not in UTF-8"),
        (b"x = 1\ndef broken(:\n", "SyntaxError.*line 2"),
        (b"import sys\nsys.exit(3)\n", r"line 2, `sys.exit\(3\)`"),
    ],
)
def test_a_file_that_cannot_be_run_is_named_and_the_others_are_marked(
    content, words, tmp_path, lidarkd
):
    bad, windows = tmp_path / "bad.py", tmp_path / "windows.py"
    windows.write_bytes(RIGHT.replace("\n", "\r\n").encode("utf-8-sig"))
    if content:
        bad.write_bytes(content)
    message = lidarkd("mark", bad, windows, fails=True)
    assert re.search(words, message) and "bad.py" in message
    assert "1 of 27 warm-ups" in lidarkd.printed
