"""Imitated sensors, against the simulator's own scans from such sensors."""

import numpy as np
import pytest

from lidarkd_edu.data.augmentation import sector
from lidarkd_edu.data.classes import to_indices
from lidarkd_edu.data.other_sensors import Sensor
from lidarkd_edu.data.sample import Sample
from lidarkd_edu.data.simulator import simulate_scan

CAR, ROAD = 0, 8


def street(height=1.73, **options):
    scan = simulate_scan(3, height=height, **options)
    points = scan.points + np.float32([0, 0, height - 1.73, 0])
    return Sample.without_camera(points, to_indices(scan.labels))


def test_a_lowered_sensor_sees_as_much_road_as_a_low_one():
    high, low = street(), street(height=0.9)
    imitated = Sensor(lowered=0.83).mounted(high, [], np.random.default_rng(0))
    high, low, imitated = (
        np.sum((s.labels == ROAD) & (s.rho > 8) & (s.rho < 20)) for s in (high, low, imitated)
    )
    assert high > 1.3 * low and imitated == pytest.approx(low, rel=0.25)


def test_a_ringless_sensor_keeps_its_share_of_what_is_in_view():
    scan, sensor = street(), Sensor(lowest_pitch=-0.12, share=0.4)
    seen = sensor.mounted(scan, [], np.random.default_rng(0))
    before, after = (np.arctan2(s.points[:, 2], s.rho) > -0.12 for s in (scan, seen))
    assert after.all() and len(after) == pytest.approx(0.4 * before.sum(), rel=0.03)


def test_stretching_spares_things_and_all_below_the_horizon():
    scan = Sample.without_camera(
        np.float32([[9, 0, z, 1] for z in (-1, 1, 1)]), np.array([1, 1, 0])
    )
    seen = Sensor(stretch=3).mounted(scan, [CAR], np.random.default_rng(0))
    assert seen.points[:, 2].tolist() == [-1, 3, 1]


def test_a_dense_sensor_adds_points_on_the_same_surfaces():
    scan = street(pitch=np.linspace(2, -24, 24))
    dense = Sensor(dense=True).scanned(scan)
    assert 1.4 < len(dense.points) / len(scan.points) < 2
    road, more_road = (s.points[s.labels == ROAD, 2] for s in (scan, dense))
    assert more_road.std() < 1.5 * road.std()


def test_a_sector_is_cut_around_a_label():
    scan = street(columns=256)
    scan.labels[1:] = -1
    for seed in range(5):
        assert sector(scan, 0.2, np.random.default_rng(seed)).labels.max() == scan.labels[0] >= 0
