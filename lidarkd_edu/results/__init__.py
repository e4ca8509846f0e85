"""Recorded measurements. docs/results.md and lesson 12 are drawn from these files."""

import json
from pathlib import Path
from typing import Any

AMOUNTS = {
    "10 clicks a class": "clicks_10",
    "100 clicks a class": "clicks_100",
    "all labels": "all_labels",
}
"""The ablations of alone, self-training and distilled, by how many labels they had."""


def recorded(name: str) -> dict[str, Any]:
    """Return one of this folder's files: an ablation's results.json, or what a script measured."""
    return json.loads(Path(__file__).with_name(f"{name}.json").read_bytes())
