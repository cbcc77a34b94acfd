"""KITTI odometry."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from placerec.datasets.drive import Drive, ScanFiles
from placerec.datasets.folders import names_in, numbered_files
from placerec.datasets.kitti_files import odometry_pose_files, read_calibration, scan_folders, sequence_files
from placerec.datasets.sensor import Sensor
from placerec.errors import DataError
from placerec.geometry.camera import Camera
from placerec.geometry.range_image import RangeProjection
from placerec.geometry.transforms import pose
from placerec.io.images import ImageFile
from placerec.io.poses import read_poses
from placerec.io.scans import read_kitti_bin
from placerec.io.times import read_times

TITLE = "KITTI odometry"
DOWNLOAD = "https://www.cvlibs.net/datasets/kitti/eval_odometry.php"
SENSOR = Sensor("Velodyne HDL-64E", RangeProjection(64, 900, fov_up=3.0, fov_down=-25.0, max_range=80.0))
SCAN_PERIOD = 0.1  # seconds
FRAMES = {
    f"kitti/{number:02d}": frames
    for number, frames in enumerate((4541, 1101, 4661, 801, 271, 2761, 1101, 1101, 4071, 1591, 1201))
}

PoseSource = Literal["auto", "odometry", "semantic_kitti"]

_LAST_WITH_POSES = "10"


@dataclass(frozen=True, eq=False)
class _Sequence(ScanFiles):
    image_folders: Sequence[Path]
    calibration_file: Path
    calibration: dict[str, np.ndarray]

    def cameras(self, row: int) -> Sequence[Camera]:
        name = f"{int(self.paths[row].stem):06d}.png"
        return [self._camera(folder / name) for folder, names in self._images.items() if name in names]

    @cached_property
    def _images(self) -> dict[Path, frozenset[str]]:
        return {folder: names_in(folder) for folder in self.image_folders}

    def _camera(self, image: Path) -> Camera:
        name = image.parent.name
        if (P := self.calibration.get(f"P{name[-1]}")) is None:
            raise DataError(f"{self.calibration_file}: no P{name[-1]} for {name}. Use data_odometry_calib.zip's copy.")
        # P = K·[I | t], where t is the baseline from camera 0.
        T_camera_cam0 = pose(np.eye(3), np.linalg.solve(P[:, :3], P[:, 3]))
        return Camera(name, P[:, :3], T_camera_cam0 @ _T_cam0_lidar(self.calibration), ImageFile(image))


def list_drives(root: Path) -> list[str]:
    """The sequences under `root` that have scans, except those of 11-21 that have no pose file."""
    return [name for name in scan_folders(root) if name <= _LAST_WITH_POSES or _pose_files(root, name, "auto")]


def read_drive(root: Path, sequence: str, poses: PoseSource = "auto") -> Drive:
    """`poses` is KITTI's own `poses/NN.txt`, SemanticKITTI's `NN/poses.txt`, or the first of these that exists."""
    folder = scan_folders(root).get(sequence)
    if folder is None:
        raise DataError(f"{root}: no scans of sequence {sequence}. Unpack data_odometry_velodyne.zip from {DOWNLOAD}.")
    scans = numbered_files(folder, ".bin")
    numbers = np.array(list(scans))
    pose_file = next(iter(_pose_files(root, sequence, poses)), None)
    if pose_file is None:
        archive = "SemanticKITTI's data_odometry_labels.zip" if poses == "semantic_kitti" else "data_odometry_poses.zip"
        raise DataError(f"{root}: no poses of sequence {sequence}. Unpack {archive} there.")
    T_cam0start_cam0 = read_poses(pose_file).T_world_sensor
    if numbers[-1] >= len(T_cam0start_cam0):
        raise DataError(
            f"{pose_file}: {len(T_cam0start_cam0)} poses, but the scans go up to number {numbers[-1]}. "
            "The file is cut short or belongs to another sequence; download it again."
        )
    calibration_file, calibration = find_calibration(root, sequence)
    T_cam0_lidar = _T_cam0_lidar(calibration)
    image_folders = [path for name in ("image_2", "image_3") for path in sequence_files(root, sequence, name)[:1]]
    return Drive(
        name=f"kitti/{sequence}",
        world=f"kitti/{sequence}",
        sensor=SENSOR,
        source=_Sequence(list(scans.values()), read_kitti_bin, image_folders, calibration_file, calibration),
        rows=np.arange(len(scans)),
        numbers=numbers,
        names=np.array([path.stem for path in scans.values()]),
        # The world is the LiDAR's first frame, so that z points up.
        T_world_lidar=np.linalg.inv(T_cam0_lidar) @ T_cam0start_cam0[numbers] @ T_cam0_lidar,
        times=_times(root, sequence, pose_file, len(T_cam0start_cam0))[numbers],
        pose_origin=str(pose_file),
        skipped=len(T_cam0start_cam0) - len(scans),
    )


def has_unofficial_length(drive: Drive) -> bool:
    """Whether a drive has a KITTI sequence's name but another length, as an excerpt with its own pose file does."""
    frames = len(drive) + drive.skipped
    return frames != FRAMES.get(drive.name, frames)


def find_calibration(root: Path, sequence: str) -> tuple[Path, dict[str, np.ndarray]]:
    """The first `calib.txt` that has Tr, and its matrices. The copies in the image archives may lack it."""
    paths = sequence_files(root, sequence, "calib.txt")
    for path in paths:
        if "Tr" in (calibration := read_calibration(path)):
            R = calibration["Tr"][:, :3]
            if not np.allclose(R @ R.T, np.eye(3), atol=0.02) or np.linalg.det(R) < 0:
                raise DataError(f"{path}: Tr is not a rigid transform. Restore the original file.")
            return path, calibration
    cause = (
        f"{paths[0]}: has no line Tr, like the copy in the image archives"
        if paths
        else f"{root}: no calib.txt of sequence {sequence}"
    )
    raise DataError(f"{cause}, so the poses cannot be moved to the LiDAR. Unpack data_odometry_calib.zip there, last.")


def _T_cam0_lidar(calibration: dict[str, np.ndarray]) -> np.ndarray:
    return pose(calibration["Tr"][:, :3], calibration["Tr"][:, 3])


def _pose_files(root: Path, sequence: str, poses: PoseSource) -> list[Path]:
    own, refined = odometry_pose_files(root, sequence), sequence_files(root, sequence, "poses.txt")
    return {"auto": own + refined, "odometry": own, "semantic_kitti": refined}[poses]


def _times(root: Path, sequence: str, pose_file: Path, count: int) -> np.ndarray:
    paths = sequence_files(root, sequence, "times.txt")
    if not paths:
        return np.arange(count) * SCAN_PERIOD
    times = read_times(paths[0])
    if len(times) != count:
        raise DataError(f"{pose_file}: {count} poses, but {paths[0]} has {len(times)} times. Download both again.")
    return times
