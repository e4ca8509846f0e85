"""Two CPU processes, with five scans of unequal size to train on and three to score."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.tree import find_frames
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.training.loader import Loader
from tests.helpers import read_log, same_tensors, short, with_small_encoder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="torchrun is tried on Linux only")


def torchrun(*args, ok=True):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launcher, *meeting, *map(str, args)],
        capture_output=True,
        text=True,
        timeout=400,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert (done.returncode == 0) == ok, done.stderr
    return done


@pytest.fixture(scope="module")
def uneven(sample, tmp_path_factory):
    data = shutil.copytree(sample, tmp_path_factory.mktemp("uneven") / "data")
    frames = find_frames(data, [0])
    frames[0].scan.unlink()
    for frame in frames[1:4]:
        frame.image.unlink()
    np.fromfile(frames[1].scan, "<f4")[:40].tofile(frames[1].scan)
    np.fromfile(frames[1].labels, "<u4")[:10].tofile(frames[1].labels)
    for folder, suffix in [("velodyne", "bin"), ("labels", "label")]:
        name = f"{folder}/000005.{suffix}"
        shutil.copy(data / "sequences/00" / name, data / "sequences/08" / name)
    return data


@pytest.fixture(scope="module")
def runs(uneven, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    torchrun(Path(__file__).with_name("two_processes.py"), uneven, out)
    return out


@pytest.mark.parametrize("name", ["plain", "synced"])
def test_both_keep_equal_weights_through_skipped_steps(runs, name):
    assert same_tensors(*(runs / f"{name}-{rank}.safetensors" for rank in (0, 1)))
    log = read_log(runs / name)
    causes = [line.get("skipped", "")[:10] for line in log]
    assert causes == ["", "not finite", "out of mem", "out of mem", "", "", "", ""]
    assert {line["world_size"] for line in log} == {2}


@pytest.mark.parametrize("rank", [0, 1])
def test_the_threads_that_carried_messages_end_before_python_does(runs, rank):
    before, after = map(int, (runs / f"carriers-{rank}").read_text().split())
    assert after < before


def test_the_first_process_keeps_the_clock(runs):
    *earlier, last = [line["seconds"] for line in read_log(runs / "timed")]
    assert max(earlier, default=0) <= 0.6 <= last


def test_two_score_exactly_as_one(runs, uneven, lidarkd):
    evaluate = ["evaluate", uneven, "--model", runs / "plain", "--json", "--device", "cpu"]
    alone = json.loads(lidarkd(*evaluate))
    assert (
        alone["scans"] == 3
        and alone.items() <= json.loads((runs / "plain/scores.json").read_text()).items()
    )
    assert alone == json.loads(torchrun("-m", "lidarkd_edu", *evaluate).stdout)


def test_processes_and_accumulation_share_out_one_stream(sample):
    def second_step(rank, size, **train):
        batches = TrainingBatches(find_frames(sample, [0]), short(train=train))
        loader = Loader(batches, ProcessGroup(torch.device("cpu"), rank, size), first_step=1)
        return [batch.points for batch in loader.next_step()]

    (whole,) = second_step(0, 1, batch_size=4)
    (a, c), (b, d) = (second_step(rank, 2, batch_size=1, accumulate=2) for rank in (0, 1))
    assert torch.equal(torch.cat([a, b, c, d]), whole)


def test_two_share_the_encoding_and_follow_a_camera_teacher(tree, tmp_path, feature_cache):
    for frame in find_frames(tree, [0])[2:]:
        frame.labels.unlink()
    settings = {"teachers": "auto", "few_labels": with_small_encoder(tree), "train": {"workers": 1}}
    (config := tmp_path / "c.yaml").write_text(json.dumps(settings))
    options = ["--preset", "tiny", "--config", config, "--steps", 4, "--device", "cpu"]
    torchrun("-m", "lidarkd_edu", "train", tree, "--out", tmp_path / "run", *options)
    log = read_log(tmp_path / "run")
    assert [line["world_size"] for line in log] == [2] * 4 and log[-1]["distill_camera"] > 0
    assert len(list(feature_cache.iterdir())) == 8
