"""What test_torchrun.py runs in each of two processes."""

import atexit
import sys
from copy import deepcopy
from itertools import count
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

from lidarkd_edu import LidarKDError, load_config, train
from lidarkd_edu.sparse.norm import BatchNorm
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.training import trainer
from lidarkd_edu.training.synced_norm import NormSynchronizer

data, out = map(Path, sys.argv[1:])


def record_carriers():
    """Note how many threads wait for messages, before the group's own exit handler and after it."""
    names = [task.read_text() for task in Path("/proc/self/task").glob("*/comm")]
    with (out / f"carriers-{group.rank}").open("a") as file:
        print(names.count("pt_gloo_runloop\n"), file=file)


atexit.register(record_carriers)
group = ProcessGroup.join(torch.device("cpu"))
atexit.register(record_carriers)


def synced_norms_equal_one_norm_over_all_rows():
    torch.manual_seed(0)
    whole = nn.Sequential(BatchNorm(3), nn.Linear(3, 5), BatchNorm(5), nn.Tanh(), BatchNorm(5))
    shared, x, direction = deepcopy(whole), 3 * torch.randn(9, 3) + 1, torch.randn(9, 5)
    synchronizer, rows = NormSynchronizer(shared), slice(0, 1) if group.is_main else slice(1, 9)
    expected, actual = whole(x), shared(x[rows])
    assert_close(actual, expected[rows])
    expected.backward(direction / 2)
    actual.backward(direction[rows])
    synchronizer.finish_pass()
    group.average([weight.grad for weight in shared.parameters()])
    assert_close(*([weight.grad for weight in net.parameters()] for net in (shared, whole)))
    assert_close(shared[2].running_var, whole[2].running_var)


def train_with_trouble(name, **length):
    """Rank 1 meets a NaN, then runs out of memory in the middle of each direction."""
    loss_terms, passes, models, hooks = trainer.loss_terms, count(), [], []

    def exhaust(*_):
        raise torch.OutOfMemoryError

    def troubled(model, loss, batch):
        number, layer = next(passes) if group.rank == 1 else 0, model.student.unet.downs[1]
        models[:] = [model]
        while hooks:
            hooks.pop().remove()
        if number == 2:
            hooks.append(layer.register_forward_hook(exhaust))
        if number == 3:
            hooks.append(layer.convs[0].weight.register_hook(exhaust))
        terms = loss_terms(model, loss, batch)
        return terms | {"sup_student": terms["sup_student"] * torch.nan} if number == 1 else terms

    trainer.loss_terms = troubled
    run = train(
        load_config("tiny", train={"batch_size": 1, **length}), data, out / name, device="cpu"
    )
    trainer.loss_terms = loss_terms
    state = {k: v for k, v in models[0].state_dict().items() if v.is_floating_point()}
    save_file(state | run.student.state_dict(), out / f"{name}-{group.rank}.safetensors")


def values_of_any_size_and_errors_reach_everyone():
    assert group.gather({"rank": [7] * 999 * group.rank}) == [{"rank": []}, {"rank": [7] * 999}]
    assert group.numbers(0.1 + group.rank) == [0.1, 1.1]
    with pytest.raises(LidarKDError if group.is_main else OSError, match="no such file"):
        group.on_all(lambda: group.is_main or (out / "no such file").read_text())


values_of_any_size_and_errors_reach_everyone()
synced_norms_equal_one_norm_over_all_rows()
train_with_trouble("plain", steps=8)
trainer.SYNC_NORMS_ON = ("cpu",)
train_with_trouble("synced", steps=8)
train(
    load_config("tiny", teachers="none", train={"minutes": 0.01}), data, out / "timed", device="cpu"
)
