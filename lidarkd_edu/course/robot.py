"""A simulated robot, for whoever has none: its recording, and clicks on its photographs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rosbags.rosbag2 import Writer
from scipy.spatial.transform import Rotation

from lidarkd_edu.classes import SEMANTIC_KITTI, Classes
from lidarkd_edu.course import messages
from lidarkd_edu.course.messages import MS, START, Event, Link
from lidarkd_edu.data.calibration import project
from lidarkd_edu.data.formats.labelme import Marks, Shape, write_marks
from lidarkd_edu.data.simulator import SimulatedScan, sensors
from lidarkd_edu.data.simulator.shapes import box, turn
from lidarkd_edu.data.simulator.street import build_street
from lidarkd_edu.data.simulator.surfaces import Surface
from lidarkd_edu.data.tree import Frame

K = sensors.K - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]  # In ROS, a pixel's centre is whole.
CAMERA = sensors.CAMERA_0 + np.array([0, sensors.BASELINES[2], 0])
TILT = Rotation.from_euler("xyz", [3, 15, 40], degrees=True)
"""Of the LiDAR on its vehicle."""
BEAM_PITCH = np.linspace(15, -16, 32)
"""Degrees, as in a Hesai XT32."""
STRAW = Surface(raw_id=100, colour=(226, 186, 60), remission=0.6, spread=0.1)
GROUND = [40, 44, 48, 49, 60, 72]
OTHERS = [i for c in SEMANTIC_KITTI for i in c.raw_ids if i not in GROUND]
CLASSES = [
    {"name": "ground", "raw_ids": GROUND, "colour": "#ff00ff"},
    {"name": "bale", "raw_ids": [STRAW.raw_id], "colour": "#ff3000", "thing": True},
    {"name": "obstacle", "raw_ids": OTHERS, "colour": "#00af00"},
]
"""The robot's own three, over the simulator's ids, so that its labels serve as their truth."""


def robot_scan(seed: int) -> SimulatedScan:
    """A 32-beam scan of a street with bales of straw on it, for which KITTI has no class."""
    rng = np.random.default_rng(seed)
    shapes = build_street(rng)
    for x in (-16, -11, -6, 7, 11, 16):
        bale = box(STRAW, (0, 0, 0.45 - sensors.LIDAR_HEIGHT), (1.2, 0.9, 0.9))
        shapes.append(bale.moved(turn(rng.uniform(0, np.pi)), (x, rng.uniform(-4, 4), 0)))
    points, labels = sensors.sweep(shapes, 768, rng, beam_pitch=BEAM_PITCH)
    return SimulatedScan(points, labels, seed, shapes)


def tilted(points: np.ndarray) -> np.ndarray:
    """The simulator's points (N, 4), in the frame of the tilted LiDAR."""
    return np.c_[TILT.inv().apply(points[:, :3].astype(float)), points[:, 3]].astype("f4")


def rig(camera_roll: float = 0) -> list[Link]:
    """The links from the tilted LiDAR, down to the vehicle, and up to its camera."""
    mast, height = Rotation.from_euler("z", 30, degrees=True), np.array([0, 0, 1.73])
    body = mast.inv() * Rotation.from_euler("x", camera_roll, degrees=True)
    return [
        ("base_link", "/lidar", height, TILT),
        ("/base_link", "mast", height, mast),
        ("mast", "camera_link", mast.inv().apply(CAMERA), body),
        ("camera_link", "camera_optical", np.zeros(3), Rotation.from_quat([-1, 1, -1, 1])),
    ]


def drive(scans: Sequence[SimulatedScan], photos: Sequence[np.ndarray]) -> list[Event]:
    """The robot's links, then ten scans a second, each with its photograph (H, W, 3)."""
    events = [messages.transforms(*rig())]
    for number, (scan, photo) in enumerate(zip(scans, photos, strict=True), start=1):
        time = START + 100 * MS * number
        events += [messages.cloud(tilted(scan.points), time), messages.image(photo, time + 10 * MS)]
    return events


def record_drive(folder: Path, scans: Sequence[SimulatedScan]) -> None:
    """Write the scans and their photographs as a new recording of ROS 2."""
    lens = messages.camera_info(K, sensors.WIDTH, sensors.HEIGHT)
    messages.record(Writer(folder, version=9), [lens, *drive(scans, [s.image for s in scans])])


def click_for_me(frame: Frame, scan: SimulatedScan, classes: Classes, per_class: int) -> None:
    """Save simulated clicks for a scan's imported frame: where its photograph shows each class."""
    projection = sensors.K @ sensors.LIDAR_TO_CAMERA @ np.c_[np.eye(3), -CAMERA]
    pixels = project(scan.points[:, :3], projection, sensors.HEIGHT, sensors.WIDTH)
    pixels = np.random.default_rng(scan.seed).permutation(pixels[pixels[:, 0] >= 0])
    shown = scan.pixel_labels[tuple(pixels.T)]
    shapes = [
        Shape(label=c.name, points=[(column + 0.5, row + 0.5)], shape_type="point")
        for c in classes
        for row, column in pixels[np.isin(shown, c.raw_ids)][:per_class]
    ]
    write_marks(frame.marks, Marks(shapes=shapes), frame.image)
