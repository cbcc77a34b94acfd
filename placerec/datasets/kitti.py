"""KITTI odometry."""

from pathlib import Path

import numpy as np

from placerec.datasets.drive import Drive, ScanFiles
from placerec.datasets.sensor import Sensor
from placerec.geometry.range_image import RangeProjection
from placerec.geometry.transforms import pose_from_rows
from placerec.io.poses import read_poses, read_table
from placerec.io.scans import read_kitti_bin

DOWNLOAD = "https://www.cvlibs.net/datasets/kitti/eval_odometry.php"
SENSOR = Sensor("Velodyne HDL-64E", RangeProjection(64, 900, fov_up=3.0, fov_down=-25.0, max_range=80.0))


def list_drives(root: Path) -> list[str]:
    """The sequences under `root` that have scans."""
    return sorted(folder.parent.name for folder in root.glob("sequences/*/velodyne"))


def read_drive(root: Path, sequence: str) -> Drive:
    folder = root / "sequences" / sequence
    paths = sorted((folder / "velodyne").glob("*.bin"))
    numbers = np.array([int(path.stem) for path in paths])
    pose_file = root / "poses" / f"{sequence}.txt"
    T_cam0start_cam0 = read_poses(pose_file).T_world_sensor
    calibration = dict(line.split(":") for line in (folder / "calib.txt").read_text().splitlines())
    T_cam0_lidar = pose_from_rows(np.array(calibration["Tr"].split(), float))
    # The world is the LiDAR's first frame, so that z points up.
    T_world_lidar = np.linalg.inv(T_cam0_lidar) @ T_cam0start_cam0 @ T_cam0_lidar
    return Drive(
        name=f"kitti/{sequence}",
        world=f"kitti/{sequence}",
        sensor=SENSOR,
        source=ScanFiles(paths, read_kitti_bin),
        rows=np.arange(len(paths)),
        numbers=numbers,
        names=np.array([path.stem for path in paths]),
        T_world_lidar=T_world_lidar[numbers],
        times=read_table(folder / "times.txt")[numbers, 0],
        pose_origin=str(pose_file),
        skipped=len(T_world_lidar) - len(paths),
    )
