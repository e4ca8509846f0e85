"""Fetching real scans and the image encoders' weights, into one folder that then works offline."""

from collections.abc import Callable
from pathlib import Path

import pooch

from lidarkd_edu.config import DINOV2
from lidarkd_edu.support.errors import LidarKDError
from lidarkd_edu.support.files import write_whole

SOURCES = Path(__file__).with_name("downloads.txt")
LICENCE = """\
These scans are for non-commercial use only, with attribution, and must be shared alike
(CC BY-NC-SA). Weights that you train on them carry the same terms.

- Scans, images and calibration: the KITTI odometry and object benchmarks (Geiger, Lenz and
  Urtasun, 2012), and KITTI's raw drives (Geiger, Lenz, Stiller and Urtasun, 2013).
  Terms: https://www.cvlibs.net/datasets/kitti/
- Labels: SemanticKITTI (Behley et al., 2019). Terms: https://semantic-kitti.org/
- ResNet34 weights: timm (Wightman), Apache-2.0, trained on ImageNet-1k.
- DINOv2 weights: Meta AI (Oquab et al., 2023), Apache-2.0, as timm stores them.
"""


def download(
    out: Path,
    show: Callable[[float, str], None] | None = None,
    unlabelled: bool = False,
    encoder: bool = False,
) -> int:
    """Fetch each file that `out` lacks and check its hash. Returns how many were fetched.

    The `unlabelled` scans and the camera teacher's `encoder` come only if asked for.
    """
    out = out.expanduser()
    pooch.get_logger().setLevel("WARNING")
    store = pooch.create(path=out, base_url="", retry_if_failed=2)
    with SOURCES.open(encoding="utf-8") as sources:
        store.load_registry(sources)
    unwanted = ("unlabelled/",) * (not unlabelled) + (DINOV2,) * (not encoder)
    wanted = {name: sha for name, sha in store.registry.items() if not name.startswith(unwanted)}
    for name, sha256 in wanted.items():
        # A download is renamed only once its hash is right, so a differing file is the user's own.
        if (out / name).exists() and pooch.file_hash(str(out / name)) != sha256:
            raise LidarKDError(
                f"{out / name} differs from the published file. "
                "Delete it to fetch it again, or choose another --out."
            )
    if not (notice := out / "DATA_LICENCE.txt").exists():
        write_whole(notice, LICENCE.encode())

    missing = [name for name in wanted if not (out / name).exists()]
    for done, name in enumerate(missing, start=1):
        try:
            store.fetch(name)
        except (OSError, ValueError) as error:
            cause = "its hash is wrong" if type(error) is ValueError else type(error).__name__
            raise LidarKDError(
                f"{out / name} could not be fetched from {store.get_url(name)} ({cause}). "
                "Check the connection and run this again: finished files are kept."
            ) from None
        (out / name).chmod(0o644)  # It arrives readable by its owner alone, and a class shares it.
        if show:
            show(done / len(missing), f"file {done} of {len(missing)}")
    return len(missing)
