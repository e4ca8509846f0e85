"""Fine-tuning on a few scans: keeping what the student knew, and starting on new classes."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from lidarkd_edu.batch import Batch
from lidarkd_edu.data.sample import Sample, collate
from lidarkd_edu.student import Student
from lidarkd_edu.training.optimizer import float_state

FEW_SCANS = 100
"""With fewer labelled scans, a student would trade all that it knows for those few places."""
RATE = 1 / 8
"""The share of the usual learning rate at which such a student learns."""
EXAMPLES = 100
"""A new head is fitted to at most so many points of each class in each scan."""


class Anchor:
    """The student as it started. It teaches its successor, and has a share in its weights."""

    def __init__(self, start: Student, keep: float) -> None:
        self.start, self.keep, self.weights = start, keep, float_state(start)

    def hold_norms(self, student: Student) -> None:
        """The statistics of one place would replace those of all others within a few steps."""
        for module in student.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.eval()

    @torch.no_grad()
    def answer(self, batch: Batch) -> Batch:
        """Add its log P wherever no label says that it is wrong, unless a camera has answered."""
        if batch.answers:
            return batch
        logits, voxel = self.start(batch)
        unrefuted = (logits.argmax(1)[voxel] == batch.labels) | (batch.labels < 0)
        points = unrefuted.nonzero()[:, 0]
        return replace(batch, answers=(points, logits.float().log_softmax(1)[voxel[points]]))

    def blend(self, weights: list[Tensor]) -> list[Tensor]:
        """Part of the way back to the start, most of the gain stays and most of the loss goes."""
        return [w.lerp(start, self.keep) for w, start in zip(weights, self.weights, strict=True)]


def fit_new_classes(student: Student, samples: Iterable[Sample], new: Tensor) -> None:
    """Fit the head's columns for the classes that are `new` (K,) to the student's own F_v.

    A random head would send random gradients through the trunk, and undo what that has learnt.
    """
    from lidarkd_edu.few_labels.head import SUPPLE, logistic_regression  # It loads scipy.

    head, examples, was_training = student.head, [], student.training
    assert head.bias is not None
    student.eval()
    with torch.no_grad():
        head.weight[..., new], head.bias[new] = 0, 0
        for sample in samples:
            batch = collate([sample]).to(head.weight.device)
            ((F_v, voxels), *_), voxel = student.features(batch)
            rows = torch.cat([_some(batch.labels == c) for c in range(len(new))])
            columns = F_v[voxel[rows]], head(F_v, voxels)[voxel[rows]], batch.labels[rows]
            examples.append([column.cpu() for column in columns])
    student.train(was_training)
    X, logits, y = map(torch.cat, zip(*examples, strict=True))
    if len(y):
        fitted = logistic_regression(X, y, len(new), SUPPLE, known=(logits, ~new))
        with torch.no_grad():
            head.weight[len(head.weight) // 2] += fitted.W.to(head.weight)  # The kernel's centre.
            head.bias.add_(fitted.b.clamp(min=-5).to(head.bias))  # A class may yet get labels.


def _some(mask: Tensor) -> Tensor:
    """At most EXAMPLES of the rows where `mask` (N,) is true, evenly spaced."""
    rows = mask.nonzero()[:, 0]
    return rows[:: len(rows) // EXAMPLES + 1]
