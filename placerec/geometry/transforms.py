"""Rigid transforms. `T_a_b` is a 4×4 float64 matrix that maps points from frame b to frame a."""

import math

import numpy as np
from scipy.spatial.transform import Rotation


def pose(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """(..., 3, 3) and (..., 3) to (..., 4, 4)."""
    T = np.zeros((*rotation.shape[:-2], 4, 4))
    T[..., :3, :3] = rotation
    T[..., :3, 3] = translation
    T[..., 3, 3] = 1
    return T


def pose_from_rows(rows: np.ndarray) -> np.ndarray:
    """(..., 12) row-major 3×4 matrices, KITTI's form, to (..., 4, 4)."""
    matrices = rows.reshape(*rows.shape[:-1], 3, 4)
    return pose(matrices[..., :3], matrices[..., 3])


def orthonormal(T: np.ndarray) -> np.ndarray:
    """(..., 4, 4) poses, each with the rotation that is nearest to its own rounded one."""
    u, _, vt = np.linalg.svd(T[..., :3, :3])
    return pose(u @ vt, T[..., :3, 3])


def rotation_from_rpy(roll_pitch_yaw: np.ndarray) -> np.ndarray:
    """(..., 3) radians to (..., 3, 3): Rz(yaw) · Ry(pitch) · Rx(roll)."""
    return Rotation.from_euler("xyz", roll_pitch_yaw).as_matrix()


def transform_points(T_a_b: np.ndarray, points_b: np.ndarray) -> np.ndarray:
    """N×3 or N×4 float32 points moved from frame b to frame a, with any intensity kept."""
    linear = np.eye(points_b.shape[1], dtype=np.float32)
    linear[:3, :3] = T_a_b[:3, :3].T
    points_a = points_b @ linear
    for axis, shift in enumerate(T_a_b[:3, 3].astype(np.float32)):  # NumPy broadcasts slowly along a short last axis.
        points_a[:, axis] += shift
    return points_a


def path_lengths(positions: np.ndarray) -> np.ndarray:
    """(N,) metres along N×3 positions since the first."""
    return np.cumsum(np.linalg.norm(np.diff(positions, axis=0, prepend=positions[:1]), axis=1))


def separation(T_a: np.ndarray, T_b: np.ndarray) -> np.ndarray:
    """The radians and the metres between two poses."""
    chord = np.linalg.norm(T_a[:3, :3] - T_b[:3, :3]) / math.sqrt(8)  # the sine of half the angle
    return np.array([2 * math.asin(min(chord, 1)), math.dist(T_a[:3, 3], T_b[:3, 3])])
