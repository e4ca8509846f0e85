"""The package's shape, as docs/architecture.md describes it."""

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "lidarkd_edu"
CONCEPTS = {"curves", "serialization", "pooling", "fusion", "losses", "metrics"}


def imported_by(name):
    files = [*PACKAGE.glob(f"{name}.py"), *PACKAGE.glob(f"{name}/**/*.py")]
    text = "".join(file.read_text("utf-8") for file in files)
    assert text
    return set(re.findall(r"^ *from lidarkd_edu(?:\.| import )(\w+)", text, re.M)) - {name}


def test_the_top_of_the_package_stays_small():
    assert len(list(PACKAGE.glob("[a-z]*.py"))) <= 15


@pytest.mark.parametrize(
    ("name", "allowed"),
    [
        ("support", set()),
        ("sparse", set()),
        ("config", {"classes", "support"}),
        *((concept, CONCEPTS | {"sparse"}) for concept in sorted(CONCEPTS)),
        ("data", {"batch", "classes", "config", "sparse", "support"}),
        ("branches", CONCEPTS | {"sparse", "batch", "config", "support"}),
    ],
)
def test_imports_run_one_way(name, allowed):
    assert imported_by(name) <= allowed
