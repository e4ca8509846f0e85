"""The same street gets the same labels, however it was scanned and stored, or is refused."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from lidarkd_edu import LidarKDError, Segmenter, read_scan
from lidarkd_edu.config import GridConfig, PreparationConfig
from lidarkd_edu.data.classes import UNLABELED
from lidarkd_edu.data.preparation import prepare, prepare_scan, relative_intensity
from lidarkd_edu.data.sample import read_sample
from lidarkd_edu.data.sweep import check_sweep
from lidarkd_edu.data.tree import find_frames
from tests import scenes
from tests.helpers import short
from tests.scenes import MID_360, rays, room, scaled, shifted, street, turned, write_pcd

GROUND = -PreparationConfig().sensor_height
VLP_16, WIDE = rays(-15, 15, beams=16, columns=1024), rays(-45, 45)


@pytest.fixture(scope="module", params=["sample", "real"])
def points(request):
    return read_scan(find_frames(request.getfixturevalue(request.param), [8])[0].scan)


@pytest.fixture(scope="module")
def segment():
    segmenter = Segmenter.load(device="cpu")
    return lambda points: segmenter(points).labels


@pytest.fixture(scope="module")
def labels(points, segment):
    return segment(points)


def prepared(points, grid=None):
    """Return what the network sees (M, 4), and the row (N,) that stands for each point."""
    scan = prepare_scan(torch.from_numpy(points), PreparationConfig(), grid)
    return scan.points.numpy(), scan.row.numpy()


def error_of_pose(changed, points):
    """The median distance, in metres, between where a point and its changed self end up."""
    (a, row_a), (b, row_b) = prepared(changed), prepared(points)
    both = (row_a >= 0) & (row_b >= 0)
    assert both.mean() > 0.97
    return np.median(np.linalg.norm(a[row_a[both], :3] - b[row_b[both], :3], axis=1))


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        pytest.param(lambda p: np.r_[p, p[::-1]], 0.99, id="twice"),
        pytest.param(lambda p: turned(p, pitch=25), 0.93, id="pitched"),
        pytest.param(lambda p: turned(p, roll=-40), 0.93, id="rolled"),
        pytest.param(scenes.with_ghosts, 0.95, id="ghosts"),
        pytest.param(scenes.with_retroreflectors, 0.93, id="retroreflectors"),
        pytest.param(lambda p: scenes.with_retroreflectors(p, 255), 0.93, id="calibrated"),
        pytest.param(lambda p: shifted(p, z=1500), 0.99, id="altitude"),
        pytest.param(lambda p: shifted(p, z=-400), 0.99, id="depth"),
    ],
)
def test_labels_are_kept(points, segment, labels, change, kept):
    assert (segment(change(points))[: len(points)] == labels).mean() > kept


def test_a_denser_sensor_changes_hardly_more_than_a_turn(points, segment, labels):
    # Either moves points into other voxels, which alone changes 8% of the real scan's labels.
    changed = scenes.with_beams_between(points), turned(points, yaw=30)
    denser, after_a_turn = ((segment(p)[: len(points)] == labels).mean() for p in changed)
    assert denser > min(0.93, after_a_turn - 0.015) and denser > 0.9


def test_copies_of_a_point_share_its_row(points):
    (once, row), (twice, rows) = prepared(points), prepared(np.repeat(points, 2, 0))
    assert np.array_equal(twice, once) and np.array_equal(rows, np.repeat(row, 2))


def test_prepare_keeps_the_order_and_says_which_points(points):
    seen, kept = (t.numpy() for t in prepare(torch.from_numpy(points), PreparationConfig()))
    assert kept.dtype == bool and kept.sum() == len(seen) > 0.85 * len(points)
    ranges = [np.linalg.norm(p[:, :3], axis=1) for p in (seen, points[kept])]
    assert np.abs(ranges[0] - ranges[1]).max() < 0.2


def test_a_far_denser_sensor_is_thinned_to_the_usual_density():
    usual, dense = (street(rays(-25, 2, 64 * k, 2048 * k)[..., : 128 * k]) for k in (1, 3))
    (seen, row), expected = prepared(dense), len(prepared(usual)[0])
    assert len(dense) > 8 * expected and expected < len(seen) < 1.6 * expected
    ranges = np.linalg.norm(seen[row, :3], axis=1) / np.linalg.norm(dense[:, :3], axis=1)
    assert (row >= 0).mean() > 0.99 and np.abs(ranges[row >= 0] - 1).max() < 0.15


@pytest.mark.parametrize("tilt", [{"pitch": 4}, {"pitch": -12}, {"pitch": 60}, {"roll": 30}])
def test_a_tilted_scan_is_turned_back(points, tilt):
    assert error_of_pose(turned(points, **tilt), points) < 0.05


def test_a_tilt_and_an_altitude_are_undone_together(points):
    assert error_of_pose(shifted(turned(points, pitch=25), z=1500), points) < 0.1


@pytest.mark.parametrize("offset", [(3, 0, 1.7), (-1.5, 2.5, 0)])
def test_a_vehicles_frame_is_moved_to_its_sensor(points, offset):
    assert error_of_pose(shifted(points, *offset), points) < 0.4


def test_ghosts_are_unlabeled_and_a_ditch_is_not():
    points = street(rays(-25, 2))
    wet = scenes.with_ghosts(points)
    assert (prepared(wet)[1][len(points) :] < 0).mean() > 0.9
    points[:, 2] -= (points[:, 1] - 6).clip(0, 10) / 5
    assert (points[:, 2] < GROUND - 0.5).mean() > 0.02 and (prepared(points)[1] >= 0).mean() > 0.995


@pytest.mark.parametrize("bright", [300, 65535])
def test_retroreflectors_leave_other_intensities_as_they_were(bright):
    intensity = 60 * torch.rand(5000)
    spoilt = relative_intensity(torch.cat([intensity, torch.full((100,), float(bright))]))
    torch.testing.assert_close(spoilt[:5000], relative_intensity(intensity), atol=0.02, rtol=0)
    assert (spoilt[5000:] == 3.5).all()


def patch(x, y, z):
    """Points (800, 4) that fill a box, given its range along each axis."""
    return np.random.default_rng(0).uniform(*np.transpose([x, y, z, (0, 1)]), (800, 4)).astype("f4")


def test_the_vehicles_own_returns_are_unlabeled_and_change_nothing(segment):
    points = street(rays(-25, 2))
    roof, bonnet = (-1.2, 0.6), (1.3, 2.1)
    own = np.r_[patch(roof, (-0.6, 0.6), (-0.4, -0.3)), patch(bonnet, (-0.7, 0.7), (-0.9, -0.8))]
    labels = segment(np.r_[own, points])
    assert not labels[: len(own)].any() and (labels[len(own) :] == segment(points)).mean() > 0.98


@pytest.mark.parametrize(("height", "seen"), [(0.4, (0, 0.45)), (0.6, (0.2, 1)), (1.73, (1, 1.8))])
def test_a_person_beside_the_sensor_is_labelled(segment, height, seen):
    person = patch((1.35, 1.6), (-0.25, 0.25), np.subtract(seen, height))
    assert segment(np.r_[person, street(VLP_16, height)])[: len(person)].all()


def test_what_is_out_of_reach_is_unlabeled_unless_the_grid_reaches_it(points, segment):
    far = np.r_[patch((90, 110), (-20, 20), (4, 7)), points]
    assert not segment(far)[:800].any()
    assert (prepared(far, GridConfig(hi=(150, np.pi, 5)))[1][:800] >= 0).all()


def test_a_real_cars_roof_is_unlabeled(real, segment):
    for scan in (real.resolve().parent / "other/nuscenes").glob("*.bin"):
        points = read_scan(scan)
        rho, labels = np.hypot(points[:, 0], points[:, 1]), segment(points)
        assert (
            not labels[rho < 2.2].any()
            and labels[(rho > 2.5) & (rho < 79)].astype(bool).mean() > 0.99
        )
        return
    pytest.skip("there is no other/ folder beside the real scans")


def test_thinning_loses_no_click(tree):
    frame = find_frames(tree, [0])[0]
    points = np.repeat(read_scan(frame.scan), 2, 0)
    labels = np.zeros(len(points), "<u4")
    labels[2001] = 10  # The second copy, which is the one that goes.
    points.tofile(frame.scan), labels.tofile(frame.labels)
    sample = read_sample(frame, short(), camera=False)
    assert len(sample.points) <= len(points) / 2
    assert sample.labels[sample.labels != UNLABELED].tolist() == [0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda p: turned(shifted(p, z=1.73), roll=180), "ground is above"),
        (lambda p: shifted(turned(p, pitch=160), z=-30), "ground is above"),
        (lambda p: turned(p, roll=85, yaw=40), "z points up"),
        (lambda p: scaled(p, 3.281), "as in feet"),
        (lambda p: scaled(shifted(p, z=1.73), 3.281), "as in feet"),
        (lambda p: shifted(p, x=10), r"near x = (9\.[7-9]|10\.[0-3]), y = -?0\.[0-3]"),
        (lambda p: shifted(turned(p, pitch=15), -4, -5, 200), "map's frame"),
        (lambda p: shifted(p[p[:, 0] > np.abs(p[:, 1])], y=8), "map's frame"),
    ],
)
def test_what_cannot_be_put_right_is_refused_in_any_order(points, change, cause):
    changed = change(points)
    for cloud in (changed, np.random.default_rng(0).permutation(changed)):
        with pytest.raises(LidarKDError, match=cause):
            check_sweep(cloud)


def test_a_sensor_with_no_rings_is_found_by_its_density():
    with pytest.raises(LidarKDError, match="map's frame"):
        check_sweep(shifted(street(MID_360, 1.0), x=10))


@pytest.mark.parametrize(
    ("directions", "height"),
    [(MID_360, 0.4), (MID_360, 1.5), (VLP_16, 0.5), (WIDE, 2.5), (rays(-25, 2), 7.0)],
)
@pytest.mark.parametrize("view", [360, 180, 70])
def test_other_sensors_stay_where_they_are(directions, height, view):
    assert not check_sweep(
        street(directions[..., : directions.shape[2] * view // 360], height)
    ).moves


@pytest.mark.parametrize("directions", [VLP_16, rays(-12, 12, rings=False)[..., :100]])
@pytest.mark.parametrize(("pitch", "height", "seed"), [(15, 1.8, 3), (30, 2.5, 4)])
def test_a_sensor_that_looks_down_stays_where_it_is(directions, pitch, height, seed):
    own = street(directions, height, seed, pitch)
    assert check_sweep(own).up[2] == pytest.approx(np.cos(np.radians(pitch)), abs=0.02)
    assert not check_sweep(own).sensor.any() and not check_sweep(turned(own, pitch)).moves


def test_no_real_scan_is_refused_or_moved(real):
    assert not any(check_sweep(read_scan(frame.scan)).moves for frame in find_frames(real, None))


@pytest.mark.parametrize("directions", [MID_360, VLP_16, WIDE], ids=["Mid-360", "VLP-16", "wide"])
@pytest.mark.parametrize(
    ("low", "high"),
    [
        ((-15, -8, -0.4), (20, 10, 1.6)),
        ((-40, -30, -1), (50, 30, 8)),
        ((-200, -200, -1.8), (200, 200, 0.7)),
        ((-30, -1, -0.6), (25, 1.2, 2)),
    ],
    ids=["garage", "hall", "no walls", "corridor"],
)
def test_indoors_the_floor_is_the_ground(directions, low, high):
    points = room(directions, low, high)
    check_sweep(points)
    seen, row = prepared(points)
    assert (row >= 0).mean() > 0.98
    assert np.median(np.abs(seen[row, 2] - GROUND - (points[:, 2] - low[2]))) < 0.1


def test_a_ceiling_whose_floor_is_out_of_view_stays_overhead():
    points = room(MID_360, (-6, -5, -1.7), (7, 6, 1.2))
    check_sweep(points)
    seen, row = prepared(points)
    assert (row >= 0).mean() > 0.99 and seen[row[points[:, 2] > 1.1], 2].min() > GROUND + 1


def stated(position, rotation):
    x, y, z, w = rotation.as_quat()
    return " ".join(map(str, [*position, w, x, y, z]))


POSES = [
    ((10, 0, 0), (0, 0, 0)),
    ((-2, 1, 1.7), (130, 0, 0)),
    ((0, 0, 0), (0, 20, 180)),
    ((456_000.5, 5_430_000.25, 110), (-60, 3, 2)),
]


@pytest.mark.parametrize(("position", "angles"), POSES)
def test_a_viewpoint_is_undone_only_if_the_points_were_moved(points, tmp_path, position, angles):
    rotation = Rotation.from_euler("zyx", angles, degrees=True)
    points = np.r_[points, np.float32([[0, 0, 0, 1], [np.nan, np.inf, 0, 1]])]
    world = np.c_[rotation.apply(np.nan_to_num(points[:, :3], posinf=0)) + position, points[:, 3]]
    back = read_scan(write_pcd(tmp_path / "a.pcd", world, stated(position, rotation)))
    assert np.abs(back - points)[:-1].max() < 1e-4 and not back[-2, :3].any()
    unmoved = read_scan(write_pcd(tmp_path / "b.pcd", points, stated(position, rotation)))
    assert np.array_equal(unmoved, points, equal_nan=True)


def test_a_viewpoint_keeps_the_labels(points, segment, labels, tmp_path):
    scan = write_pcd(tmp_path / "a.pcd", shifted(points, x=10), "10 0 0 1 0 0 0")
    assert (segment(read_scan(scan)) == labels).mean() > 0.97


@pytest.mark.parametrize("view", [512, 100])
def test_a_viewpoint_is_judged_without_rings_too(tmp_path, view):
    points = street(rays(-25, 15, rings=False)[..., :view])
    for stored in (points, shifted(points, 8, 5)):
        back = read_scan(write_pcd(tmp_path / "a.pcd", stored, "8 5 0 1 0 0 0"))
        assert np.abs(back - points).max() < 1e-4


def test_a_maps_coordinates_in_float32_are_refused(points, tmp_path):
    scan = write_pcd(tmp_path / "a.pcd", shifted(points, y=5e6), "0 5e6 0 1 0 0 0")
    with pytest.raises(LidarKDError, match=r"a\.pcd.*steps of 0\.5 m.*float64"):
        read_scan(scan)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n", [1, 3, 600, 5000])
@pytest.mark.parametrize("size", [(0, 0, 0), (30, 0, 0), (30, 30, 0), (30, 0, 5), (30, 30, 30)])
def test_any_cloud_can_be_prepared(n, size):
    xyz = np.random.default_rng(0).uniform(-1, 1, (n, 3)) * size + (3, 1, -1)
    wild = [[np.nan, 0, 1, 1], [np.inf, -np.inf, 0, np.inf], [3e38, 1, 1, 1], [1, 1, -1e9, 0]]
    seen, row = prepared(np.r_[wild, np.c_[xyz, np.ones(n)]].astype("f4"))
    assert np.isfinite(seen).all() and (row[:4] == -1).all() and row.max() == len(seen) - 1
