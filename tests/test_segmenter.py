import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from lidarkd_edu import LidarKDError, Segmenter
from lidarkd_edu.data.scan_files import read_scan
from lidarkd_edu.data.tree import find_frames
from lidarkd_edu.evaluation import score_model
from lidarkd_edu.student import SHIPPED, Student


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter.load(device="cpu")


@pytest.fixture(scope="module")
def points(sample):
    return read_scan(find_frames(sample, [8])[0].scan)


@pytest.fixture(scope="module")
def labels(segmenter, points):
    return segmenter(points).labels


def test_the_shipped_student_is_small_and_knows_real_streets(segmenter, real):
    assert SHIPPED.stat().st_size <= 8_000_000
    assert score_model(segmenter, find_frames(real, [8]), quiet=True).miou > 0.36


def test_any_array_gives_the_same_raw_ids(segmenter, points, labels):
    assert labels.dtype == np.uint32 and labels.shape == (len(points),)
    assert {10, 40, 50, 70} <= set(labels.tolist())
    before = points.copy()
    for same in (torch.from_numpy(points), points.astype(">f8"), np.asfortranarray(points)):
        assert np.array_equal(segmenter(same).labels, labels)
    assert np.array_equal(points, before)


@pytest.mark.parametrize("scale", [255, 65535, 0.01])
def test_the_intensity_scale_does_not_matter(segmenter, points, labels, scale):
    assert np.array_equal(segmenter(points * np.float32([1, 1, 1, scale])).labels, labels)


@pytest.mark.parametrize("shift", [-2, 0.37, 2])
def test_the_sensors_height_does_not_matter(segmenter, points, labels, shift):
    assert (segmenter(points + np.float32([0, 0, shift, 0])).labels == labels).mean() > 0.995


def test_the_order_of_points_does_not_matter(segmenter, points, labels):
    order = np.random.default_rng(0).permutation(len(points))
    assert (segmenter(points[order]).labels == labels[order]).mean() > 0.9999


def test_points_with_no_return_are_unlabeled_and_change_nothing(segmenter, points, labels):
    junk = np.float32([[0, 0, 0, 9], [np.nan, 1, 1, 1], [1, -np.inf, 1, 1]])
    result = segmenter(np.concatenate([junk, points])).labels
    assert result.tolist() == [0, 0, 0, *labels]
    assert segmenter(junk).labels.tolist() == [0, 0, 0]
    assert segmenter(np.empty((0, 4))).labels.shape == (0,)


def test_wild_points_are_unlabeled_and_spare_the_rest(segmenter, points, labels):
    wild = np.float32([[1e4, 0, 0, 0.3], [1e30, -1e30, 1e30, np.nan], [5, 5, -900, 1e20]])
    result = segmenter(np.concatenate([wild, points])).labels
    assert not result[:3].any() and (result[3:] == labels).mean() > 0.98
    assert not segmenter(wild[:1]).labels.any()


def test_a_wrong_shape_is_explained(segmenter, points):
    with pytest.raises(LidarKDError, match=r"Give \(N, 4\)"):
        segmenter(points.T)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("cut", "cut short"),
        ("foreign", "not a student"),
        ("missing", "do not fit"),
        ("misshapen", "do not fit"),
        ("newer", "Upgrade"),
    ],
)
def test_a_bad_student_file_is_explained(tmp_path, fault, cause):
    path, tensors = tmp_path / "bad.safetensors", load_file(SHIPPED)
    with safe_open(SHIPPED, "pt") as file:
        metadata = file.metadata()
    if fault == "missing":
        del tensors["head.bias"]
    if fault == "misshapen":
        tensors["head.bias"] = torch.zeros(3)
    if fault == "newer":
        metadata["format_version"] = "99"
    save_file(tensors, path, None if fault == "foreign" else metadata)
    if fault == "cut":
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(LidarKDError, match=rf"bad\.safetensors.*{cause}"):
        Segmenter.load(path)


def test_segmenting_imports_nothing_heavy():
    script = (
        "import sys, lidarkd_edu.cli; assert 'torch' not in sys.modules;"
        "from lidarkd_edu import Segmenter; Segmenter.load(device='cpu')([[5, 0, -1, 0.3]]);"
        "assert not {'timm', 'plotly', 'matplotlib', 'torch._dynamo'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_training_imports_scipy_only_for_a_teacher():
    script = "import sys; from lidarkd_edu import train; assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("votes", [1, 2])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_scores_that_are_not_finite_never_become_labels(points, votes, value):
    segmenter = Segmenter.load(device="cpu", votes=votes)
    segmenter.student.head.bias.data[3] = value
    with pytest.raises(LidarKDError, match=r"NaN or infinite.*--precision float32"):
        segmenter(points[::10])


def test_a_student_in_training_stays_in_training(points, labels):
    student = Student.load().train()
    student.describe.eval()  # A part that its trainer has frozen.
    modes, before = [m.training for m in student.modules()], deepcopy(student.state_dict())
    assert np.array_equal(Segmenter(student, "cpu")(points).labels, labels)
    assert [m.training for m in student.modules()] == modes
    torch.testing.assert_close(student.state_dict(), before, atol=0, rtol=0)
