"""How a drive's sensor is mounted."""

import numpy as np

from placerec.datasets.drive import Drive


def sensor_up(drive: Drive) -> np.ndarray:
    """The mean of the vertical in the sensor's frame, as a unit vector."""
    up = drive.up @ drive.T_world_lidar[:, :3, :3].sum(axis=0)
    return up / np.linalg.norm(up)
