"""Where the lessons keep what a learner makes."""

import os
from pathlib import Path


def work_folder() -> Path:
    """The folder of the answers, runs and downloads: LIDARKD_WORK, or else the notebook's own."""
    return Path(os.environ.get("LIDARKD_WORK", "")).expanduser()
