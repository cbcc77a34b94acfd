"""Small pose errors as 6-vectors: a rotation vector in radians, then a translation in metres, as in GTSAM.

An error e lies in the pose's own frame, so the true pose is `T @ from_twist(e)`. All functions take stacks.
"""

import numpy as np
from scipy.spatial.transform import Rotation

_CROSS = np.cross(np.eye(3)[:, None], -np.eye(3)).reshape(3, 9)  # maps a vector to the matrix of its cross product


def to_twist(T: np.ndarray) -> np.ndarray:
    """…×4×4 to …×6."""
    rotations = Rotation.from_matrix(T[..., :3, :3].reshape(-1, 3, 3)).as_rotvec()
    return np.concatenate([rotations.reshape(*T.shape[:-2], 3), T[..., :3, 3]], axis=-1)


def from_twist(twists: np.ndarray) -> np.ndarray:
    """N×6 to N×4×4."""
    T = np.tile(np.eye(4), (len(twists), 1, 1))
    T[:, :3, :3], T[:, :3, 3] = Rotation.from_rotvec(twists[:, :3]).as_matrix(), twists[:, 3:]
    return T


def adjoint(T_a_b: np.ndarray) -> np.ndarray:
    """…×6×6, which takes a twist from frame b to frame a."""
    R, t = T_a_b[..., :3, :3], T_a_b[..., :3, 3]
    result = np.zeros((*T_a_b.shape[:-2], 6, 6))
    result[..., :3, :3] = result[..., 3:, 3:] = R
    result[..., 3:, :3] = (t @ _CROSS).reshape(R.shape) @ R
    return result


def moved_covariance(T_a_b: np.ndarray, covariance_b: np.ndarray) -> np.ndarray:
    """A twist's covariance in frame a."""
    jacobian = adjoint(T_a_b)
    return jacobian @ covariance_b @ jacobian.swapaxes(-1, -2)


def chi_squared(twists: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """The squared Mahalanobis length of each twist."""
    # With one axis fewer than the covariances, NumPy 1 would take the columns for a stack of vectors.
    twists = np.broadcast_to(twists, np.broadcast_shapes(twists.shape, covariances.shape[:-1]))
    return (twists * np.linalg.solve(covariances, twists[..., None])[..., 0]).sum(axis=-1)


def world_covariance(T_world_lidar: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """A pose's covariance as ROS orders it: x, y and z, then rotations about the world's x, y and z axes."""
    jacobian = np.kron([[0, 1], [1, 0]], T_world_lidar[:3, :3])
    return jacobian @ covariance @ jacobian.T
