"""What joins a learner's ten builds into one system."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from lidarkd_edu.branches.sequence import Block, Layout
from lidarkd_edu.config import Config
from lidarkd_edu.course.answers import own_answers, whose
from lidarkd_edu.course.marking.checks import CORRECT, Answer
from lidarkd_edu.course.marking.exercises import BUILDS, EXERCISES
from lidarkd_edu.data.calibration import read_camera
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.preparation import prepare_scan
from lidarkd_edu.data.sample import Sample
from lidarkd_edu.data.scan_files import read_scan
from lidarkd_edu.data.tree import Frame
from lidarkd_edu.model import LidarKD
from lidarkd_edu.serialization import Patches
from lidarkd_edu.support.terminal import counted


class OwnParts:
    """The ten builds as attributes: the learner's where they are right, and else ours."""

    def __init__(self) -> None:
        self._answers, self.calls = own_answers(), Counter[str]()
        self.verdicts = {name: self._answers.mark(name) for name in BUILDS}
        for name in BUILDS:
            self._answers.use(name, self._counted(name, self._answers.names[name]))

    def __getattr__(self, name: str) -> Answer:
        if name not in BUILDS:
            raise AttributeError(f"No build is called {name!r}.")
        return self._answers.names[name]

    def __repr__(self) -> str:
        lines = []
        for name, result in self.verdicts.items():
            why = "" if result.state == CORRECT else f"(yours is {result.state})"
            calls = f"called {counted(self.calls[name], 'time')}" * bool(self.calls)
            line = f"{EXERCISES[name].lesson}  {whose(result):>4} {name:14}{calls}  {why}"
            lines.append(line.rstrip())
        return "\n".join(lines)

    def _counted(self, name: str, build: Answer) -> Answer:
        def count(*_: Any) -> None:
            self.calls[name] += 1

        def wrapper(*inputs: Any, **named: Any) -> Any:
            result = build(*inputs, **named)
            if isinstance(result, nn.Module):  # Making a layer is not yet using it.
                result.register_forward_pre_hook(count)
            else:
                count()
            return result

        return wrapper


class _Positioned(nn.Module):
    """A block's positional convolution, and then the learner's attention and MLP."""

    def __init__(self, block: Block, own: nn.Module) -> None:
        super().__init__()
        self.conv, self.position, self.own = block.conv, block.position, own

    def forward(self, x: Tensor, layout: Layout, patches: Patches) -> Tensor:
        return self.own(x + self.position(layout.convolve(self.conv, x)), patches)


def use_blocks(model: LidarKD, block: Callable[[int, int], nn.Module]) -> None:
    """Rebuild each block of the sequence teacher around `block(width, heads)`."""
    for stage in [*model.sequence.encoder, *model.sequence.decoder]:
        for name, old in list(stage.named_children()):
            assert isinstance(old, Block)
            stage.add_module(name, _Positioned(old, block(old.out.in_features, old.heads)))


class PairedBatches(TrainingBatches):
    """Training batches whose points get their pixels from the learner's `pair_points`."""

    def __init__(self, frames: list[Frame], config: Config, pair_points: Answer) -> None:
        self.pair_points = pair_points
        super().__init__(frames, config)

    def _read_frame(self, frame: Frame, camera: bool) -> Sample:
        sample = super()._read_frame(frame, camera)
        if sample.photo is None:
            return sample
        # The calibration holds for the points of the file, before they were levelled and thinned.
        raw = torch.from_numpy(read_scan(frame.scan))
        source = prepare_scan(raw, self.config.preparation, self.config.student.grid).source
        K, T = (torch.from_numpy(matrix[:3]).float() for matrix in read_camera(frame.calibration))
        pixels = self.pair_points(raw[source, :3], T, K, *sample.photo.rgb.shape[1:])
        return replace(sample, pixels=pixels.numpy())
