import sys

import torch
from safetensors.torch import load_file, save_file

from lidarkd_edu import load_config
from lidarkd_edu.course.colours import Colours as Colours
from lidarkd_edu.training.folder import RunFolder

PROGRAM = [sys.executable, "-m", "lidarkd_edu"]


def short(steps=2, **changes):
    return load_config("tiny", train={"steps": steps} | changes.pop("train", {}), **changes)


def with_small_encoder(tree):
    """Put a tiny random model of timm where `download` would. Returns the setting that names it."""
    import timm

    name = "test_resnet.r160_in1k"
    save_file(timm.create_model(name).state_dict(), tree / f"{name}.safetensors")
    return {"encoder": name}


def read_log(folder):
    return RunFolder(folder).read_log()


def same_tensors(a, b):
    a, b = load_file(a), load_file(b)
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def same_runs(a, b):
    """Whether two run folders hold the same weights, optimiser state and losses, bit for bit."""
    losses = [[(line["step"], line["loss"]) for line in read_log(run)] for run in (a, b)]
    files = ("student.safetensors", "checkpoint.safetensors")
    return losses[0] == losses[1] and all(same_tensors(a / name, b / name) for name in files)
