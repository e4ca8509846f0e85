"""What the notebooks need beside the library: their data, and the checks of their exercises."""

from lidarkd_edu.course.checks import check
from lidarkd_edu.course.scans import NAMES, LessonData

__all__ = ["NAMES", "LessonData", "check"]
