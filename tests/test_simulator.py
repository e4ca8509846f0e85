from pathlib import Path

import numpy as np
import platformdirs
import pytest
from PIL import Image

from lidarkd_edu.classes import SEMANTIC_KITTI
from lidarkd_edu.data.classes import UNLABELED, to_indices
from lidarkd_edu.data.simulator import folder, rays, sample_folder, shapes, simulate, simulate_scan
from lidarkd_edu.data.simulator.surfaces import Surface
from lidarkd_edu.support.errors import LidarKDError

SAMPLES = Path(__file__).parents[1] / "data_samples"
SOLID = Surface(raw_id=50, colour=(0, 0, 0), remission=0.3, spread=0.0)


def files(root):
    return sorted(p.relative_to(root).as_posix() for p in root.rglob("*") if p.is_file())


def fan(yaw, pitch=(0.0,)):
    yaw, pitch = np.meshgrid(yaw, pitch)
    return np.array([np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)])


def cast(scene, directions):
    return rays.cast(scene, np.zeros(3), directions, np.random.default_rng(0))


@pytest.fixture(scope="module")
def scan():
    return simulate_scan(5, columns=1024)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *args, **kwargs: tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "shape",
    [shapes.ball(SOLID, (10, 0, 0), (4, 4, 4)), shapes.rod(SOLID, (10, 0, -1), (10, 0, 3), 2)],
)
def test_round_shapes_are_met_where_geometry_says(shape):
    yaw = np.linspace(-np.pi, np.pi, 720)
    distance, _ = cast([shape], fan(yaw))
    hit = np.abs(yaw) < np.arcsin(2 / 10)
    expected = 10 * np.cos(yaw[hit]) - np.sqrt(2**2 - (10 * np.sin(yaw[hit])) ** 2)
    np.testing.assert_allclose(distance[0, hit], expected)
    assert np.isinf(distance[0, ~hit]).all()


def test_a_box_behind_the_sensor_hides_what_is_behind_it():
    yaw = np.linspace(-np.pi, np.pi, 720)
    near, far = (shapes.box(SOLID, (x, 0, 0), (2, 4, 2)) for x in (-6, -20))
    distance, owner = cast([near, far], fan(yaw))
    hit = np.abs(yaw) > np.pi - np.arctan(2 / 5)
    np.testing.assert_allclose(distance[0, hit], -5 / np.cos(yaw[hit]))
    np.testing.assert_array_equal(owner[0], np.where(hit, 0, rays.SKY))


def test_rays_pass_between_spokes_and_sometimes_through_leaves():
    wheel = shapes.wheel(SOLID, 0, 5, radius=1, width=0.1, spoked=True).moved(np.eye(3), (0, 0, -1))
    distance, _ = cast([wheel], fan(np.arctan2(4.95, [0, 0.9, 1.2])))
    np.testing.assert_allclose(distance[0], [np.inf, np.hypot(4.95, 0.9), np.inf])

    hedge = shapes.box(Surface(70, (0, 0, 0), 0.3, 0.0, depth=0.5), (5, 0, 0), (1, 4, 4))
    distance, _ = cast([hedge], fan(np.zeros(5000)))
    assert np.isinf(distance).mean() == pytest.approx(np.exp(-1 / 0.5), abs=0.02)


def test_normals_point_out_of_a_box_an_ellipsoid_and_a_rod():
    scene = [
        shapes.box(SOLID, (0, 0, 0), (2, 4, 6)),
        shapes.ball(SOLID, (0, 0, 0), (2, 4, 2)),
        shapes.rod(SOLID, (0, 0, 0), (4, 0, 0), 1),
    ]
    points = np.array([(0.5, -2, 1), (0.6, 1.6, 0), (3, 0.6, 0.8)])
    expected = [(0, -1, 0), np.array([3, 2, 0]) / np.sqrt(13), (0, 0.6, 0.8)]
    np.testing.assert_allclose(shapes.normals(scene, np.arange(3), points), expected, atol=1e-9)


def test_culling_loses_no_hit(scan, monkeypatch):
    directions = fan(np.linspace(-3.1, 3.1, 100), np.linspace(0.3, -0.5, 16))
    culled, _ = cast(scan.shapes, directions)
    everywhere = np.full(len(scan.shapes), np.pi)
    monkeypatch.setattr(rays, "azimuth_window", lambda _: (everywhere, everywhere))
    monkeypatch.setattr(rays, "slope_window", lambda _: (-everywhere, everywhere))
    np.testing.assert_allclose(culled, cast(scan.shapes, directions)[0])


@pytest.mark.parametrize("seed", range(6))
def test_every_class_is_in_every_scan(seed):
    labels = to_indices(simulate_scan(seed, columns=1024).labels)
    assert UNLABELED not in labels
    assert np.bincount(labels, minlength=19).min() >= 20


