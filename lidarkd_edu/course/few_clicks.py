"""A look at the camera teacher that training fits to a few clicks."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from lidarkd_edu.branches.encoders import MakeEncoder
from lidarkd_edu.config import load_config
from lidarkd_edu.data.scan_files import read_image
from lidarkd_edu.runtime import Runtime
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.training.scans import Scans
from lidarkd_edu.training.tutoring import Tutor


def camera_answers(
    data: Path, clicks: int, encoder: MakeEncoder | None, quiet: bool
) -> tuple[np.ndarray, Tensor, Tensor, Tensor]:
    """Fit the teacher to so many simulated clicks a class, and show it a validation photograph.

    Returns that (3, H, W), and for its M labelled points the pixels (M, 2), the true classes (M,)
    and the teacher's probabilities (M, K).
    """
    config, cpu = load_config("tiny", teachers="camera"), torch.device("cpu")
    with TemporaryDirectory() as folder:
        scans = Scans.find(data, config.train).clicked(config.classes, clicks, 0, Path(folder))
        scans = scans.counted(config.classes, quiet)
        exam = Tutor(config, scans, Runtime(cpu), ProcessGroup(cpu), encoder, quiet).exam
    if not exam:
        raise LidarKDError(f"{data} needs photographs, for training and in sequence 08. Add some.")
    sight, P = exam[0]
    rgb = read_image(sight.image).transpose(2, 0, 1)
    truth = torch.from_numpy(sight.sample.labels[sight.view.seen])
    pixels, known = (sight.view.places * torch.tensor(rgb.shape[1:])).long(), truth >= 0
    return rgb, pixels[known], truth[known], P[known]
