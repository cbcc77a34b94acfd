"""A simulated drive as a KITTI odometry sequence."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from placerec.geometry.range_image import RangeProjection
from placerec.geometry.transforms import pose
from placerec.simulation.lidar import scan_town
from placerec.simulation.route import drive_route, tour
from placerec.simulation.town import Town

_T_vehicle_lidar = pose(np.eye(3), np.array([0, 0, 1.73]))
_T_cam0_lidar = pose(np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]]), np.array([0, -0.08, -0.27]))
_SPEED = 10.0  # metres a second


def write_sequence(root: Path, sequence: str, town: Town, beams: RangeProjection, spacing: float) -> None:
    rng = np.random.default_rng([town.seed, 2])
    route = drive_route(town, tour(town), spacing, rng)
    T_world_lidar = route.T_world_vehicle @ _T_vehicle_lidar
    solids = {visit: town.solids(visit) for visit in np.unique(route.visits)}

    folder = root / "sequences" / sequence
    (folder / "velodyne").mkdir(parents=True)
    for frame, visit in enumerate(tqdm(route.visits, f"Simulating {sequence}", unit="scan", disable=None)):
        points = scan_town(solids[visit], T_world_lidar[frame], beams, rng)
        points.tofile(folder / "velodyne" / f"{frame:06d}.bin")

    T_world_cam0 = T_world_lidar @ np.linalg.inv(_T_cam0_lidar)
    T_cam0start_cam0 = np.linalg.inv(T_world_cam0[0]) @ T_world_cam0
    (root / "poses").mkdir(exist_ok=True)
    np.savetxt(root / "poses" / f"{sequence}.txt", T_cam0start_cam0[:, :3].reshape(-1, 12), "%.9e")
    np.savetxt(folder / "times.txt", np.arange(len(T_world_lidar)) * spacing / _SPEED, "%.6e")
    (folder / "calib.txt").write_text(f"Tr: {' '.join(f'{value:.9e}' for value in _T_cam0_lidar[:3].flat)}\n")
