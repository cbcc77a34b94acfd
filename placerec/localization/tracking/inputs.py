"""What a caller gives the tracker, checked and in the form that it works with."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from placerec.errors import ConfigError, DataError
from placerec.geometry.gravity import ground_axes, horizontal_basis
from placerec.geometry.voxels import lengths
from placerec.io.clouds import cloud_from_fields, fields_of, has_return
from placerec.localization.map import as_pose
from placerec.localization.storage.places import Places
from placerec.localization.tracking.belief import Belief, isotropic
from placerec.methods.preprocessing import as_points, as_unfiltered_points

Start = np.ndarray | Sequence[float]

_START_ERROR = isotropic(np.radians(8), 1.0)  # `Belief.allows` four times this.
_MAX_OFFSET = 1.0  # seconds; no sweep lasts so long


def as_sweep(array: np.ndarray, offsets: np.ndarray | None, time: float | None) -> tuple[np.ndarray, np.ndarray | None]:
    """N×4 valid points, and the (N,) seconds from the scan's time to each, if they are known."""
    if time is not None and not math.isfinite(time):
        raise DataError(f"A scan's `time=` is a finite number of seconds, not {time}.")
    if isinstance(array, np.ndarray) and array.dtype.names and offsets is None:
        cloud = cloud_from_fields("The scan", fields_of(array.reshape(-1)))
        return cloud.points.astype(np.float32, copy=False), cloud.offsets(time or 0.0)
    if offsets is None:
        return as_points(array, allow_empty=True), None
    points, offsets = as_unfiltered_points(array, allow_empty=True), np.ravel(offsets)
    if len(offsets) != len(points):
        raise DataError(f"The scan has {len(points)} points and {len(offsets)} `offsets=`. Give one for each point.")
    if not (is_valid := has_return(points)).all():
        points, offsets = points[is_valid], offsets[is_valid]
    if not np.abs(offsets).max(initial=0) <= _MAX_OFFSET:
        raise DataError(
            "`offsets=` are the seconds from the scan's time to each point, and these reach "
            f"{np.abs(offsets).max():g}. Subtract the scan's time, and convert them to seconds."
        )
    return points, offsets


def start_belief(start: Start, places: Places, up: np.ndarray) -> Belief:
    """A pose from x, y and yaw takes its height and its tilt from the nearest place."""
    start = np.asarray(start, float)
    if start.ndim == 2:
        return Belief(as_pose(start), _START_ERROR)
    if start.shape != (3,) or not np.isfinite(start).all():
        raise ConfigError(f"`start=` is a 4×4 pose, or a finite x, y and yaw, not {start.tolist()}.")
    axes, basis = ground_axes(up), horizontal_basis(up)
    T_map_lidar = places.pose(int(lengths(places.positions[:, axes] - start[:2]).argmin()))
    x, y = basis @ T_map_lidar[:3, 0]
    turn = Rotation.from_rotvec((start[2] - math.atan2(y, x)) * np.cross(*basis))
    T_map_lidar[:3, :3], T_map_lidar[axes, 3] = turn.as_matrix() @ T_map_lidar[:3, :3], start[:2]
    return Belief(T_map_lidar, _START_ERROR)
