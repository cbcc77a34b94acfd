"""Simulated drives as Boreas sequences."""

from datetime import datetime
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from placerec.datasets.boreas import SENSOR
from placerec.datasets.folders import MICROSECONDS
from placerec.datasets.synthetic.options import Options
from placerec.geometry.motion import body_velocities
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.simulation.camera import HAZY, NOON, OVERCAST, MountedCamera
from placerec.simulation.route import Leg
from placerec.simulation.town import Town
from placerec.simulation.trip import Trip

_T_utm_town = pose(np.eye(3), np.array([623_400.0, 4_848_800.0, 150.0]))
_T_vehicle_lidar = pose(rotation_from_rpy(np.radians([0, 0, -47.3])), np.array([0, 0, 2.1]))
_T_vehicle_applanix = pose(rotation_from_rpy(np.radians([0, 0, -90])), np.array([0, 0, 1.8]))
_CAMERA = MountedCamera.facing(0, (0.6, 0, 1.85), 2448, 2048, 1461)
_CAMERA_DELAY, _SCAN_PERIOD = 0.03, 0.1037  # seconds
_HEADER = "GPSTime,easting,northing,altitude,vel_east,vel_north,vel_up,roll,pitch,heading,angvel_z,angvel_y,angvel_x"


def write(root: Path, options: Options) -> None:
    """One route: the database sequence drives all of it, and each other one a part. Weather affects only the camera."""
    side, town = options.blocks, Town(100 * options.seed, 2 * options.blocks)
    # Like the real route, this one runs north through the middle of its bounding box, where C-LaV's protocol tests.
    route = [(step, 0) for step in range(side)] + [(side, step) for step in range(2 * side)]
    route += [(side + step, 2 * side) for step in range(side + 1)]

    def quarters(first: int, last: int) -> list[tuple[int, int]]:
        return route[first * side : (last + 1) * side + 1]

    sequences = {
        "boreas-2021-04-08-12-44": (route, NOON),
        "boreas-2021-05-13-16-11": (quarters(0, 0), NOON),
        "boreas-2021-06-17-17-52": (quarters(1, 1), NOON),
        "boreas-2021-09-02-11-42": (quarters(2, 2), NOON),
        "boreas-2021-04-29-15-55": (quarters(0, 2), OVERCAST),
        "boreas-2021-01-26-11-22": (quarters(2, 3), HAZY),
        "boreas-2020-12-01-13-26": (quarters(0, 1), HAZY),
    }
    for visit, (name, (crossings, lighting)) in enumerate(sequences.items()):
        _write_sequence(root / name, Trip(town, [Leg(crossings, visit)], options.spacing, lighting), options)


def _write_sequence(folder: Path, trip: Trip, options: Options) -> None:
    for name in ("lidar", "applanix", "calib"):
        (folder / name).mkdir(parents=True)
    np.savetxt(folder / "calib" / "T_applanix_lidar.txt", np.linalg.inv(_T_vehicle_applanix) @ _T_vehicle_lidar)
    stamps, velocities = _write_poses(folder, "lidar", trip.times, trip.T_world_vehicle @ _T_vehicle_lidar)
    for frame in trip.frames(folder.name):
        points = trip.scan(frame, _T_vehicle_lidar, options.beams(SENSOR))
        _skewed(points, velocities[frame]).tofile(folder / "lidar" / f"{stamps[frame]}.bin")
    if not options.cameras:
        return

    camera = _CAMERA.scaled(options.image_scale)
    exposures = trip.delayed(_CAMERA_DELAY)
    np.savetxt(folder / "calib" / "P_camera.txt", pose(camera.K, np.zeros(3)))
    np.savetxt(folder / "calib" / "T_camera_lidar.txt", np.linalg.inv(camera.T_vehicle_camera) @ _T_vehicle_lidar)
    stamps, _ = _write_poses(folder, "camera", exposures.times, exposures.T_world_vehicle @ camera.T_vehicle_camera)
    for frame in trip.frames(f"{folder.name} camera"):
        exposures.view(frame, camera).save(folder / "camera" / f"{stamps[frame]}.png")


def _write_poses(
    folder: Path, sensor: str, times: np.ndarray, T_town_sensor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sensor's stamps in microseconds, and its velocities in its own frame."""
    start = datetime.strptime(f"{folder.name}Z", "boreas-%Y-%m-%d-%H-%M%z").timestamp()
    stamps = int(start) * MICROSECONDS + np.rint(times * MICROSECONDS).astype(np.int64)
    velocities, R_utm_sensor = body_velocities(times, T_town_sensor), T_town_sensor[:, :3, :3]
    columns = (
        stamps,
        (_T_utm_town @ T_town_sensor)[:, :3, 3],
        np.einsum("nij,nj->ni", R_utm_sensor, velocities[:, :3]),
        Rotation.from_matrix(R_utm_sensor.swapaxes(-1, -2)).as_euler("xyz"),
        velocities[:, [5, 4, 3]],
    )
    path = folder / "applanix" / f"{sensor}_poses.csv"
    np.savetxt(path, np.column_stack(columns), "%d" + ",%.9f" * 12, header=_HEADER, comments="")
    return stamps, velocities


def _skewed(points: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """N×6 records: each point as seen from where the moving sensor was when it faced that way."""
    offsets = -np.arctan2(points[:, 1:2], points[:, :1]) / (2 * np.pi) * _SCAN_PERIOD
    xyz = Rotation.from_rotvec(-offsets * velocity[3:]).apply(points[:, :3] - offsets * velocity[:3])
    return np.column_stack([xyz, np.rint(255 * points[:, 3]), np.zeros(len(points)), offsets]).astype("<f4")
