"""Scoring the teachers. One that is no better than its student has little to teach."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch

from lidarkd_edu.data.sample import Sample, collate, read_sample
from lidarkd_edu.data.tree import Frame, spread
from lidarkd_edu.metrics import confusion_matrix, score
from lidarkd_edu.model import LidarKD
from lidarkd_edu.sparse.backend import Backend

HEAD_SCANS = 32
"""The heads are scored on at most so many scans, evenly spaced."""


@torch.no_grad()
def score_heads(model: LidarKD, frames: list[Frame], backend: Backend) -> dict[str, float]:
    """Return the mIoU of each head on the points that it sees in labelled `frames`.

    The image head sees only the camera's view, so "student_vs_image" is the student's mIoU on
    those same points, and likewise for the other teachers. The student's own is by voxel.
    The model is left in evaluation mode.
    """
    config, device = model.config, model.student.head.weight.device
    K = len(config.classes)
    confusion: dict[str, torch.Tensor] = defaultdict(lambda: torch.zeros(K + 1, K + 1).long())
    # The teachers' `max_points` are shared out among so many scans in training. Here too, then.
    together = min(config.fusion.max_scans or config.train.batch_size, config.train.batch_size)
    together = together if config.fusion.max_points else 1
    model.eval()
    # Teachers may draw their points at random. That must neither vary nor disturb the training.
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        for frame in spread(frames, HEAD_SCANS):
            sample = read_sample(frame, config, config.uses_image)
            for sectors in _as_in_training(sample, config.augmentation.crop_degrees, together):
                with backend.active():
                    student, teachers = model(collate(sectors).to(device))[0]
                answers = [(h.name, h.labels, h.logits) for h in [student, *teachers]]
                answers += [
                    (f"student_vs_{t.name}", t.labels, student.logits[t.voxels]) for t in teachers
                ]
                for name, labels, logits in answers:
                    confusion[name] += confusion_matrix(labels, logits.argmax(1), K).cpu()
    names = [c.name for c in config.classes]
    return {name: score(matrix, names, len(frames)).miou for name, matrix in confusion.items()}


def _as_in_training(sample: Sample, degrees: float, together: int) -> Iterator[list[Sample]]:
    """Cut a scan into sectors, and yield `together` at a time. The first ones fill up the last."""
    sector = (np.degrees(sample.azimuth) % 360 // degrees).astype(int)
    sectors = [sample.where(sector == number) for number in np.unique(sector)]
    for first in range(0, len(sectors), together):
        yield [sectors[(first + i) % len(sectors)] for i in range(together)]
