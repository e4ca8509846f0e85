"""The LiDAR and the camera, mounted as on KITTI's car. The LiDAR is the origin."""

import numpy as np
from numpy.random import Generator

from lidarkd_edu.data.simulator.rays import SKY, cast
from lidarkd_edu.data.simulator.shapes import Shape, normals

LIDAR_HEIGHT = 1.73
MAX_RANGE = 80.0
RANGE_NOISE = 0.02
# As in the HDL-64E, the upper 32 beams are closer together than the lower 32.
BEAM_PITCH = np.r_[np.linspace(2, -8.33, 32), np.linspace(-8.83, -24.8, 32)]

# Half of KITTI's resolution, with the same field of view.
HEIGHT, WIDTH = 188, 620
K = np.array([[360.0, 0, WIDTH / 2], [0, 360.0, HEIGHT / 2], [0, 0, 1]])
LIDAR_TO_CAMERA = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])  # To x right, y down, z ahead.
CAMERA_0 = np.array([0.27, 0.0, -0.08])
BASELINES = (0.0, -0.54, 0.06, -0.48)
"""How far each camera is to the left of camera 0. Camera 2 takes the pictures."""


def sweep(
    shapes: list[Shape],
    columns: int,
    rng: Generator,
    height: float = LIDAR_HEIGHT,
    beam_pitch: np.ndarray = BEAM_PITCH,
) -> tuple[np.ndarray, np.ndarray]:
    """One turn of the LiDAR: points (N, 4) float32 and label values (N,) uint32, beam by beam."""
    yaw, pitch = np.meshgrid(
        (np.arange(columns) + 0.5) * 2 * np.pi / columns, np.radians(beam_pitch)
    )
    rays = np.array([np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)])
    distance, owner = cast(shapes, np.array([0, 0, height - LIDAR_HEIGHT]), rays, rng)

    mean, spread = np.array([(s.surface.remission, s.surface.spread) for s in shapes]).T
    remission = np.clip(mean[owner] + spread[owner] * rng.normal(size=owner.shape), 0, 0.99)
    distance += rng.normal(0, RANGE_NOISE, owner.shape)
    # Faint echoes are lost more often: those from dark surfaces and from far away.
    lost = 0.08 + 0.15 * (remission == 0) + 0.5 * (distance / MAX_RANGE) ** 2
    kept = (distance < MAX_RANGE) & (rng.random(owner.shape) > lost)

    # Millimetres, as in KITTI. Rounding also hides last-bit differences between CPUs.
    xyz = (rays[:, kept] * distance[kept]).T.round(3)
    points = np.column_stack([xyz, remission[kept].round(2)]).astype(np.float32, order="C")
    labels = np.array([s.surface.raw_id | s.instance << 16 for s in shapes], dtype=np.uint32)
    return points, labels[owner[kept]]


def photograph(shapes: list[Shape], rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Camera 2's picture (H, W, 3) uint8, and the raw id (H, W) that each pixel shows."""
    u, v = np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT) + 0.5)
    rays = np.tensordot(np.linalg.inv(K @ LIDAR_TO_CAMERA), [u, v, np.ones_like(u)], axes=1)
    rays /= np.linalg.norm(rays, axis=0)
    origin = np.add(CAMERA_0, (0, BASELINES[2], 0))
    distance, owner = cast(shapes, origin, rays, rng)
    seen = owner != SKY

    points = origin + (rays[:, seen] * distance[seen]).T
    sun = np.array([rng.uniform(-0.7, -0.1), rng.uniform(-0.6, 0.6), 0.7])
    light = 0.72 + 0.42 * normals(shapes, owner[seen], points) @ sun
    # A fixed brightness for each small cube of space makes leaves and grass look mottled.
    x, y, z = (np.floor(points / 0.15).astype(int) % 32).T
    mottle = rng.choice([-0.2, 0.0, 0.2], size=(32, 32, 32))[x, y, z]
    light *= 1 + mottle * np.array([s.surface.depth > 0 for s in shapes])[owner[seen]]
    colour = np.array([s.surface.colour for s in shapes])[owner[seen]] * light[:, None]

    horizon = np.array([208, 220, 232])
    image = horizon - np.clip(1 - 2 * v / HEIGHT, 0, 1)[..., None] * (80, 48, 8)
    haze = 1 - np.exp(-distance[seen, None] / 350)
    image[seen] = colour + haze * (horizon - colour)
    raw_ids = np.array([s.surface.raw_id for s in shapes], dtype=np.uint32)
    # Steps of 4 are hard to see, and make the PNG much smaller.
    return (image.clip(0, 255) // 4 * 4).astype(np.uint8), np.where(seen, raw_ids[owner], 0)


def calibration_text() -> str:
    """The odometry benchmark's calib.txt for these sensors."""
    matrices = {f"P{i}": K @ np.c_[np.eye(3), (left, 0, 0)] for i, left in enumerate(BASELINES)}
    matrices["Tr"] = np.c_[LIDAR_TO_CAMERA, LIDAR_TO_CAMERA @ -CAMERA_0]
    return "".join(
        f"{name}: {' '.join(f'{value:.12e}' for value in matrix.flat)}\n"
        for name, matrix in matrices.items()
    )
