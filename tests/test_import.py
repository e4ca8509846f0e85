"""`lidarkd import`, held against the simulator's own camera."""

import json
from functools import cache

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation

from lidarkd_edu import Segmenter, load_config
from lidarkd_edu.course.messages import MS, START, transforms
from lidarkd_edu.course.robot import (
    CAMERA,
    CLASSES,
    TILT,
    K,
    click_for_me,
    drive,
    rig,
    robot_scan,
    tilted,
)
from lidarkd_edu.data.calibration import read_projection
from lidarkd_edu.data.classes import to_indices
from lidarkd_edu.data.scan_files import read_image, read_indices, read_scan
from lidarkd_edu.data.simulator import sensors, simulate_scan
from lidarkd_edu.data.tree import find_frames
from tests import recordings as ros
from tests.helpers import with_small_encoder
from tests.recordings import LENSES, camera_info, cloud, image

SCAN = simulate_scan(2, 128)
SCANS = [cloud(tilted(SCAN.points), START)]
STATIC = transforms(*rig())
BLANK = camera_info(k=np.zeros(9), p=np.zeros(12))
OPTICAL = TILT.inv() * Rotation.from_matrix(sensors.LIDAR_TO_CAMERA.T)
POSE = {
    "camera_position": TILT.inv().apply(CAMERA).tolist(),
    "camera_orientation": OPTICAL.as_quat().tolist(),
}


@cache
def chart():
    """A smooth picture, whose red and green say which column and row a pixel came from."""
    rows, columns = np.indices((sensors.HEIGHT, sensors.WIDTH))
    waves = [
        128 + 100 * np.sin(columns / 20),
        128 + 100 * np.sin(rows / 20),
        np.full_like(rows, 60),
    ]
    return np.stack(waves, axis=-1).round().astype("u1")


@pytest.fixture
def run(lidarkd, tmp_path):
    """Import these messages. Returns the tree's frames or, with `fails`, the message."""

    def run(events, *options, calibration=None, fails=False, name="a.bag"):
        (tmp_path / name).unlink(missing_ok=True)
        path = ros.write(tmp_path / name, events)
        if calibration:
            (tmp_path / "camera.yaml").write_text(yaml.safe_dump(calibration))
            options += ("--calibration", tmp_path / "camera.yaml")
        message = lidarkd("import", path, "--out", tmp_path / "tree", *options, fails=fails)
        return message if fails else find_frames(tmp_path / "tree", None)

    return run


def pixels_off(frame):
    """How far from its true pixel of `chart` the tree puts a point: the worst but for 1%."""
    x, y, z = K @ sensors.LIDAR_TO_CAMERA @ (SCAN.points[:, :3] - CAMERA).T
    true = np.c_[x / z, y / z]
    seen = (z > 0) & ((true > 8) & (true < (sensors.WIDTH - 8, sensors.HEIGHT - 8))).all(axis=1)
    xyz = read_scan(frame.scan)[seen, :3]
    x, y, z = read_projection(frame.calibration) @ np.c_[xyz, np.ones(len(xyz))].T
    found = read_image(frame.image)[(y / z).round().astype(int), (x / z).round().astype(int), :2]
    assert seen.sum() > 500
    return np.quantile(np.abs(found - 128.0 - 100 * np.sin(true[seen] / 20)), 0.99) / 5


def half(photo):
    return np.asarray(Image.fromarray(photo).reduce(2))


@pytest.mark.parametrize("model", LENSES)
@pytest.mark.parametrize("name", ["a.bag", "a.mcap"])
def test_each_point_finds_its_pixel_through_any_lens(run, model, name):
    photo = image(ros.distorted(chart(), model), START)
    (frame,) = run([STATIC, camera_info(model), *SCANS, photo], name=name)
    assert pixels_off(frame) < 1 and (frame.sequence / "overlay.png").exists()


