"""The ground as a plane, and the turn that makes it level. All of this is small, and in NumPy."""

import numpy as np

Z = np.array([0.0, 0.0, 1.0])
ON_PLANE = 0.2
"""Metres. A street, with its camber and its kerbs, is this flat."""
LEVEL, STEEPEST = np.radians([5, 70])
"""`fit_plane` copes with the first tilt by itself. Past the second, ground looks like a wall."""
TRIALS = 512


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
    """Return a rotation (3, 3) that takes the unit vector `up` (3,) to the z axis.

    A sensor is mostly tilted about its x or its y, so the more level of those keeps its heading.
    """
    hinge = int(abs(up[1]) < abs(up[0]))
    kept = np.eye(3)[hinge] - up[hinge] * up
    kept /= np.linalg.norm(kept)
    other = np.cross(up, kept)
    return np.stack([-other, kept, up] if hinge else [kept, other, up])


def spread_out(xyz: np.ndarray) -> np.ndarray:
    """Keep one of the points (N, 3) in each cubic metre, so that counting them measures area."""
    return xyz[np.unique(np.floor(xyz) @ [1, 2**12, 2**24], return_index=True)[1]]


def support(ground: np.ndarray, everything: np.ndarray) -> np.ndarray:
    """Rate P planes (P,) as a floor: the points on it, less half of the points under it.

    Given are heights over them, (P, M) of points that may be ground, and (P, N) of all.
    """
    return (np.abs(ground) < ON_PLANE).sum(-1) - (everything < -3 * ON_PLANE).sum(-1) / 2


def find_up(xyz: np.ndarray) -> np.ndarray:
    """Return the upward normal (3,) of the best ground or ceiling of points (N, 3), by RANSAC.

    A cloud that is about level gives exactly the z axis.
    """
    area = spread_out(xyz)
    a, b, c = xyz[np.random.default_rng(0).integers(len(xyz), size=(3, TRIALS))]
    normals = np.cross(b - a, c - a)
    normals[: TRIALS // 8] = Z  # Three points seldom all hit a floor that is hardly in view.
    length = np.linalg.norm(normals, axis=1)
    usable = np.abs(normals[:, 2]) > np.cos(STEEPEST) * length
    normals = normals[usable] / np.copysign(length, normals[:, 2])[usable, None]
    offsets = (normals * a[usable]).sum(1)
    heights = (normals @ area.T - offsets[:, None]).astype(np.float32)
    # In a steeply tilted cloud a wall is a candidate too. The more level one has the benefit.
    score = np.maximum(support(heights, heights), support(heights, -heights)) * normals[:, 2]
    best, level = score.argmax(), normals[:, 2] > np.cos(LEVEL)
    if score[best] < max(1.5 * score[level].max(), 0.05 * len(area), 10):
        return Z
    on_plane = area[np.abs(heights[best]) < ON_PLANE]
    normal = thinnest_direction(on_plane)
    return normal * np.sign(normal[2]) if abs(normal[2]) > np.cos(STEEPEST) else normals[best]


def thinnest_direction(xyz: np.ndarray) -> np.ndarray:
    """Return the unit vector (3,) along which points (N, 3) spread least."""
    return np.linalg.eigh(np.cov(xyz.T))[1][:, 0]


def flat_parts(xyz: np.ndarray) -> np.ndarray:
    """Keep those of about level points (N, 3) that have none just over or under them: no walls."""
    key = (np.floor(xyz[:, :2]) @ [1, 2**12]) * 2**12 + (xyz[:, 2] - xyz[0, 2])
    order = key.argsort()
    key = key[order]
    # In each square metre, a gap in height ends a run of points.
    first = np.flatnonzero(np.diff(key, prepend=-np.inf) > 1.2)
    count = np.diff(first, append=len(key))
    flat = (key[first + count - 1] - key[first] < ON_PLANE) & (count > 1)
    return xyz[order[np.repeat(flat, count)]]


def find_floor(xyz: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the best floor (3,) of about level points (N, 3), and the share of the area it has.

    What lies under it counts against that share. With z negated, this finds their best ceiling.
    """
    area, flat = spread_out(xyz), spread_out(flat_parts(xyz))
    if not len(flat):
        return np.array([0, 0, xyz[:, 2].min()]), 0.0
    levels = np.quantile(flat[:, 2], np.linspace(0, 1, 64))[:, None]
    level = levels[support(flat[:, 2] - levels, area[:, 2] - levels).argmax()]
    plane = fit_plane(flat[np.abs(flat[:, 2] - level) < 1])
    return plane, float(support(height_over(plane, flat), height_over(plane, area))) / len(area)


def height_over(plane: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """Return how far (N,) points (N, 3) are over the plane z = a x + b y + c."""
    return xyz @ np.array([-plane[0], -plane[1], 1]) - plane[2]
