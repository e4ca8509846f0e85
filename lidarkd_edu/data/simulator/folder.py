"""Simulated scans on disk, in SemanticKITTI's layout."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import platformdirs
from PIL import Image

from lidarkd_edu.data.simulator.scan import SimulatedScan, check_settings, simulate_scan
from lidarkd_edu.data.simulator.sensors import calibration_text
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import drafting, write_whole

VERSION = 1
"""Names the cached sample. Raise it, and remake data_samples/, whenever the output changes."""

README = """\
# Simulated scans

This data is simulated: no real sensor recorded it, and scores on it say little about real
streets. Each scan is a different ray-cast street, in SemanticKITTI's layout. Sequence 00 is for
training and sequence 08 for validation.

Made by `lidarkd_edu.data.simulator.simulate(out, scans={scans}, seed={seed}, columns={columns})`.
"""


def simulate(out: Path, scans: int = 8, seed: int = 0, columns: int = 1024) -> Path:
    """Write `scans` simulated scans under `out`, a quarter of them for validation. Return `out`."""
    check_settings(seed, columns)
    if scans < 1:
        raise LidarKDError(f"Cannot write {scans} scans to {out}. Ask for 1 or more.")
    if os.path.lexists(out / "sequences"):
        raise LidarKDError(
            f"{out / 'sequences'} already exists, and simulated scans would overwrite or mix "
            "with what is in it. Choose another folder, or remove that one."
        )
    # Hashed rather than counted up from `seed`, so that neighbouring seeds share no street.
    seeds = np.random.SeedSequence(seed).generate_state(scans, np.uint64).tolist()
    training = scans - max(scans // 4, 1) if scans >= 2 else 1
    with drafting(out / "sequences") as draft:
        for sequence, part in (("00", seeds[:training]), ("08", seeds[training:])):
            for frame, scan_seed in enumerate(part):
                _write_scan(draft / sequence, frame, simulate_scan(scan_seed, columns))
    if not os.path.lexists(out / "README.md"):  # `out` may be somebody's project.
        text = README.format(scans=scans, seed=seed, columns=columns)
        write_whole(out / "README.md", text.encode())
    return out


def sample_folder() -> Path:
    """The simulated sample: `simulate` with its defaults, made once in the user's cache."""
    cache = platformdirs.user_cache_path("lidarkd_edu", ensure_exists=True)
    folder = cache / f"simulated-v{VERSION}"
    if not folder.exists():
        # A rename is atomic, so nobody ever sees half a sample.
        with TemporaryDirectory(dir=cache) as workshop:
            made = simulate(Path(workshop) / folder.name)
            try:
                made.rename(folder)
            except OSError:
                if not folder.exists():  # Otherwise another process was quicker.
                    raise
    return folder


def _write_scan(sequence: Path, frame: int, scan: SimulatedScan) -> None:
    for name in ("velodyne", "labels", "image_2"):
        (sequence / name).mkdir(parents=True, exist_ok=True)
    # NumPy's own `tofile` does not say why a write failed.
    (sequence / f"velodyne/{frame:06d}.bin").write_bytes(scan.points.astype("<f4").tobytes())
    (sequence / f"labels/{frame:06d}.label").write_bytes(scan.labels.astype("<u4").tobytes())
    Image.fromarray(scan.image).save(sequence / "image_2" / f"{frame:06d}.png")
    (sequence / "calib.txt").write_text(calibration_text(), encoding="utf-8")
