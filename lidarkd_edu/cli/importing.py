"""The command that turns a recording into a tree."""

from pathlib import Path
from typing import Annotated

from typer import Option

from lidarkd_edu.cli.options import Topic, path_argument, path_option
from lidarkd_edu.support.errors import LidarKDError


def import_(
    recording: Annotated[Path, path_argument("A ROS .bag, .mcap or .db3, or their folder.")],
    out: Annotated[Path, path_option("The tree to start, or to add a sequence to.")],
    topic: Topic = None,
    camera: Annotated[
        str | None, Option(help="The topic of photographs, or none.", show_default="the only one")
    ] = None,
    calibration: Annotated[
        Path | None,
        path_option(
            "YAML with camera_position: [x, y, z] and camera_orientation: [x, y, z, w] of the "
            "optical frame in the LiDAR's, or lidar_to_camera: a 4 x 4 matrix. It may also have "
            "the lens, as camera_calibration writes it.",
            show_default="/tf_static and CameraInfo",
        ),
    ] = None,
    rectified: Annotated[
        bool | None,
        Option(
            "--rectified/--raw",
            help="Whether the photographs are undistorted already.",
            show_default="if the topic's name says so",
        ),
    ] = None,
    every: Annotated[int, Option(min=1, help="Keep every nth scan.")] = 1,
    max_gap: Annotated[
        float, Option(min=0, help="Most seconds between a scan and its photograph.")
    ] = 0.05,
    sequence: Annotated[int, Option(min=0, max=99, help="Its number. 8 is for scoring.")] = 0,
) -> None:
    """Write a recording's scans, undistorted photographs and calibration as a tree."""
    from lidarkd_edu.data.recordings import needing_extra
    from lidarkd_edu.support.terminal import counted

    with needing_extra():
        from lidarkd_edu.data.recordings.camera import CameraChoice
        from lidarkd_edu.data.recordings.importing import import_recording

    folder, choice = out / f"sequences/{sequence:02d}", CameraChoice(camera, calibration, rectified)
    result = import_recording(recording, folder, topic, choice, every, max_gap)
    scans = counted(len(result.times), "scan")
    print(f"Wrote {scans}, {result.photographs:,} with a photograph, to {folder}")
    if faults := result.faults + (_check_camera(folder) if result.photographs else []):
        raise LidarKDError("\n".join(faults))


def _check_camera(sequence: Path) -> list[str]:
    """Return what training would refuse. Only the eye sees a smaller error, so draw that too."""
    from lidarkd_edu.data.camera import Shot, camera_faults
    from lidarkd_edu.data.tree import frames_in
    from lidarkd_edu.plots.overlay import write_overlay

    frames = [frame for frame in frames_in(sequence / "velodyne") if frame.image.exists()]
    write_overlay(picture := sequence / "overlay.png", Shot.read(frames[len(frames) // 2]))
    print(f"Look at {picture}: the edges of the points should follow the photograph's.")
    return list(camera_faults(frames))
