"""Fitting training's camera teacher again after each click, to show where it is still wrong."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from lidarkd_edu.config import Config
from lidarkd_edu.data.sample import read_sample
from lidarkd_edu.data.tree import Frame, spread
from lidarkd_edu.few_labels.camera import CameraTeacher, Sight
from lidarkd_edu.few_labels.features import Features
from lidarkd_edu.few_labels.teaching import in_cubes
from lidarkd_edu.support.errors import LidarKDError

POOL = 3000
"""Unlabelled points for a fit. Training takes more, but the cost grows with their square."""
SURE = 0.5
"""A guess is drawn from this probability on. Training asks for more."""
NO_GUESS = "There is no guess, but clicks are saved."


class Guesser:
    """Learns from the marks on any of `frames`. Only those, and the open one, are encoded."""

    def __init__(self, frames: list[Frame], config: Config, features: Features) -> None:
        self.frames, self.config, self.features = frames, config, features
        self.sights: dict[Frame, tuple[bytes, Sight]] = {}
        """Each with the content that its file of marks had."""
        self.failure = ""

    def __call__(self, frame: Frame, tell: Callable[[str], None]) -> tuple[Tensor, np.ndarray]:
        """Return the places (M, 2) of the points that the teacher is sure of, and its classes (M,).

        Whatever takes long is announced through `tell`.
        """
        marked = [other for other in self.frames if other != frame and other.marks.exists()]
        frames = [frame, *spread(marked, self.config.few_labels.max_scans - 1)]
        self.sights = {f: self.sights[f] for f in frames if f in self.sights}
        for number, each in enumerate(frames, start=1):
            if each not in self.sights:
                tell(f"Encoding photograph {number} of {len(frames)}, once only. You can click on.")
                self._encode(each)
            self._read(each)
        tell("Learning from the marks.")
        sights = [self.sights[each][1] for each in frames]
        teacher = CameraTeacher.fit(sights, self.features, len(self.config.classes), POOL)
        if teacher is None or teacher.knows.sum() < 2:
            raise LidarKDError("Click on two classes, and the teacher starts to guess.")
        sight = sights[0]
        sureness, best = in_cubes(teacher(sight).exp(), sight.sample.points[sight.view.seen]).max(1)
        return sight.view.places[sureness > SURE], best[sureness > SURE].numpy()

    def _encode(self, frame: Frame) -> None:
        if not self.failure:  # Asking an absent network again would hold up every click.
            try:
                self.features(frame.image)
                self.features.trim()
                return
            except LidarKDError as error:
                self.failure = f"{NO_GUESS} {error} Then run this cell again."
        raise LidarKDError(self.failure)

    def _read(self, frame: Frame) -> None:
        content = frame.marks.read_bytes() if frame.marks.exists() else b""
        if frame not in self.sights or self.sights[frame][0] != content:
            sample = read_sample(frame, self.config, camera=True, labelled=bool(content))
            self.sights[frame] = content, Sight.of(sample, frame.image, self.config)
