from dataclasses import replace

import numpy as np
import pytest
import torch

from lidarkd_edu import LidarKDError, load_config
from lidarkd_edu.batch import Photo
from lidarkd_edu.classes import SEMANTIC_KITTI
from lidarkd_edu.data import augmentation
from lidarkd_edu.data.calibration import project, read_projection
from lidarkd_edu.data.classes import to_indices, to_raw_ids
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.pasting import ObjectBank
from lidarkd_edu.data.preparation import fit_ground
from lidarkd_edu.data.sample import read_sample
from lidarkd_edu.data.simulator import simulate, simulate_scan
from lidarkd_edu.data.tree import find_frames

NAMES = [c.name for c in SEMANTIC_KITTI]


@pytest.fixture(scope="module")
def scans(sample):
    return [read_sample(f, load_config("tiny"), camera=True) for f in find_frames(sample, [0])[:2]]


@pytest.fixture
def marked(scans):
    """The two scans, with every point of the first labelled 0 and of the second 1."""
    return [replace(s, labels=np.full_like(s.labels, i)) for i, s in enumerate(scans)]


def test_class_ids():
    assert to_indices(to_raw_ids(np.arange(-1, 19))).tolist() == list(range(-1, 19))
    raw = np.array([65791, 252, 60, 52, 7], dtype=np.uint32)  # 65791 is id 255, instance 1.
    assert to_raw_ids(to_indices(raw)).tolist() == [32, 10, 40, 0, 0]


def test_a_tree_is_found_from_any_of_its_three_levels(tree):
    (tree / "sequences/08/velodyne/._000000.bin").write_bytes(b"macOS")
    found = [find_frames(folder, [8]) for folder in (tree.parent, tree, tree / "sequences")]
    assert found[0] == found[1] == found[2] and len(found[0]) == 2


def test_projection_by_hand():
    # A camera that looks along x, with a focal length of 100 and its centre at column 50, row 20.
    projection = np.array([[50.0, -100, 0, 0], [20, 0, -100, 0], [1, 0, 0, 0]])
    xyz = np.array(
        [[10, 0, 0], [10, 1.05, -0.55], [-10, 0, 0], [10, -5, 0], [10, 5.01, 0], [0, 1, 0]]
    )
    assert project(xyz, projection, 40, 100).tolist() == [[20, 50], [25, 39]] + [[-1, -1]] * 4


def test_calibration_as_people_save_it(tree):
    path = tree / "sequences/00/calib.txt"
    clean, lines = read_projection(path), path.read_text().splitlines()
    edited = "\r\n\r\n".join(line.replace(" ", "\t ") + " " for line in ["# mine", *lines[::-1]])
    path.write_bytes(edited.encode("utf-8-sig"))
    assert np.array_equal(read_projection(path), clean)
    for broken in (lines[-1] + " 1", lines[-1].replace(".", ","), "Tr:" + " nan" * 12):
        path.write_text("\n".join([*lines[:-1], broken]))
        with pytest.raises(LidarKDError, match="'Tr:' is not 12 numbers"):
            read_projection(path)


def test_pairs_land_on_the_object_that_the_simulated_camera_saw(tmp_path):
    frame = find_frames(simulate(tmp_path, scans=1), [0])[0]
    scan = simulate_scan(5, columns=512)
    scan.points.tofile(frame.scan)
    scan.labels.tofile(frame.labels)
    paired = read_sample(frame, load_config("tiny"), camera=True)
    paired = paired.where(paired.pixels[:, 0] >= 0)
    assert (to_indices(scan.pixel_labels[tuple(paired.pixels.T)]) == paired.labels).mean() > 0.9


def test_a_sixth_of_each_real_scan_is_in_view(real):
    for sequence in (0, 3, 7):  # One of each image size.
        scan = read_sample(find_frames(real, [sequence])[0], load_config("tiny"), camera=True)
        seen = scan.pixels[:, 0] >= 0
        assert 0.13 < seen.mean() < 0.19
        assert np.corrcoef(scan.azimuth[seen], scan.pixels[seen, 1])[0, 1] < -0.99  # Left is left.


def test_the_ground_is_found_under_clutter():
    x, y = 40 * torch.rand(2, 30_000) - 20
    z = 0.04 * x - 0.02 * y - 2.4 + 0.01 * torch.randn(30_000)
    z[y > 10] += 1 + 3 * torch.rand(int((y > 10).sum()))  # A hedge hides a quarter of it.
    z[:20] -= 5  # Reflections.
    a, b, c = fit_ground(x, y, z, 24.0).tolist()
    assert (a, b) == pytest.approx((0.04, -0.02), abs=0.003)
    assert c == pytest.approx(-2.4, abs=0.08)


