"""Pose files to 4×4 float64 matrices."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from placerec.errors import DataError
from placerec.geometry.transforms import pose, pose_from_rows
from placerec.io.tables import read_table


@dataclass(frozen=True, eq=False)
class Trajectory:
    T_world_sensor: np.ndarray  # N×4×4
    times: np.ndarray | None  # (N,) seconds, where the file has them


def read_poses(path: Path) -> Trajectory:
    """Rows in KITTI form (12 numbers) or TUM form (time, xyz, quaternion xyzw)."""
    table = read_table(path)
    if table.shape[1] == 12:
        return Trajectory(pose_from_rows(table), None)
    if table.shape[1] == 8:
        return Trajectory(pose(Rotation.from_quat(table[:, 4:]).as_matrix(), table[:, 1:4]), table[:, 0])
    raise DataError(f"{path}: rows have {table.shape[1]} numbers; expected 12 (KITTI form) or 8 (TUM form).")