def test_the_scan_is_a_64_beam_lidar_above_a_road(scan):
    assert (scan.points.dtype, scan.labels.dtype) == (np.float32, np.uint32)
    x, y, z, remission = scan.points.T
    pitch = np.degrees(np.arctan2(z, np.hypot(x, y)))
    assert (np.diff(np.sort(pitch)) > 0.15).sum() == 63
    assert (pitch.min(), pitch.max()) == pytest.approx((-24.8, 2), abs=0.05)
    assert np.median(z[scan.labels == 40]) == pytest.approx(-1.73, abs=0.03)
    assert set(remission) <= set((np.arange(100) / 100).astype(np.float32))


def test_only_things_have_instances_and_each_is_one_object(scan):
    instance = scan.labels >> 16
    is_thing = np.array([c.thing for c in SEMANTIC_KITTI])[to_indices(scan.labels)]
    np.testing.assert_array_equal(instance > 0, is_thing)
    for number in np.unique(instance[is_thing]):
        assert len(np.unique(scan.labels[instance == number])) == 1
        assert np.ptp(scan.points[instance == number, :3], axis=0).max() < 12.5  # A bus.


def test_the_seed_decides_the_scan(scan):
    again, other = simulate_scan(5, columns=1024), simulate_scan(6, columns=1024)
    for name in ("points", "labels", "image"):
        np.testing.assert_array_equal(getattr(scan, name), getattr(again, name))
        assert not np.array_equal(getattr(scan, name), getattr(other, name))


def test_points_project_onto_pixels_of_their_class(scan):
    lines = (SAMPLES / "sequences/00/calib.txt").read_text().splitlines()
    calib = {line[:2]: np.array(line.split()[1:], dtype=float).reshape(3, 4) for line in lines}
    assert list(calib) == ["P0", "P1", "P2", "P3", "Tr"]
    xyz1 = np.c_[scan.points[:, :3], np.ones(len(scan.points))]
    a, b, c = calib["P2"] @ np.vstack([calib["Tr"], (0, 0, 0, 1)]) @ xyz1.T
    u, v, (height, width, _) = a / c, b / c, scan.image.shape
    seen = (c > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
    labels = scan.labels[seen]
    agree = scan.pixel_labels[v[seen].astype(int), u[seen].astype(int)] == labels & 0xFFFF
    assert seen.sum() > 5000
    # Not all: the camera is 30 cm from the LiDAR, so it sees round edges and through fences.
    assert agree.mean() > 0.9
    assert agree[labels >> 16 > 0].mean() > 0.95


def test_the_sample_is_what_is_committed_and_is_made_once(cache, monkeypatch):
    fresh = sample_folder()
    assert list(cache.iterdir()) == [fresh]
    assert files(fresh) == files(SAMPLES)
    assert sum((SAMPLES / name).stat().st_size for name in files(SAMPLES)) < 10_000_000
    for name in files(fresh):
        ours, theirs = fresh / name, SAMPLES / name
        if name.endswith(".bin"):  # A last bit can tip the rounding to a millimetre.
            np.testing.assert_allclose(
                np.fromfile(ours, "<f4"), np.fromfile(theirs, "<f4"), atol=0.0011
            )
        elif name.endswith(".label"):
            assert (np.fromfile(ours, "<u4") != np.fromfile(theirs, "<u4")).mean() < 1e-4
        elif name.endswith(".png"):
            assert (np.array(Image.open(ours)) != np.array(Image.open(theirs))).mean() < 0.002
        else:
            assert ours.read_text() == theirs.read_text()
    monkeypatch.delattr(folder, "simulate")
    assert sample_folder() == fresh


def test_an_interrupted_sample_leaves_nothing(cache, monkeypatch):
    def interrupted(out):
        (out / "sequences").mkdir(parents=True)
        raise KeyboardInterrupt

    monkeypatch.setattr(folder, "simulate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sample_folder()
    assert list(cache.iterdir()) == []


def test_the_slower_of_two_processes_uses_the_other_ones_sample(cache, monkeypatch):
    def overtaken(out):
        for root, name in ((out, "slower"), (cache / out.name, "quicker")):
            root.mkdir()
            (root / name).touch()
        return out

    monkeypatch.setattr(folder, "simulate", overtaken)
    assert files(sample_folder()) == ["quicker"]
    assert len(list(cache.iterdir())) == 1


@pytest.mark.parametrize(("scans", "sequences"), [(1, ["00"]), (2, ["00", "08"])])
def test_validation_gets_a_scan_as_soon_as_there_are_two(tmp_path, scans, sequences):
    simulate(tmp_path, scans, columns=32)
    assert sorted(p.parts[-3] for p in tmp_path.rglob("*.bin")) == sequences
    assert "simulated" in (tmp_path / "README.md").read_text()


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    simulate(tmp_path, scans=1, columns=32)
    before = [(tmp_path / name).read_bytes() for name in files(tmp_path)]
    with pytest.raises(LidarKDError, match="sequences already exists"):
        simulate(tmp_path, seed=1)
    assert [(tmp_path / name).read_bytes() for name in files(tmp_path)] == before
    assert (tmp_path / "README.md").read_text() == "mine"


@pytest.mark.parametrize("setting", [{"scans": 0}, {"seed": -1}, {"columns": 0}])
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, setting):
    with pytest.raises(LidarKDError, match=next(iter(setting))):
        simulate(tmp_path, **setting)
    assert list(tmp_path.iterdir()) == []