def rigs():
    bent, links = ros.distorted(chart(), "plumb_bob"), rig()
    raw, info = image(bent, START), camera_info()
    rectified = image(chart(), START, topic="/cam/image_rect_color")
    other_K = K * [[1.1], [1.1], [1]]
    crop = {"x_offset": 4, "y_offset": 2, "width": 612, "height": 184}
    left = [*links[:3], ("camera_link", "camera_optical", [0, 0.5, 0], links[3][3])]
    stereo = camera_info(p=np.c_[K, [-0.5 * K[0, 0], 0, 0]])
    ajar = Rotation.from_euler("y", 3, degrees=True)
    askew = [*links[:3], (*links[3][:3], links[3][3] * ajar)]
    width, height = sensors.WIDTH, sensors.HEIGHT
    sideways_K = [[K[1, 1], 0, K[1, 2]], [0, K[0, 0], width - 1 - K[0, 2]], [0, 0, 1]]
    sideways = camera_info("", k=sideways_K, width=height, height=width)
    turned, binned = (
        camera_info(r=ajar.as_matrix()),
        camera_info(roi=crop, binning_x=2, binning_y=2),
    )
    repeated = transforms(*links[2:], topic="/tf")
    return {
        "rectified": [STATIC, camera_info(k=other_K), rectified],
        "rectified and turned": [transforms(*askew), turned, rectified],
        "second of a stereo pair": [transforms(*left), stereo, raw],
        "smaller than its info": [STATIC, info, image(half(bent), START)],
        "cropped and binned": [STATIC, binned, image(half(bent[2:-2, 4:-4]), START)],
        "in its body's frame": [STATIC, camera_info(frame="camera_link"), raw],
        "upside down": [
            transforms(*rig(180)), camera_info(""), image(chart()[::-1, ::-1], START)
        ],
        "on its side": [transforms(*rig(90)), sideways, image(np.rot90(chart()), START)],
        "partly on /tf": [transforms(*links[:2]), repeated, info, raw],
        "also compressed": [STATIC, info, raw, image(bent, START, "jpeg")],
        "info elsewhere": [STATIC, camera_info(topic="/calibration/front"), raw],
        "calibrated late": [STATIC, BLANK, info._replace(recorded=START + MS), raw],
    }  # fmt: skip


RIGS = rigs()


