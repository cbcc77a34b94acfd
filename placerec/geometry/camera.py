"""A calibrated camera at the moment of a scan."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole view (x right, y down, z forward) whose image is undistorted and upright."""

    name: str
    K: np.ndarray  # 3×3, pixels
    T_camera_lidar: np.ndarray  # 4×4, including the vehicle's motion between scan and exposure
    image: Callable[[], np.ndarray]  # reads H×W×3 uint8 RGB

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """M×2 pixels (u, v) and M depths in metres, of the points that lie in front of the camera."""
        in_camera = points[:, :3] @ self.T_camera_lidar[:3, :3].T + self.T_camera_lidar[:3, 3]
        in_camera = in_camera[in_camera[:, 2] > 0]
        return (in_camera @ self.K.T)[:, :2] / in_camera[:, 2:], in_camera[:, 2]
