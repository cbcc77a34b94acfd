"""Common mistakes in poses, and for each the corrected motion between two scans."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from placerec.geometry.transforms import pose, rotation_from_rpy

_R_camera_lidar = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]])
_YAWS = [yaw for yaw in range(-175, 181, 5) if abs(yaw) >= 10]  # degrees; a smaller yaw is a calibration error
_SHIFTS = [sign * frames for frames in (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50) for sign in (1, -1)]
_UNITS = {
    "the positions are in millimetres": 1e-3,
    "the positions are in centimetres": 1e-2,
    "the positions are in feet": 0.3048,
    "the positions are in kilometres, or the points in millimetres": 1e3,
    "the points are in centimetres": 1e2,
}
_EXTRINSIC = "Give the LiDAR's pose in the poses' frame with `extrinsic=`."


@dataclass(frozen=True)
class Cause:
    """One mistake. Those of a `kind` differ only in degree, such as the angle of a yaw."""

    kind: str
    description: str
    remedy: str


def relative_poses(T_world_lidar: np.ndarray) -> np.ndarray:
    """P×2×4×4 poses of a first and a second scan to P×4×4 `T_first_second`."""
    return np.linalg.solve(T_world_lidar[:, 0], T_world_lidar[:, 1])


def corrections(T_world_lidar: np.ndarray, frames: np.ndarray) -> dict[Cause, np.ndarray]:
    """For each possible mistake, the corrected P×4×4 `T_first_second` of the P×2 `frames`. Common ones come first."""
    T_paired = T_world_lidar[frames]
    T_first_second = relative_poses(T_paired)
    return dict(
        [
            *_misread_poses(T_paired),
            *_other_axes(T_first_second),
            *_other_units(T_first_second),
            *_other_rows(T_world_lidar, frames),
        ]
    )


def _misread_poses(T_paired: np.ndarray) -> Iterator[tuple[Cause, np.ndarray]]:
    rotations, positions = T_paired[..., :3, :3], T_paired[..., :3, 3]
    quaternions = Rotation.from_matrix(rotations.reshape(-1, 3, 3)).as_quat()
    for roll, written, read in ((-1, "w x y z", "x y z w"), (1, "x y z w", "w x y z")):
        reordered = Rotation.from_quat(np.roll(quaternions, roll, axis=1)).as_matrix().reshape(rotations.shape)
        description = f"the quaternion order is swapped ({written} was read as {read})"
        cause = Cause("quaternion", description, "Reorder the quaternion's columns; TUM form has w last.")
        yield cause, relative_poses(pose(reordered, positions))

    cause = Cause("inverted", "the poses are inverted (T_lidar_world)", "Invert each pose to get T_world_lidar.")
    yield cause, relative_poses(np.linalg.inv(T_paired))

    remedy = "Transpose each rotation, or conjugate each quaternion, and keep the positions."
    cause = Cause("transposed", "the rotations are transposed", remedy)
    yield cause, relative_poses(pose(rotations.swapaxes(-1, -2), positions))


def _other_axes(T_first_second: np.ndarray) -> Iterator[tuple[Cause, np.ndarray]]:
    def seen_through(R_posed_lidar: np.ndarray) -> np.ndarray:
        T_posed_lidar = pose(R_posed_lidar, np.zeros(3))
        return T_posed_lidar.T @ T_first_second @ T_posed_lidar

    description = "the poses are a camera's (x right, y down, z forward), not the LiDAR's"
    yield Cause("camera", description, _EXTRINSIC), seen_through(_R_camera_lidar)

    for axis, mirror in zip("xyz", 1 - 2 * np.eye(3), strict=True):
        cause = Cause("mirrored", f"the points are mirrored in {axis}", f"Negate {axis} in every scan.")
        yield cause, seen_through(np.diag(mirror))

    for yaw in _YAWS:
        cause = Cause("extrinsic", f"the LiDAR is yawed by about {yaw}° against the poses' frame", _EXTRINSIC)
        yield cause, seen_through(rotation_from_rpy(np.radians([0, 0, yaw])))

    for rotation in Rotation.create_group("O").as_matrix().round():  # the 24 ways to turn a cube
        if rotation[2, 2] != 1 and not np.array_equal(rotation, _R_camera_lidar):
            axes = ", ".join("-" * int(column.sum() < 0) + "xyz"[np.abs(column).argmax()] for column in rotation.T)
            cause = Cause("extrinsic", f"the LiDAR's axes x, y, z lie along {axes} of the poses' frame", _EXTRINSIC)
            yield cause, seen_through(rotation)


def _other_units(T_first_second: np.ndarray) -> Iterator[tuple[Cause, np.ndarray]]:
    for description, scale in _UNITS.items():
        cause = Cause("units", description, "Convert both positions and points to metres.")
        yield cause, pose(T_first_second[:, :3, :3], scale * T_first_second[:, :3, 3])


def _other_rows(T_world_lidar: np.ndarray, frames: np.ndarray) -> Iterator[tuple[Cause, np.ndarray]]:
    for shift in _SHIFTS:
        shifted = frames + shift
        exists = ((shifted >= 0) & (shifted < len(T_world_lidar))).all(axis=1, keepdims=True)
        description = f"the poses are out of step: scan i fits the pose of about scan i{shift:+d}"
        cause = Cause("shifted", description, "Look for a dropped scan or pose row, or an offset between the clocks.")
        yield cause, relative_poses(T_world_lidar[np.where(exists, shifted, frames)])

    cause = Cause("reversed", "the poses are in reverse order", "Sort the poses as the scans are sorted.")
    yield cause, relative_poses(T_world_lidar[::-1][frames])