@pytest.mark.parametrize("seed", range(4))
def test_laser_mix_alternates_equal_bands(marked, seed):
    mixed = augmentation.laser_mix(*marked, np.random.default_rng(seed))
    pitch = np.degrees(np.arctan2(mixed.points[:, 2].astype(float), mixed.rho)).clip(-24.999, 3)
    agreement = [np.mean((3 - pitch) // (28 / n) % 2 == mixed.labels) for n in (3, 4, 5, 6)]
    assert max(agreement) > 0.9999


def test_polar_mix_swaps_half_a_turn_and_triples_objects(scans, marked):
    swaps = 0
    for seed in range(8):
        mixed = augmentation.polar_mix(*marked, [], 2 * np.pi, np.random.default_rng(seed))
        if (from_b := mixed.azimuth[mixed.labels == 1]).size:
            swaps += 1
            assert np.ptp(from_b) == pytest.approx(np.pi, abs=0.02)
            from_a = mixed.azimuth[mixed.labels == 0]
            assert not ((from_a > from_b.min()) & (from_a < from_b.max())).any()
    assert 0 < swaps < 8

    b = scans[1].where(scans[1].labels == NAMES.index("person"))
    a = marked[0].where(np.arange(len(marked[0].points)) < 10)
    mixed = augmentation.polar_mix(
        a, b, [NAMES.index("person")], 2 * np.pi, np.random.default_rng(0)
    )
    np.testing.assert_allclose(mixed.rho[10:], np.tile(b.rho, 3), rtol=1e-5)


def test_pasted_objects_stand_on_the_ground(scans, marked):
    person = NAMES.index("person")
    bank = ObjectBank(scans, [person], ground_z=-1.73)
    pasted = marked[0].joined(*bank.place(marked[0], 10, np.random.default_rng(0)))
    z = pasted.points[pasted.labels == person, 2] + 1.73
    assert len(z) > 100 and -0.4 < z.min() < 0.3 and 1.4 < z.max() < 2.8
    assert np.array_equal(pasted.points[: len(marked[0].points)], marked[0].points)


@pytest.mark.parametrize("degrees", [90, 360])
@pytest.mark.parametrize("frozen", [False, True])
def test_pairs_survive_all_augmentation(sample, scans, degrees, frozen):
    """Label each point by its pixel's stripe, paint the stripes, and see that they still match."""
    changes = {"crop_degrees": degrees, "mix": 1, "paste": 2}
    config = load_config("tiny", augmentation=changes, image={"frozen": frozen})
    batches = TrainingBatches(find_frames(sample, [0])[:2], config)
    for index, scan in enumerate(scans):
        stripes = np.random.default_rng(index).integers(2, size=scan.photo.rgb.shape[1:])
        labels = np.where(scan.pixels[:, 0] >= 0, stripes[tuple(scan.pixels.T)], 5)
        photo = Photo(torch.from_numpy(255 * stripes).byte().expand(3, -1, -1))
        batches.kept[batches.frames[index]] = replace(scan, labels=labels, photo=photo)
    checked = 0
    for step in range(6):
        batch = batches[step]
        for scan, photo in enumerate(batch.photos):
            own = batch.paired & (batch.scan == scan)
            bright = photo.rgb[0] > photo.rgb.float().mean()
            assert torch.equal(bright[tuple(batch.pixels[own].T)].long(), batch.labels[own])
            checked += int(own.sum())
    assert checked > 2000


def test_distorting_keeps_each_point_near_its_place(samples):
    before = samples[0]
    after = augmentation.distort(before, -1.73, np.random.default_rng(0))
    moved = np.abs(after.points - before.points)
    assert after.points.dtype == np.float32 and np.array_equal(after.pixels, before.pixels)
    assert (
        moved[:, :2].max() < 0.1
        and 0.01 < moved[:, 2].mean() < 0.5
        and after.points[:, 3].min() >= 0
    )


def test_a_batch_depends_only_on_its_step_and_seed(sample):
    def batches(seed):
        return TrainingBatches(find_frames(sample, [0]), load_config("tiny", train={"seed": seed}))

    used = batches(0)
    earlier = used[2]
    assert torch.equal(used[3].points, batches(0)[3].points)
    assert torch.equal(used[2].points, earlier.points)
    assert not torch.equal(used[3].points[:99], batches(1)[3].points[:99])


def test_simulated_scans_supply_missing_classes(tree):
    frames = find_frames(tree, [0])[:1]
    np.full(frames[0].labels.stat().st_size // 4, 40, "<u4").tofile(frames[0].labels)  # Only road.

    def classes(**changes):
        config = load_config("tiny", augmentation={"simulated_scans": 1, "mix": 0} | changes)
        return {NAMES[label] for label in TrainingBatches(frames, config)[0].labels.unique()}

    assert classes() == {"road"}
    assert "person" in classes(paste=30) and "building" not in classes(paste=30)
    assert "building" in classes(simulated_share=1)
