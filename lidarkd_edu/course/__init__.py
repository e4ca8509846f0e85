"""What the notebooks need beside the library: their data, and the checks of their exercises."""

from typing import Any

from lidarkd_edu.course.answers import answer_cell, built
from lidarkd_edu.course.marking.checks import check
from lidarkd_edu.course.marking.difference import agree
from lidarkd_edu.course.scans import NAMES, LessonData, nearest_of

__all__ = ["NAMES", "LessonData", "agree", "built", "check", "nearest_of"]


def load_ipython_extension(shell: Any) -> None:
    """`%reload_ext lidarkd_edu.course` adds the cell magic `%%answer NAME`."""

    def answer(name: str, cell: str) -> None:
        shell.push(answer_cell(name.strip(), cell))

    shell.register_magic_function(answer, "cell")