@pytest.mark.parametrize("name", RIGS)
def test_cameras_as_robots_have_them(run, name):
    (frame,) = run([*RIGS[name], *SCANS])
    assert pixels_off(frame) < (1.6 if "small" in name or "binned" in name else 1)
    upright = read_image(frame.image).astype(float)
    assert upright[0, :, 1].mean() < upright[len(upright) // 6, :, 1].mean() - 50


def test_a_file_gives_the_pose_and_the_lens(run):
    photo = image(ros.distorted(chart(), "equidistant"), START)
    assert pixels_off(run([camera_info("equidistant"), *SCANS, photo], calibration=POSE)[0]) < 1
    turn = OPTICAL.inv().as_matrix()
    whole = {
        "lidar_to_camera": np.c_[turn, -turn @ POSE["camera_position"]].tolist(),
        "camera_matrix": {"rows": 3, "cols": 3, "data": K.ravel().tolist()},
        "distortion_model": "equidistant",
        "distortion_coefficients": LENSES["equidistant"],
    }
    assert pixels_off(run([*SCANS, photo], "--sequence", 8, calibration=whole)[1]) < 1


def encodings():
    rgb = chart()
    r, g, b = rgb.transpose(2, 0, 1).astype(float)

    def mosaic(pattern):
        channel = np.reshape(["rgb".index(c) for c in pattern], (2, 2))
        channel = np.tile(channel, (sensors.HEIGHT // 2, sensors.WIDTH // 2))
        return np.take_along_axis(rgb, channel[..., None], axis=2)[..., 0]

    y = 16 + 0.257 * r + 0.504 * g + 0.098 * b  # BT.601.
    u, v = 128 - 0.148 * r - 0.291 * g + 0.439 * b, 128 + 0.439 * r - 0.368 * g - 0.071 * b
    uv = np.where(np.arange(sensors.WIDTH) % 2, v, u)
    return {
        "bgr8": rgb[..., ::-1],
        "bgra8": rgb[..., [2, 1, 0, 0]],
        "rgb16": (rgb.astype(int) * 257).astype(">u2"),
        "mono8": rgb[..., 0],
        "mono16": rgb[..., 0].astype("<u2") * 16 + 1,
        **{f"bayer_{p}8": mosaic(p) for p in ("rggb", "bggr", "gbrg", "grbg")},
        "yuv422": np.dstack([uv, y]).round().astype("u1"),
        "yuv422_yuy2": np.dstack([y, uv]).round().astype("u1"),
        "bgr8; compressed jpeg": rgb,
        "bayer_grbg8; compressed png": mosaic("grbg"),
    }


ENCODINGS = encodings()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_encodings(run, encoding):
    photo = image(ENCODINGS[encoding], START, encoding, padding=2)
    (frame,) = run([STATIC, camera_info(""), *SCANS, photo])
    expected = chart()[..., [0, 0, 0]] if "mono" in encoding else chart()
    assert np.abs(read_image(frame.image) - expected.astype(float)).mean() < 2


@pytest.mark.parametrize("stamps", ["shared", "another clock", "zero"])
def test_a_scan_gets_the_nearest_photograph_or_none(run, lidarkd, stamps):
    shift = {"shared": 0, "another clock": -(10**17), "zero": None}[stamps]
    # Only a shared clock can see through a camera that delivers late.
    late = 80 * MS * (stamps == "shared")
    times = [START + 100 * MS * i for i in range(7)]
    events = [cloud(tilted(SCAN.points), t, stamp=0 if shift is None else t + shift) for t in times]
    for shade, ms in enumerate([-40, 10, 190, 230, 480, 640]):
        photo = np.full((47, 155), shade, "u1")
        events.append(image(photo, START + ms * MS + late, "mono8", stamp=START + ms * MS))
    frames = run([STATIC, camera_info(""), *events], "--every", 2)
    shades = {f.scan.stem: read_image(f.image).max() if f.image.exists() else None for f in frames}
    assert shades == {"000000": 1, "000002": 2, "000004": None, "000006": 5}
    assert ("different clocks" in lidarkd.notes) == (stamps != "shared")


def mistakes():
    photo, info, links = image(chart(), START), camera_info(), rig()
    swung = ("mast", "camera_link", [0, 0, 0], Rotation.identity())
    moving = [
        transforms(link, topic="/tf", time=START + i) for i, link in enumerate([links[2], swung])
    ]
    second = [camera_info(topic="/rear/camera_info"), photo._replace(topic="/rear/image_raw")]
    return {
        "no /tf_static": ([info, photo], None),
        "camera_link moved": ([transforms(*links[:2], links[3]), *moving, info, photo], None),
        "--camera:\n  /cam/image_raw": ([STATIC, info, photo, *second], None),
        "not calibrated": ([STATIC, BLANK, photo], None),
        "620 x 188, but these are 620 x 100": ([STATIC, info, image(chart()[:100], START)], None),
        "model 'omni'": ([STATIC, camera_info("omni", d=[0.9]), photo], None),
        "as if it zoomed": ([STATIC, info, camera_info(k=K * 2), photo], None),
        "32fc1": ([STATIC, info, image(np.ones((188, 620), "f4"), START, "32FC1")], None),
        "Did you mean 'camera_position'": ([info, photo], {"position": [0, 0, 0]}),
        "no quaternion": ([info, photo], POSE | {"camera_orientation": [0, 0, 0, 0]}),
        "no rotation": ([info, photo], {"lidar_to_camera": list(range(12))}),
        "no CameraInfo beside": ([photo], POSE),
    }  # fmt: skip


MISTAKES = mistakes()


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_camera_that_cannot_be_known_stops_it_before_it_writes(run, tmp_path, cause):
    events, calibration = MISTAKES[cause]
    assert cause in run([*events, *SCANS], calibration=calibration, fails=True)
    assert not (tmp_path / "tree").exists()


def test_a_wrong_pose_fails_the_cameras_check_and_is_drawn(run, tmp_path):
    pose = POSE | {"camera_position": [27, 6, -8]}
    photo = image(chart(), START)
    assert "m from the LiDAR" in run([camera_info(), *SCANS, photo], calibration=pose, fails=True)
    assert (tmp_path / "tree/sequences/00/overlay.png").exists()


def test_without_a_calibrated_camera_the_scans_come_alone_and_nothing_is_replaced(run, lidarkd):
    holes = tilted(SCAN.points)
    holes[::3] = np.nan
    events = [cloud(holes[:0], START), cloud(holes, START + MS), image(chart(), START)]
    (frame,) = run(events)
    assert "no CameraInfo for /cam/image_raw" in lidarkd.notes and not frame.image.exists()
    np.testing.assert_array_equal(read_scan(frame.scan), holes)
    frame.labels.parent.mkdir()
    frame.labels.write_bytes(b"mine")
    assert "already exists" in run(events, fails=True) and frame.labels.read_bytes() == b"mine"


def best_ious(model, classes):
    """Each own class's IoU on unseen streets, if the model's classes are mapped to them at best.

    The map is fitted to the very truth that is scored, which can only flatter the shipped student.
    """
    segmenter = Segmenter.load(model, "cpu")
    counts = np.zeros((len(segmenter.classes), len(classes)))  # Its class, and the true one.
    for scan in map(robot_scan, range(100, 104)):
        guess, truth = segmenter(tilted(scan.points)).indices, to_indices(scan.labels, classes)
        np.add.at(counts, (guess[guess >= 0], truth[guess >= 0]), 1)

    def ious(mapping):
        matrix = np.eye(len(classes))[mapping].T @ counts
        return matrix.diagonal() / (matrix.sum(0) + matrix.sum(1) - matrix.diagonal())

    mapping, rows = counts.argmax(1), np.arange(len(counts))
    for row in np.tile(rows, 3):  # From the majority's, take any change that raises the mIoU.
        choices = [np.where(rows == row, c, mapping) for c in range(len(classes))]
        mapping = max(choices, key=lambda choice: ious(choice).mean())
    return ious(mapping)


def test_from_a_recording_to_a_run_on_clicks(lidarkd, tmp_path):
    scans = [robot_scan(seed) for seed in range(1, 5)]
    photos = [ros.distorted(scan.image, "plumb_bob") for scan in scans]
    bag = ros.write(tmp_path / "drive.bag", [camera_info(), *drive(scans, photos)])
    lidarkd("predict", bag, "--out", tmp_path / "guess")
    guess = np.fromfile(tmp_path / "guess/000001.label", "<u4")
    assert np.mean(guess[scans[1].labels == 40] == 40) > 0.7
    lidarkd("show", bag, "--out", tmp_path / "drive.html")
    assert "scan 000001" in (tmp_path / "drive.html").read_text("utf-8")
    lidarkd("import", bag, "--out", mine := tmp_path / "mine")

    settings = {"classes": CLASSES, "few_labels": with_small_encoder(mine)}
    (config := tmp_path / "classes.yaml").write_text(json.dumps(settings))
    classes = load_config(file=config).classes
    for frame, scan in zip(find_frames(mine, [0])[:3], scans, strict=False):  # One is left bare.
        click_for_me(frame, scan, classes, 10)
        indices, _ = read_indices(frame.labels, frame.scan, classes)
        clicked = indices >= 0
        assert 24 <= clicked.sum() <= 30
        assert np.mean(indices[clicked] == to_indices(scan.labels, classes)[clicked]) >= 0.9
    assert "4 scans, 4 with an image" in lidarkd("check", mine) and "lacks" not in lidarkd.printed

    tuned = tmp_path / "tuned"
    lidarkd("train", mine, "--init", "--config", config, "--steps", 48, "--out", tuned)
    assert "The camera answers for 4 scans" in lidarkd.notes
    before, after = (best_ious(model, classes) for model in (None, tuned))
    assert after.mean() > before.mean() + 0.04
    assert (after > before - 0.05).all()  # The new class is not bought with the others.
