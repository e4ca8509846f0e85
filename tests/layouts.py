"""The simulated sample, laid out as each of KITTI's benchmarks has it."""

import shutil

import numpy as np

from lidarkd_edu.data.tree import find_frames
from tests.conftest import SAMPLE

FRAMES = find_frames(SAMPLE, [8])
_LINES = dict(line.split(":") for line in FRAMES[0].calibration.read_text().splitlines())
P2, TR = (np.array(_LINES[name].split(), float).reshape(3, 4) for name in ("P2", "Tr"))
# Far more than KITTI's half a degree, so that leaving it out cannot go unnoticed.
R0 = np.array([[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 1]])
POSE = R0.T @ TR


def text(colon=":", **matrices):
    return "".join(
        f"{name}{colon} {' '.join(map(str, np.ravel(m)))}\n" for name, m in matrices.items()
    )


CAM_TO_CAM = "calib_time: 09-Jan-2012 13:57:47\n" + text(
    R_rect_00=R0, P_rect_00=2 * P2, R_02=R0.T, T_02=[1, 2, 3], R_rect_02=R0.T, P_rect_02=P2
)
VELO_TO_CAM = "calib_time: 15-Mar-2012 11:37:16\n" + text(R=POSE[:, :3], T=POSE[:, 3])
OBJECT = text(P2=P2, R0_rect=R0, Tr_velo_to_cam=POSE, Tr_imu_to_velo=np.eye(4)[:3])
TRACKING = text(P2=P2) + text("", R_rect=R0, Tr_velo_cam=POSE, Tr_imu_velo=np.eye(4)[:3])


def _fill(root, scans, images, texts):
    for folder in (scans, images):
        (root / folder).mkdir(parents=True)
    for frame in FRAMES:
        shutil.copy(frame.scan, root / scans)
        shutil.copy(frame.image, root / images)
    for name, content in texts.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(content)
    return root


def raw_drive(root):
    texts = {"../calib_cam_to_cam.txt": CAM_TO_CAM, "../calib_velo_to_cam.txt": VELO_TO_CAM}
    return _fill(root, "velodyne_points/data", "image_02/data", texts)


def object_folder(root):
    return _fill(root, "velodyne", "image_2", {f"calib/{f.scan.stem}.txt": OBJECT for f in FRAMES})


def tracking_folder(root):
    return _fill(root, "velodyne/0003", "image_02/0003", {"calib/0003.txt": TRACKING})
