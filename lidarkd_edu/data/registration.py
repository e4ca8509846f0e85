"""Finding how the sensor moved between two prepared scans of one drive, from their points alone."""

import numpy as np
from scipy.fft import irfft2, rfft2
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

CELL, SIDE, RADIUS = 0.4, 256, 40.0
"""The first guess compares views from above: so many cells a side, of what is within RADIUS."""
YAWS = np.radians(np.arange(-30, 31, 1.5))
CLOSE, OVERLAP = 0.3, 0.45
"""Two scans show one place if this share of the first's points ends up CLOSE to the second's."""
MIN_POINTS = 100


def register(a: np.ndarray, b: np.ndarray, ground_z: float) -> np.ndarray | None:
    """Return the motion (4, 4) that lays points a (N, 4) over b (M, 4), or None if none does."""
    a, b = _landmarks(a, ground_z), _landmarks(b, ground_z)
    if min(len(a), len(b)) < MIN_POINTS:
        return None
    turn, shift = _first_guess(a, b)
    tree, a = KDTree(b), a[:: len(a) // 2000 + 1]
    for _ in range(8):  # Iterative closest points.
        distance, nearest = tree.query(turn.apply(a) + shift, distance_upper_bound=2 * CLOSE)
        if (paired := np.isfinite(distance)).mean() < OVERLAP / 2:
            return None
        A, B = a[paired], b[nearest[paired]]
        turn = Rotation.align_vectors(B - B.mean(0), A - A.mean(0))[0]
        shift = B.mean(0) - turn.apply(A.mean(0))
    motion = np.eye(4)
    motion[:3] = np.column_stack([turn.as_matrix(), shift])
    return motion if np.mean(distance < CLOSE) >= OVERLAP else None


def _landmarks(points: np.ndarray, ground_z: float) -> np.ndarray:
    """One point (L, 3) for each small cube of what stands up. The ground's rings move with us."""
    xyz = points[:, :3].astype(float)
    xyz = xyz[(xyz[:, 2] > ground_z + 0.4) & (np.hypot(xyz[:, 0], xyz[:, 1]) < RADIUS)]
    return xyz[np.unique(np.floor(xyz / CLOSE) @ [1, 1e3, 1e6], return_index=True)[1]]


def _first_guess(a: np.ndarray, b: np.ndarray) -> tuple[Rotation, np.ndarray]:
    """Try each yaw. A Fourier transform then gives the overlap at every shift at once."""

    def from_above(xyz: np.ndarray) -> np.ndarray:
        occupied = np.zeros((SIDE, SIDE), dtype=np.float32)
        occupied[tuple((xyz[:, :2] / CELL + SIDE / 2).astype(int).T)] = 1
        return rfft2(occupied)

    turns, target = [Rotation.from_euler("z", yaw) for yaw in YAWS], from_above(b)
    overlap = np.stack([irfft2(target * from_above(turn.apply(a)).conj()) for turn in turns])
    best, *cells = np.unravel_index(overlap.argmax(), overlap.shape)
    return turns[best], np.append((np.array(cells) + SIDE // 2) % SIDE - SIDE // 2, 0) * CELL
