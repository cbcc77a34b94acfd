"""A simulated trip in the form of a user's own drive."""

from pathlib import Path

import numpy as np

from placerec.geometry.range_image import RangeProjection
from placerec.geometry.transforms import pose
from placerec.simulation.output import synthetic_dataset
from placerec.simulation.trip import Trip

BEAMS = RangeProjection(32, 360, fov_up=15.0, fov_down=-17.0, max_range=80.0)
T_vehicle_lidar = pose(np.eye(3), np.array([0, 0, 1.8]))


def write_recording(root: Path, trip: Trip, beams: RangeProjection = BEAMS) -> Path:
    """Fill `root`, a new folder, with numbered .bin scans and their `T_world_lidar` in poses.txt, and return it."""
    with synthetic_dataset(root) as folder:
        for frame in trip.frames(root.name):
            trip.scan(frame, T_vehicle_lidar, beams).tofile(folder / f"{frame:06d}.bin")
        np.savetxt(folder / "poses.txt", (trip.T_world_vehicle @ T_vehicle_lidar)[:, :3].reshape(-1, 12), "%.9e")
    return root
