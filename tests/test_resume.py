"""Nothing is lost: stopping, resuming, and all that can go wrong in a long run."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from itertools import count

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lidarkd_edu import LidarKDError, load_config, train
from lidarkd_edu.losses import forward_kl
from lidarkd_edu.pooling import GridPool
from lidarkd_edu.student import Student
from lidarkd_edu.training import trainer
from tests.helpers import PROGRAM, read_log, same_runs, same_tensors, short

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
CPU = {"device": "cpu", "quiet": True}


@pytest.fixture
def at_pass(monkeypatch):
    """`at_pass({2: f})` lets f change the loss terms of the third forward pass, or raise."""
    loss_terms = trainer.loss_terms

    def install(faults):
        numbers = count()
        monkeypatch.setattr(
            trainer, "loss_terms", lambda *a: faults.get(next(numbers), dict)(loss_terms(*a))
        )

    return install


def interrupt(terms):
    signal.raise_signal(signal.SIGINT)
    return terms


def crash(terms):
    raise ZeroDivisionError


def poison(terms):
    return terms | {"sup_fused": terms["sup_fused"] * torch.nan}


def exhaust(terms):
    raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.fixture(scope="module")
def unbroken(sample, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    train(short(4), sample, out, **CPU)
    return out


@pytest.fixture
def stopped(at_pass, sample, tmp_path):
    """The same run, after Ctrl-C in its second step."""
    at_pass({1: interrupt})
    with pytest.raises(KeyboardInterrupt):
        train(short(4), sample, tmp_path / "run", **CPU)
    at_pass({})
    assert len(read_log(tmp_path / "run")) == 2
    return tmp_path / "run"


def test_two_and_two_steps_equal_four_wherever_the_folders_go(lidarkd, stopped, unbroken, tree):
    moved = stopped.rename(stopped.with_name("moved here"))
    lidarkd("train", tree, "--out", moved, "--resume", "--device", "cpu")
    assert "Resuming after step 2" in lidarkd.notes and same_runs(moved, unbroken)
    seconds = [line["seconds"] for line in read_log(moved)]
    assert seconds == sorted(seconds)
    assert "mIoU" in lidarkd("train", tree, "--out", moved, "--resume", "--device", "cpu")
    assert same_runs(moved, unbroken)  # A finished run stays as it is.


def test_an_error_in_the_middle_of_a_step_loses_nothing(at_pass, sample, unbroken, tmp_path):
    at_pass({2: crash})
    with pytest.raises(ZeroDivisionError):
        train(short(4), sample, tmp_path, **CPU)
    train(short(4), sample, tmp_path, resume=True, **CPU)
    assert same_runs(tmp_path, unbroken)


def test_steps_after_the_checkpoint_are_logged_once(stopped, sample, unbroken):
    with (stopped / "metrics.jsonl").open("a") as log:
        log.write('{"step": 3, "loss": 1}\n{"step": 4, "lo')
    train(short(4), sample, stopped, resume=True, **CPU)
    assert same_runs(stopped, unbroken)


def test_a_changed_setting_is_named(stopped, sample, tree):
    before = (stopped / "checkpoint.safetensors").read_bytes()
    (tree / "sequences/00/labels/000001.label").unlink()
    for config, data, parts, cause in [
        (short(4, loss={"alpha": 0.7}), sample, {}, r"loss.alpha was [\d.]+, and is now 0.7"),
        (short(5), sample, {}, "train.steps was 4, and is now 5"),
        (short(4, train={"batch_size": 1}), sample, {}, "processes was 2, and is now 1"),
        (short(4), tree, {}, "the training data was 6 scans"),
        (short(4), sample, {"pool": GridPool}, "`pool` was not given, and is now GridPool"),
    ]:
        with pytest.raises(LidarKDError, match=cause):
            train(config, data, stopped, resume=True, **parts, **CPU)
    assert (stopped / "checkpoint.safetensors").read_bytes() == before
    smaller = short(4, train={"batch_size": 1, "accumulate": 2, "save_minutes": 1})
    assert train(smaller, sample, stopped, resume=True, **CPU).steps == 4


def test_resuming_without_ones_own_part_is_an_error(sample, tmp_path):
    train(short(1), sample, tmp_path, distill=forward_kl, **CPU)
    with pytest.raises(LidarKDError, match="`distill` was forward_kl, and is now not given"):
        train(short(1), sample, tmp_path, resume=True, **CPU)


def test_minutes_count_only_training_across_a_stop(at_pass, sample, tmp_path):
    config = load_config("tiny", train={"minutes": 0.05}, teachers="none")
    at_pass({1: interrupt})
    with pytest.raises(KeyboardInterrupt):
        train(config, sample, tmp_path, **CPU)
    train(config, sample, tmp_path, resume=True, **CPU)
    *earlier, last = seconds = [line["seconds"] for line in read_log(tmp_path)]
    assert seconds == sorted(seconds) and earlier[-1] <= 3 <= last


@pytest.mark.parametrize("damage", ["cut", "a tensor is gone", "deleted"])
def test_a_damaged_checkpoint_is_never_half_loaded(stopped, sample, damage):
    path, student = (
        stopped / "checkpoint.safetensors",
        (stopped / "student.safetensors").read_bytes(),
    )
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:-100])
    elif damage == "deleted":
        path.unlink()
    else:
        with safe_open(path, "pt") as file:
            notes = file.metadata()
        tensors = {k: v.clone() for k, v in load_file(path).items() if "student.head.bias" not in k}
        save_file(tensors, path, notes)
    with pytest.raises(LidarKDError, match="--init"):
        train(short(4), sample, stopped, resume=True, **CPU)
    assert (stopped / "student.safetensors").read_bytes() == student


def test_a_users_own_config_is_not_taken_for_a_run(sample, tmp_path):
    (tmp_path / "config.yaml").write_text(mine := "teachers: none  # Mine.")
    for resume in (False, True):
        with pytest.raises(LidarKDError, match="another --out"):
            train(short(), sample, tmp_path, resume=resume, **CPU)
    assert (tmp_path / "config.yaml").read_text() == mine


def test_a_second_writer_is_refused(at_pass, sample, tmp_path):
    refusals = []

    def intrude(terms):
        command = [*PROGRAM, "train", sample, "--out", tmp_path, "--resume"]
        refusals.append(subprocess.run(command, capture_output=True, text=True).stderr)
        return terms

    at_pass({1: intrude})
    train(short(), sample, tmp_path, **CPU)
    assert "Another process is training" in refusals[0] and len(read_log(tmp_path)) == 2


def test_a_full_disk_leaves_the_last_good_checkpoint(
    at_pass, sample, unbroken, tmp_path, monkeypatch
):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    config = short(4, train={"save_minutes": 0})
    with monkeypatch.context() as disk:
        at_pass({2: lambda terms: disk.setattr(os, "fsync", no_space) or terms})
        with pytest.raises(LidarKDError, match=r"No space left.*--resume"):
            train(config, sample, tmp_path, **CPU)
    assert not list(tmp_path.glob("*.partial")) and Student.load(tmp_path).history["steps"] == 2
    train(config, sample, tmp_path, resume=True, **CPU)
    assert same_runs(tmp_path, unbroken)


def test_bad_steps_are_skipped_and_counted(at_pass, sample, tmp_path, capsys):
    at_pass({1: poison, 2: exhaust})
    train(short(4), sample, tmp_path, device="cpu")
    causes = [line.get("skipped") for line in read_log(tmp_path)]
    assert causes == [None, "not finite: sup_fused", "out of memory", None]
    assert "Skipped 1 step: not finite.\nSkipped 1 step: out of memory." in capsys.readouterr().err


def test_a_skipped_step_changes_nothing(at_pass, sample, tmp_path):
    config = short(9, train={"max_skips": 3})
    at_pass({1: crash})
    with pytest.raises(ZeroDivisionError):
        train(config, sample, tmp_path / "one step", **CPU)
    at_pass(dict.fromkeys(range(1, 9), poison))
    with pytest.raises(LidarKDError, match=r"By step 4, 3 steps in a row .*sup_fused"):
        train(config, sample, tmp_path / "streak", **CPU)
    assert same_tensors(
        *(tmp_path / run / "checkpoint.safetensors" for run in ("one step", "streak"))
    )


@pytest.mark.parametrize(("steps", "failing"), [(12, range(0, 12, 2)), (2, range(2))])
def test_running_out_of_memory_again_and_again_names_the_setting(at_pass, sample, steps, failing):
    at_pass(dict.fromkeys(failing, exhaust))
    with pytest.raises(LidarKDError, match=r"Lower train\.batch_size"):
        train(short(steps, teachers="none"), sample, **CPU)


def test_a_bad_file_met_by_a_worker_is_one_message(tree, tmp_path):
    (tree / "sequences/00/image_2/000001.png").write_bytes(b"not a picture")
    with pytest.raises(LidarKDError, match=r"^\S.*000001\.png is not a readable image"):
        train(short(6, train={"workers": 1}), tree, tmp_path / "run", **CPU)


def test_tensorboard_has_each_term_and_each_head(unbroken):
    events = EventAccumulator(str(unbroken / "tensorboard")).Reload()
    logged = [event.value for event in events.Scalars("loss/sup_student")]
    assert logged == pytest.approx([line["sup_student"] for line in read_log(unbroken)])
    heads = {f"miou/{head}" for head in ("student", "image", "sequence", "fused")}
    assert heads | {"loss/distill_sequence"} <= set(events.Tags()["scalars"])


def start(sample, out, config):
    command = [*PROGRAM, "train", sample, "--out", out, "--preset", "tiny", "--config", config]
    return subprocess.Popen(
        [*command, "--resume", "--device", "cpu"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_for_steps(process, out, n):
    while len(read_log(out)) < n and process.poll() is None:
        time.sleep(0.01)


@posix
def test_signals_to_the_whole_group_end_in_a_checkpoint(sample, tmp_path):
    config, out = tmp_path / "c.yaml", tmp_path / "run"
    config.write_text("teachers: none\ntrain: {steps: 9999, workers: 1}")
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        process = start(sample, out, config)
        wait_for_steps(process, out, len(read_log(out)) + 3)
        if number == signal.SIGKILL:  # Its worker outlives it, and must not hold the lock.
            process.kill()
            process.wait()
            continue
        os.killpg(process.pid, number)
        notes = process.communicate(timeout=60)[1]
        assert process.returncode == 128 + number, notes
        assert "Go on with --resume" in notes and "Traceback" not in notes
        assert Student.load(out).history["steps"] == len(read_log(out))


@posix
@pytest.mark.slow
def test_ten_runs_killed_at_random_resume_to_the_unbroken_weights(sample, tmp_path):
    config, rng = tmp_path / "c.yaml", random.Random(0)
    config.write_text("train: {steps: 12, save_minutes: 0.002}")
    assert start(sample, tmp_path / "unbroken", config).wait() == 0
    for _ in range(10):
        out = tmp_path / "killed"
        process = start(sample, out, config)
        if step := rng.randrange(11):
            wait_for_steps(process, out, step)
        time.sleep(rng.uniform(0, 0.1 if step else 4))
        process.kill()
        assert process.wait() == -signal.SIGKILL
        assert start(sample, out, config).wait() == 0
        assert same_runs(out, tmp_path / "unbroken")
        shutil.rmtree(out)
