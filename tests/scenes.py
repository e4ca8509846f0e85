"""Scans as other sensors, mounts and frames would give them."""

import numpy as np
from scipy.spatial.transform import Rotation

from lidarkd_edu.data.other_sensors import beam_numbers
from lidarkd_edu.data.simulator.rays import cast
from lidarkd_edu.data.simulator.street import build_street


def turned(points, pitch=0, roll=0, yaw=0):
    """Angles are in degrees."""
    rotation = Rotation.from_euler("zyx", [yaw, pitch, roll], degrees=True)
    return np.c_[points[:, :3] @ rotation.as_matrix().T, points[:, 3]].astype("f4")


def shifted(points, x=0, y=0, z=0):
    return points + np.float32([x, y, z, 0])


def scaled(points, factor):
    return points * np.float32([factor, factor, factor, 1])


def with_ghosts(points):
    ghosts = points[points[:, 2] > -1.4][::10].copy()
    ghosts[:, 2] = -3.46 - ghosts[:, 2]
    return np.r_[points, ghosts]


def with_retroreflectors(points, value=65535):
    bright = np.random.default_rng(0).random(len(points)) < 0.02
    return np.c_[points[:, :3], np.where(bright, value, 100 * points[:, 3])].astype("f4")


def with_beams_between(points):
    """Append a point halfway between each two that two neighbouring beams put on one surface."""
    turn = 2 * np.pi * beam_numbers(points) + np.arctan2(points[:, 1], points[:, 0]) % (2 * np.pi)
    order, reach = turn.argsort(), np.linalg.norm(points[:, :3], axis=1)
    below = order[np.searchsorted(turn[order], turn + 2 * np.pi).clip(max=len(turn) - 1)]
    joined = (abs(turn[below] - turn - 2 * np.pi) < 0.01) & (abs(reach[below] / reach - 1) < 0.1)
    return np.r_[points, (points + points[below])[joined] / 2]


def rays(low, high, beams=64, columns=512, rings=True):
    """Directions (3, beams, columns) between two elevations. Without `rings`, as a Livox's."""
    yaw, pitch = np.meshgrid(np.arange(columns) / columns, np.linspace(high, low, beams))
    if not rings:
        pitch += np.random.default_rng(0).uniform(-0.5, 0.5, pitch.shape) * (high - low) / beams
    yaw, pitch = 2 * np.pi * yaw, np.radians(pitch)
    return np.array([np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)])


MID_360 = rays(-7, 52, rings=False)


def _returns(directions, distance):
    seen = distance < 80
    noisy = distance[seen] + np.random.default_rng(0).normal(0, 0.02, seen.sum())
    return np.c_[(directions[:, seen] * noisy).T, np.ones(seen.sum())].astype("f4")


def street(directions, height=1.73, seed=0):
    """A simulated street (N, 4), from a sensor at this height."""
    rng = np.random.default_rng(seed)
    distance, _ = cast(build_street(rng), np.array([0, 0, height - 1.73]), directions, rng)
    return _returns(directions, distance)


def room(directions, low, high):
    """The inside (N, 4) of a box between two corners (3,), from a sensor at the origin."""
    ahead = np.where(directions > 0, *(np.reshape(c, (3, 1, 1)) for c in (high, low)))
    return _returns(directions, np.abs(ahead / (np.abs(directions) + 1e-12)).min(0))


def write_pcd(path, points, viewpoint):
    """Write points (N, 4) in their own float type."""
    size, n = points.itemsize, len(points)
    header = (
        f"FIELDS x y z intensity\nSIZE {size} {size} {size} {size}\nTYPE F F F F\n"
        f"WIDTH {n}\nHEIGHT 1\nVIEWPOINT {viewpoint}\nPOINTS {n}\nDATA binary\n"
    )
    path.write_bytes(header.encode() + points.tobytes())
    return path
