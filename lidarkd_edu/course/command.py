"""Running `lidarkd` from a lesson, with the kernel's own Python."""

import subprocess
import sys

from lidarkd_edu.support.errors import LidarKDError


def lidarkd(*words: object) -> None:
    """Run the command as a terminal would. If it fails, its message is raised."""
    command = [sys.executable, "-X", "utf8", "-m", "lidarkd_edu", *map(str, words)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if result.returncode:
        raise LidarKDError(result.stderr.strip())
