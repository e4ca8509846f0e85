"""The ground as a plane, and the turn that makes it level. All of this is small, and in NumPy."""

import numpy as np


def fit_plane(xyz: np.ndarray, weight: np.ndarray | float = 1.0) -> np.ndarray:
    """Fit z = a x + b y + c to a roughly level ground, on which most of the points (N, 3) lie.

    Returns a, b and c (3,). With no points, that is the plane z = 0.
    """
    if not len(xyz):
        return np.zeros(3)
    x, y, z = xyz.T.astype(float)
    trust = weight / (1 + (x * x + y * y) / 25)  # Near the sensor, ground is road.
    order = z.argsort()
    level = z[order[np.searchsorted(trust[order].cumsum(), trust.sum() / 2)]]
    X, height = np.stack([x, y, np.ones_like(x)]), z - level
    plane, ridge = np.zeros(3), 1e-3 * np.eye(3)
    # Least squares that ever more firmly ignores what is off the plane: roofs, ditches, ghosts.
    for tolerance in (1.0, 0.5, 0.25, 0.15, 0.1, 0.1):
        weighted = X * (trust / (1 + ((height - plane @ X) / tolerance) ** 2) ** 2)
        plane = np.linalg.solve(weighted @ X.T + ridge, weighted @ height)
    return plane + np.array([0, 0, level])


def normal_of(plane: np.ndarray) -> np.ndarray:
    """Return the upward unit normal (3,) of the plane z = a x + b y + c."""
    normal = np.array([-plane[0], -plane[1], 1])
    return normal / np.linalg.norm(normal)


def levelling(up: np.ndarray) -> np.ndarray:
    """Return the smallest rotation (3, 3) that takes the unit vector `up` (3,) to the z axis."""
    x, y, z = up
    K = np.array([[0, 0, -x], [0, 0, -y], [x, y, 0]])
    return np.eye(3) + K + K @ K / (1 + z)  # Rodrigues' formula.
