"""Which photograph was taken with which scan."""

import numpy as np

from lidarkd_edu.data.recordings.recording import SECOND
from lidarkd_edu.support.terminal import say


def nearest_in_time(scans: np.ndarray, photographs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each scan's nearest photograph (N,), and how many seconds (N,) they are apart.

    The inputs, (N, 2) and (M, 2), hold each message's stamp and its time of recording.
    """
    a, b = _delay(scans), _delay(photographs)
    if a is not None and b is not None and abs(a - b) < SECOND:
        t_scan = np.where(scans[:, 0], scans[:, 0], scans[:, 1] - a)
        t_photo = np.where(photographs[:, 0], photographs[:, 0], photographs[:, 1] - b)
    else:
        say(
            "The two sensors' stamps are missing or from different clocks, so they are paired by "
            "the time of recording. In motion, that fits less well."
        )
        t_scan, t_photo = scans[:, 1], photographs[:, 1]
    order = t_photo.argsort()
    after = np.searchsorted(t_photo[order], t_scan)
    around = order[np.clip([after - 1, after], 0, len(order) - 1)]
    gaps = np.abs(t_photo[around] - t_scan)
    return np.choose(gaps.argmin(axis=0), around), gaps.min(axis=0) / SECOND


def _delay(times: np.ndarray) -> int | None:
    """How far the recorder's clock is ahead of a sensor's stamps, unless those are 0 or stuck."""
    stamps, recorded = times[times[:, 0] != 0].T
    return int(np.median(recorded - stamps)) if 2 * len(set(stamps)) > len(times) else None
