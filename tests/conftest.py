import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

from lidarkd_edu import cli, load_config, train
from lidarkd_edu.data.sample import collate, read_sample
from lidarkd_edu.data.tree import find_frames

SAMPLE = Path(__file__).parents[1] / "data_samples"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def feature_cache(tmp_path_factory, monkeypatch):
    """Each test has its own folder of image features."""
    monkeypatch.setenv("LIDARKD_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder / "features"


@pytest.fixture(scope="session")
def sample():
    """The simulated sample. Do not change it: use `tree` for that."""
    return SAMPLE


@pytest.fixture
def tree(tmp_path):
    """A copy of the simulated sample, in a folder with an awkward name."""
    return shutil.copytree(SAMPLE, tmp_path / "my [data] é")


@pytest.fixture
def lidarkd(monkeypatch, capsys):
    """Run the program. Returns what it printed or, with `fails`, its one message."""

    def run(*args, fails=False):
        monkeypatch.setattr(sys, "argv", ["lidarkd", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        assert bool(stop.value.code) == fails, stop.value.code
        printed = capsys.readouterr()
        run.notes, run.printed = printed.err, printed.out
        return stop.value.code if fails else printed.out

    return run


@pytest.fixture(scope="session")
def real():
    """The 45 real scans."""
    if not os.environ.get("LIDARKD_DATA"):
        pytest.skip("set LIDARKD_DATA to a tree of the 45 real scans")
    return Path(os.environ["LIDARKD_DATA"])


@pytest.fixture(scope="session")
def golden(real):
    """Values from the reference implementations, which are kept beside the real scans."""
    folder = real.resolve().parents[1] / "golden"
    if not folder.is_dir():
        pytest.skip("there is no golden/ folder beside the real scans")
    return folder


@pytest.fixture(scope="session")
def samples():
    """Two simulated scans, cut down to a wedge that is partly in the camera's view."""
    whole = [read_sample(f, load_config("tiny"), camera=True) for f in find_frames(SAMPLE, [0])[:2]]
    return [s.where((s.azimuth > 0.5) & (s.azimuth < 0.9)) for s in whole]


@pytest.fixture
def batch(samples):
    return collate(samples)


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """A short run of the tiny preset, with both teachers."""
    out = tmp_path_factory.mktemp("trained") / "run"
    train(load_config("tiny", train={"steps": 40}), SAMPLE, out, quiet=True)
    return out
