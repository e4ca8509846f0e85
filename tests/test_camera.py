"""A camera that does not match its scans must not teach, and every sound one may."""

import base64
import re
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from lidarkd_edu import LidarKDError, ablate
from lidarkd_edu.cli import installation
from lidarkd_edu.data import camera
from lidarkd_edu.data.camera import Shot, decompose
from lidarkd_edu.data.tree import find_frames, unlabelled_frames
from lidarkd_edu.plots.overlay import overlay
from lidarkd_edu.training.scans import Scans
from tests.helpers import short
from tests.layouts import FRAMES, P2, object_folder, raw_drive, text, tracking_folder


@pytest.fixture(autouse=True)
def no_installation_check(monkeypatch):
    monkeypatch.setattr(installation, "examine", lambda *_: [])


@pytest.fixture(scope="module", params=["simulated", "real"])
def shot(request):
    real = request.param == "real"
    return Shot.read(find_frames(request.getfixturevalue("real"), [8])[0] if real else FRAMES[0])


def moved(shot, axes="z", degrees=0, shift=(0, 0, 0)):
    """The camera, turned about the LiDAR's axes and shifted along them."""
    motion = np.eye(4)
    motion[:3] = np.c_[Rotation.from_euler(axes, degrees, degrees=True).as_matrix(), shift]
    return replace(shot, projection=shot.projection @ np.linalg.inv(motion))


def resized(shot, across, down=None, calibrated=False):
    height, width = shot.image.shape[:2]
    image = np.zeros((round(height * (down or across)), round(width * across), 3), np.uint8)
    scale = np.diag([across, down or across, 1]) if calibrated else np.eye(3)
    return Shot(shot.xyz, image, scale @ shot.projection)


def cropped(shot, top=0.0, left=0.0):
    rows, columns = (np.array(shot.image.shape[:2]) * (top, left)).astype(int)
    shift = np.array([[1, 0, -columns], [0, 1, -rows], [0, 0, 1]])
    return Shot(shot.xyz, shot.image[rows:, columns:], shift @ shot.projection)


def posed(shot, change):
    """The same lens, with another Tr (4, 4)."""
    K, R, position = decompose(shot.projection)
    Tr = np.vstack([np.c_[R, -R @ position], [0, 0, 0, 1]])
    return replace(shot, projection=K @ change(Tr)[:3])


def test_a_projection_is_split_into_what_it_was_made_of():
    K = np.array([[700, 2, 600], [0, 650, 180], [0, 0, 1]])
    for R in Rotation.random(5, 0).as_matrix():
        parts = decompose(3 * K @ np.c_[R, -R @ (1, 2, 3)])
        for found, true in zip(parts, (K, R, (1, 2, 3)), strict=True):
            np.testing.assert_allclose(found, true, atol=1e-8)


