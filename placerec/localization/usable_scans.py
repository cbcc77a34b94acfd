"""Refusing a drive whose scans would give an empty or a wrong map, whatever its poses."""

import numpy as np

from placerec.datasets.drive import Drive
from placerec.errors import DataError
from placerec.geometry.scene import FAR_VOXELS, OUTDOOR_VOXEL
from placerec.geometry.voxels import lengths

_SAMPLES, _MIN_POINTS, _MAX_POINTS = 12, 30, 5000
_REACH = FAR_VOXELS * OUTDOOR_VOXEL  # metres; a map keeps no point beyond this
_MIN_SHARE_IN_REACH = 0.25
_MIN_THICKNESS = np.sin(np.radians(0.25))  # RMS; even a scanner of four layers spreads several times more.
_CLEARLY = 3  # times
_MIN_TRAVEL = 4.0  # metres, RMS; passing traffic shifts a scan's median point by less


def require_usable_scans(drive: Drive) -> None:
    """Refuse scans in world coordinates, scans that are not in metres, and those of a 2D scanner."""
    scans = _samples(drive, np.unique(np.linspace(0, len(drive) - 1, _SAMPLES, dtype=int)))
    if not scans:
        return
    ranges = np.concatenate([lengths(scan) for scan in scans.values()])
    if np.mean(ranges < _REACH) < _MIN_SHARE_IN_REACH:
        raise DataError(
            f"{drive.name}: its points lie about {np.median(ranges):,.0f} m from the sensor, and a map keeps only "
            f"those within {_REACH:.0f} m. They are in centimetres or millimetres, or in world coordinates. "
            "Export them in metres, in the sensor's frame."
        )
    if _travel_without_their_poses(drive, scans):
        raise DataError(
            f"{drive.name}: the scans travel while the sensor seems to stand still, so they are in world coordinates. "
            "Pass the sensor's poses with `poses=`, or export the scans in the sensor's frame."
        )
    if all(map(_is_flat, scans.values())):
        raise DataError(
            f"{drive.name}: each scan's points lie in one plane, as those of a 2D scanner do. "
            "Places are recognised by their 3D shape, so give the scans of a 3D LiDAR."
        )


def _samples(drive: Drive, frames: np.ndarray) -> dict[int, np.ndarray]:
    """N×3 points of each frame that has enough."""
    scans = {frame: drive.sample_points(frame, _MAX_POINTS) for frame in frames.tolist()}
    return {frame: points[:, :3].astype(float) for frame, points in scans.items() if len(points) >= _MIN_POINTS}


def _travel_without_their_poses(drive: Drive, scans: dict[int, np.ndarray]) -> bool:
    """Whether the scans' centres travel much further than their poses move them, and than they jitter."""
    centres = {frame: np.median(scan, axis=0) for frame, scan in scans.items()}
    stored, T_world_lidar = np.array(list(centres.values())), drive.T_world_lidar[list(centres)]
    T_first_lidar = np.linalg.inv(T_world_lidar[0]) @ T_world_lidar
    moved = np.einsum("nij,nj->ni", T_first_lidar[:, :3, :3], stored) + T_first_lidar[:, :3, 3] - stored
    travel = np.linalg.norm(stored.std(axis=0))
    if travel < max(_MIN_TRAVEL, _CLEARLY * np.linalg.norm(moved.std(axis=0))):
        return False
    earlier = _samples(drive, np.array([frame - 1 for frame in centres if frame]))
    jitter = [np.linalg.norm(np.median(scan, axis=0) - centres[frame + 1]) for frame, scan in earlier.items()]
    return bool(jitter and travel > _CLEARLY * np.mean(jitter))


def _is_flat(scan: np.ndarray) -> bool:
    """Whether the points have one z, or lie in a plane through the sensor. The ground of an open field does not."""
    directions = scan / lengths(scan)[:, None].clip(1e-6)
    least_mean_square = np.linalg.eigvalsh(directions.T @ directions / len(scan))[0]
    return bool(np.ptp(scan[:, 2]) == 0 or least_mean_square < _MIN_THICKNESS**2)
