"""Setting up the teachers that need no gradients, and asking them for answers during a run."""

from collections.abc import Callable
from functools import partial
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.batch import Batch
from lidarkd_edu.branches.encoders import MakeEncoder
from lidarkd_edu.config import Config
from lidarkd_edu.data.clicks import CLICKED
from lidarkd_edu.data.sample import Sample, read_sample
from lidarkd_edu.data.tree import Frame, spread
from lidarkd_edu.few_labels.camera import CameraTeacher, Sight
from lidarkd_edu.few_labels.features import Features
from lidarkd_edu.few_labels.teaching import CameraTeaching, SelfTeaching, Teaching
from lidarkd_edu.metrics import confusion_matrix, score
from lidarkd_edu.runtime import Runtime
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.student import Student
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.support.terminal import counted, say, track
from lidarkd_edu.training.scans import Scans
from lidarkd_edu.training.setup import local_weights

SCORED_PHOTOS = 12
"""The camera teacher is scored on at most so many held-out scans, as each must be encoded."""


class Tutor:
    """The teacher of a run with `teachers: camera` or `self`, and the scans that it answers for."""

    def __init__(
        self,
        config: Config,
        scans: Scans,
        runtime: Runtime,
        group: ProcessGroup,
        encoder: MakeEncoder | None,
        quiet: bool,
    ) -> None:
        self.config, self.scans, self.quiet = config, scans, quiet
        self.exam: list[tuple[Sight, Tensor]] = []
        """Some held-out scans, with the camera's P_r."""
        self.seconds = 0.0
        """What fitting the teacher took. Reading scans and encoding photographs do not count."""
        teaching = None
        if config.teachers == "camera":
            weights = local_weights(scans.folder, config.few_labels.encoder)
            features = Features(config.few_labels, runtime, weights, encoder)
            try:
                teaching = self._with_camera(features, group)
            finally:
                features.trim()
        self.teaching: Teaching = teaching or self._alone()

    def samples(self, adviser: Student | None, backend: Backend) -> dict[Frame, Sample]:
        """The scans with their answers, given the student as it once was, if at all."""
        return self.teaching.samples(adviser and partial(_ask, adviser, backend))

    def scores(self, student: Student, backend: Backend) -> dict[str, float]:
        """The mIoU of the camera and of the student, on the held-out points that both see."""
        names = [c.name for c in self.config.classes]
        confusion = {name: torch.zeros(()) for name in ("camera", "student_vs_camera")}
        for sight, P_r in self.exam:
            truth = torch.from_numpy(sight.sample.labels[sight.view.seen])
            P_v = _ask(student, backend, sight.sample.points)[sight.view.seen]
            for name, P in zip(confusion, (P_r, P_v), strict=True):
                confusion[name] = confusion[name] + confusion_matrix(truth, P.argmax(1), len(names))
        return {n: score(matrix, names, 0).miou for n, matrix in confusion.items() if self.exam}

    def _with_camera(self, features: Features, group: ProcessGroup) -> CameraTeaching | None:
        labelled, unlabelled = self._choose(lambda frame: frame.image.exists())
        if not unlabelled and all(map(self.scans.census.is_whole, labelled)):
            say("No photograph shows a point that lacks a label: no camera teaches.", self.quiet)
            return None
        held_out = spread([f for f in self.scans.held_out if f.image.exists()], SCORED_PHOTOS)
        images = [frame.image for frame in labelled + unlabelled + held_out]
        group.on_all(lambda: features.make(images[group.rank :: group.size], self.quiet))

        def sight(frame: Frame) -> Sight:
            sample = read_sample(frame, self.config, True, labelled=frame not in unlabelled)
            return Sight.of(sample, frame.image, self.config)

        sights = {f: sight(f) for f in track(labelled + unlabelled, "Reading", self.quiet)}
        started = perf_counter()
        teacher = CameraTeacher.fit(list(sights.values()), features, len(self.config.classes))
        if teacher is None:
            say("No photograph shows a labelled point, so the student teaches itself.", self.quiet)
            return None
        open_sights = {f: s for f, s in sights.items() if not self.scans.census.is_whole(f)}
        teaching = CameraTeaching(teacher, open_sights, self.config)
        self.seconds = perf_counter() - started
        self.exam = [(s, teaching.beliefs(s)) for s in map(sight, held_out)]
        unknown = [c.name for c, k in zip(self.config.classes, teacher.knows, strict=True) if not k]
        lacking = f" It has seen no label of {', '.join(unknown)}." * bool(unknown)
        say(f"The camera answers for {counted(len(open_sights), 'scan')}.{lacking}", self.quiet)
        return teaching

    def _alone(self) -> SelfTeaching:
        labelled, unlabelled = self._choose(lambda frame: not self.scans.census.is_whole(frame))
        scans = {
            frame: read_sample(frame, self.config, False, labelled=frame not in unlabelled)
            for frame in track(labelled + unlabelled, "Reading", self.quiet)
        }
        clicked = self.scans.census.share < CLICKED
        return SelfTeaching(scans, self.config.few_labels.click_radius, clicked)

    def _choose(self, usable: Callable[[Frame], bool]) -> tuple[list[Frame], list[Frame]]:
        """At most `max_scans` labelled and unlabelled frames, so that time and memory stay flat."""
        most = self.config.few_labels.max_scans
        labelled = list(filter(usable, self.scans.train))
        unlabelled = list(filter(usable, self.scans.unlabelled))
        labelled = self.scans.census.richest(labelled, max(most - len(unlabelled), most * 2 // 3))
        return labelled, spread(unlabelled, most - len(labelled))


@torch.inference_mode()
def _ask(student: Student, backend: Backend, points: np.ndarray) -> Tensor:
    """Prepared points (N, 4) -> log P_v (N, K), on the CPU."""
    batch = Batch.of_points(torch.from_numpy(points).to(student.head.weight.device))
    with backend.active():
        logits, voxel = student(batch)
    return logits.float().log_softmax(1).index_select(0, voxel).cpu()
