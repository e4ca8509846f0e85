"""Recorded measurements. docs/results.md and lesson 12 are drawn from these files."""

import json
from pathlib import Path
from typing import Any, Literal


def recorded(name: Literal["ablation", "no_shortcut", "student"]) -> dict[str, Any]:
    """Return an ablation's results.json, or what scripts/measure_student.py wrote."""
    return json.loads(Path(__file__).with_name(f"{name}.json").read_bytes())
