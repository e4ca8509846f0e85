"""Running `lidarkd` from a lesson, with the kernel's own Python."""

import os
import subprocess
import sys

from lidarkd_edu.support.errors import LidarKDError


def plain_environment() -> dict[str, str]:
    """A kernel forces colours on, which would fill a child's messages with bars and escapes."""
    return {name: value for name, value in os.environ.items() if name != "FORCE_COLOR"}


def lidarkd(*words: object) -> None:
    """Run the command as a terminal would. If it fails, its message is raised."""
    command = [sys.executable, "-X", "utf8", "-m", "lidarkd_edu", *map(str, words)]
    result = subprocess.run(
        command, capture_output=True, encoding="utf-8", errors="replace", env=plain_environment()
    )
    if result.returncode:
        raise LidarKDError(result.stderr.strip())