WRONG = {
    "halved": (lambda s: resized(s, 0.5), "principal point"),
    "a fifth smaller": (lambda s: resized(s, 0.8), "principal point"),
    "a quarter larger": (lambda s: resized(s, 1.25), "principal point"),
    "doubled": (lambda s: resized(s, 2), "principal point"),
    "narrowed": (lambda s: resized(s, 0.6, 1), "principal point"),
    "flattened": (lambda s: resized(s, 1, 0.5), "principal point"),
    "image on its side": (lambda s: replace(s, image=np.rot90(s.image)), "principal point"),
    "all identities": (lambda s: replace(s, projection=np.eye(4)[:3]), "focal length of 1 "),
    "all zeros": (lambda s: replace(s, projection=np.zeros((3, 4))), "no focal length"),
    "identity": (lambda s: posed(s, lambda _: np.eye(4)), "90 degrees up"),
    "inverted": (lambda s: posed(s, np.linalg.inv), "on its side"),
    "mirrored": (lambda s: posed(s, lambda Tr: Tr * [1, -1, 1, 1]), "mirrored"),
    "centimetres": (lambda s: posed(s, lambda Tr: Tr * [1, 1, 1, 100]), "m from the LiDAR"),
    "upside down": (lambda s: moved(s, "x", 180), "upside down"),
    "at the sky": (lambda s: moved(s, "y", -35), "only 0 of"),
    "nearly at the sky": (lambda s: moved(s, "y", -16), "span only"),
    "nothing ahead": (lambda s: replace(s, xyz=s.xyz[s.xyz[:, 0] < 0]), "only 0 of"),
}
SOUND = {
    "as it is": lambda s: s,
    "to the left": lambda s: moved(s, "z", 90),
    "backwards, from the boot": lambda s: moved(s, "z", 180, (-2, 0, -0.6)),
    "down at the road": lambda s: moved(s, "y", 25),
    "askew": lambda s: moved(s, "x", 20),
    "resized with its P2": lambda s: resized(s, 0.5, 0.8, calibrated=True),
    "without the sky": lambda s: cropped(s, top=0.33),
    "without a margin": lambda s: cropped(s, left=0.2),
    "only what is ahead": lambda s: replace(s, xyz=s.xyz[s.xyz[:, 0] > 3 * abs(s.xyz[:, 1])]),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_mismatch_is_named(shot, name):
    spoil, cause = WRONG[name]
    assert cause in spoil(shot).mismatch()


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_camera_passes(shot, name):
    assert SOUND[name](shot).mismatch() is None


def test_every_real_camera_passes(real):
    frames = [frame for frame in unlabelled_frames(real) if frame.image.exists()]
    assert [Shot.read(frame).mismatch() for frame in frames] == [None] * 44


def halve(path):
    with Image.open(path) as image:
        half = image.reduce(2)
    half.save(path)


SPOILT = {
    "one image halved": ("00/image_2/000004.png", halve, "310 x 94"),
    "held-out image halved": ("08/image_2/000001.png", halve, "310 x 94"),
    "held-out image cut": ("08/image_2/000001.png", lambda p: p.write_bytes(b"\x89PNG"), "image"),
    "held-out image cut late": (
        "08/image_2/000000.png",
        lambda p: p.write_bytes(p.read_bytes()[:900]),
        "image",
    ),
    "held-out calibration gone": ("08/calib.txt", lambda p: p.unlink(), "is missing"),
    "identity": ("00/calib.txt", lambda p: p.write_text(text(P2=P2, Tr=np.eye(4))), "identity"),
}


@pytest.mark.parametrize("name", SPOILT)
def test_check_and_train_refuse_it_unless_no_image_is_used(lidarkd, tree, tmp_path, name):
    file, spoil, cause = SPOILT[name]
    spoil(path := tree / "sequences" / file)
    train = ["train", tree, "--out", tmp_path / "run", "--preset", "tiny", "--steps", 1]
    for message in (lidarkd("check", tree, fails=True), lidarkd(*train, fails=True)):
        assert sum(str(path) in line for line in message.splitlines()) == 1 and cause in message
    assert not (tmp_path / "run").exists()
    lidarkd(*train, "--teachers", "sequence")


def test_an_ablation_checks_the_cameras_of_the_arms_that_use_them(tree, tmp_path):
    (tree / "sequences/08/calib.txt").unlink()
    with pytest.raises(LidarKDError, match="is missing"):
        ablate(short(1, teachers="none"), tree, tmp_path / "a", ["alone", "image"], 1, quiet=True)
    assert not (tmp_path / "a").exists()
    assert ablate(short(1), tree, tmp_path / "b", ["alone"], 1, quiet=True)["scans"] == 2


def test_one_blocked_view_does_not_condemn_a_camera(tree):
    for frame in find_frames(tree, [8]):
        assert not list(camera.camera_faults(find_frames(tree, [8])))
        points = np.fromfile(frame.scan, "<f4").reshape(-1, 4)
        points[points[:, 0] < 0].tofile(frame.scan)
    (fault,) = camera.camera_faults(find_frames(tree, [8]))
    assert "only 0 of" in fault


def test_a_sound_camera_is_judged_by_one_frame(sample, monkeypatch):
    opened, read = [], camera.read_image
    monkeypatch.setattr(camera, "read_image", lambda path: opened.append(path) or read(path))
    Scans.find(sample, short().train).checked(short().classes, camera=True)
    assert [path.parts[-3] for path in opened] == ["00", "08"]


@pytest.mark.parametrize("lay_out", [raw_drive, object_folder, tracking_folder])
def test_check_takes_the_other_layouts_alone_or_beside_a_tree(lidarkd, tree, lay_out):
    folder = lay_out(tree / "more/day/one")
    alone, beside = lidarkd("check", folder), lidarkd("check", tree)
    assert "2 scans, 2 with an image" in alone and "lacks" not in alone
    assert "2 scans, 2 with an image" in beside and "train: 6 of 19,130" in beside
    halve(image := unlabelled_frames(folder)[1].image)
    assert str(image) in lidarkd("check", tree / "more", fails=True)


def test_the_overlay_puts_each_point_on_its_pixel_and_the_nearer_on_top():
    projection = np.array([[50.0, -100, 0, 0], [20, 0, -100, 0], [1, 0, 0, 0]])
    xyz = np.array([[4, 0, 0], [30, 0, 0], [50, 10, -5], [-5, 0, 0]])
    photo, dots = overlay(Shot(xyz, np.zeros((40, 100, 3), np.uint8), projection), width=300)
    rgba = np.asarray(dots).astype(int)
    assert photo.size == dots.size == (300, 120) and np.count_nonzero(rgba[..., 3]) == 8
    (red, _, blue, _), (far_red, _, far_blue, _) = rgba[60, 150], rgba[90, 90]
    assert red > 2 * blue and far_blue > 2 * far_red


def test_show_draws_the_overlay_even_for_a_camera_that_training_refuses(lidarkd, tmp_path):
    frame, out = unlabelled_frames(raw_drive(tmp_path / "day/one"))[0], tmp_path / "page.html"

    def show():
        lidarkd("show", frame.scan, "--out", out)
        page = out.read_text(encoding="utf-8")
        layers = re.findall(r'<img alt="The [^"]*" src="data:image/\w+;base64,([^"]*)"', page)
        with Image.open(out.with_suffix(".preview.png")) as preview:
            return page, [Image.open(BytesIO(base64.b64decode(x))) for x in layers], preview.height

    page, (photo, dots), tall = show()
    assert photo.size == dots.size and "does not fit" not in page
    halve(frame.image)
    page, layers, _ = show()
    assert len(layers) == 2 and "does not fit: P2&#x27;s principal point" in page
    assert f"does not fit {frame.image}" in lidarkd.notes
    frame.calibration.unlink()
    _, layers, height = show()
    assert not layers and height < tall - 300 and "is missing" in lidarkd.notes
