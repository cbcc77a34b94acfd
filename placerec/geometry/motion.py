"""Pose interpolation, velocities, and deskewing (motion compensation) of scans."""

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from placerec.geometry.transforms import pose


def interpolate_poses(times: np.ndarray, T_world_body: np.ndarray, at: np.ndarray) -> np.ndarray:
    """M×4×4 poses at the M times `at`, which lie within the strictly rising `times`."""
    rotations = Slerp(times, Rotation.from_matrix(T_world_body[:, :3, :3]))(at).as_matrix()
    positions = np.column_stack([np.interp(at, times, T_world_body[:, axis, 3]) for axis in range(3)])
    return pose(rotations, positions)


def body_velocities(times: np.ndarray, T_world_body: np.ndarray) -> np.ndarray:
    """N×6 velocities in the body's frame, by central differences: linear (m/s), then angular (rad/s)."""
    index = np.arange(len(times))
    before, after = np.maximum(index - 1, 0), np.minimum(index + 1, len(times) - 1)
    R_world_body, positions = T_world_body[:, :3, :3], T_world_body[:, :3, 3]
    moved = np.einsum("nji,nj->ni", R_world_body, positions[after] - positions[before])
    turned = Rotation.from_matrix(R_world_body[before].swapaxes(-1, -2) @ R_world_body[after]).as_rotvec()
    elapsed = (times[after] - times[before])[:, None]
    return np.hstack([moved, turned]) / np.where(elapsed > 0, elapsed, np.inf)


def velocities_at(times: np.ndarray, T_world_body: np.ndarray, at: np.ndarray, window: float = 0.1) -> np.ndarray:
    """M×6 rows like those of `body_velocities`, each the mean over `window` seconds around a time in `at`."""
    moments = np.clip(at[:, None] + np.array([-0.5, 0, 0.5]) * window, times[0], times[-1]).ravel()
    return body_velocities(moments, interpolate_poses(times, T_world_body, moments))[1::3]


def deskew(points: np.ndarray, offsets: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """N×4 points as seen at the scan's own time. Each was measured `offsets` (N,) seconds after it.

    `velocity` is a row of `body_velocities`. The rotation is of second order in the angle: at 1 rad/s over a
    tenth of a second it errs by under 2 cm at 100 m.
    """
    linear, angular = np.split(velocity.astype(np.float32), 2)
    cross = np.cross(angular, np.eye(3, dtype=np.float32))  # p @ cross is angular × p
    seconds, xyz = offsets.astype(np.float32)[:, None], points[:, :3]
    rate = xyz @ cross + linear
    return np.column_stack([xyz + seconds * (rate + seconds / 2 * (rate @ cross)), points[:, 3]])
