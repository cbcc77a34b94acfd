"""Joining the scans of the last few metres into a submap, for sensors that see too little in one."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from placerec.geometry.levelling import level_rotation, usual_direction
from placerec.geometry.scene import ThinnedScan, choose_voxel, thinned_points
from placerec.geometry.transforms import transform_points
from placerec.geometry.twists import to_twist
from placerec.geometry.voxels import downsample_to, lengths, voxel_downsample
from placerec.geometry.weather_filter import DOWNSAMPLED_COUNT

SUBMAP_LENGTH = 10.0  # metres of travel
_NEW_VIEW = np.radians(10), 0.3  # After this turn or these metres, a scan is kept beside the one before.
_MAX_SCANS, _MAX_POINTS = 64, 6000  # in a submap and in each of its scans, which bounds the memory at 5 MB
_SECTORS, _MIN_SECTORS = 24, 13  # A sensor is narrow unless it sees more than half of the horizon.
_HORIZON = math.sin(math.radians(30))  # Steeper beams meet only the ground nearby, or the sky.
_MIN_VOXELS = 600  # A sensor is sparse if its scans fill fewer.


@dataclass(frozen=True, eq=False)
class _Kept:
    points: np.ndarray  # N×3 float32, downsampled
    voxel: float
    T_odometry_lidar: np.ndarray
    travelled: float


class RecentScans:
    """A downsampled copy of the scans of the last `length` metres. Its memory is bounded however the sensor moves."""

    def __init__(self, length: float = SUBMAP_LENGTH) -> None:
        self.length = length
        self._kept: deque[_Kept] = deque(maxlen=_MAX_SCANS)

    def __len__(self) -> int:
        return len(self._kept)

    def add(self, points: np.ndarray, T_odometry_lidar: np.ndarray) -> None:
        """Take the next N×3 or N×4 valid float32 points, which are in the LiDAR's frame."""
        kept, voxel = self._kept, choose_voxel([points])
        if len(kept) > 1 and not _is_new_view(kept[-2], kept[-1]):
            kept.pop()  # It was kept only as the newest, so a sensor that stands still pushes nothing out.
        step = math.dist(kept[-1].T_odometry_lidar[:3, 3], T_odometry_lidar[:3, 3]) if kept else 0.0
        travelled = kept[-1].travelled + step if kept else 0.0
        thinned = downsample_to(thinned_points(points, voxel), voxel, _MAX_POINTS)
        kept.append(_Kept(thinned, voxel, np.array(T_odometry_lidar, np.float64), travelled))
        while travelled - kept[0].travelled > self.length:
            kept.popleft()

    def clear(self) -> None:
        self._kept.clear()

    def joined(self) -> np.ndarray:
        """N×4 float32: all kept points in the newest scan's frame, without intensity. `Map.locate` takes them."""
        if not self._kept:
            return np.empty((0, 4), np.float32)
        T_newest_odometry = np.linalg.inv(self._kept[-1].T_odometry_lidar)
        parts = [transform_points(T_newest_odometry @ each.T_odometry_lidar, each.points) for each in self._kept]
        centroids, _ = voxel_downsample(np.concatenate(parts), min(each.voxel for each in self._kept))
        # The weather filter has seen each scan from its own viewpoint. From the newest one it would take a lone point
        # with others behind it for a snowflake, so each is given as often as a surface's.
        return np.pad(centroids, ((0, 0), (0, 1))).repeat(DOWNSAMPLED_COUNT, axis=0)


def _is_new_view(earlier: _Kept, later: _Kept) -> bool:
    twist = to_twist(np.linalg.inv(earlier.T_odometry_lidar) @ later.T_odometry_lidar)
    return bool((lengths(twist.reshape(2, 3)) >= _NEW_VIEW).any())


def needs_submaps(scans: Sequence[np.ndarray]) -> bool:
    """Whether a few N×3 or N×4 valid scans come from a sensor that is too narrow or sparse for one to show a place."""
    scans = [scan for scan in scans if len(scan)]
    if not scans:
        return False
    thinned = [ThinnedScan.of(scan, choose_voxel([scan])) for scan in scans]
    up = usual_direction(np.array([each.guessed_up for each in thinned]))
    # The surroundings may hide much from any sensor, so its better scans show what it can see.
    sectors, voxels = np.percentile(
        [(_horizon_sectors(scan, up), len(each.points)) for scan, each in zip(scans, thinned, strict=True)], 75, axis=0
    )
    return bool(sectors < _MIN_SECTORS or voxels < _MIN_VOXELS)


def _horizon_sectors(points: np.ndarray, up: np.ndarray) -> int:
    level = points[:, :3] @ level_rotation(up).T.astype(np.float32)
    x, y, _ = level[np.abs(level[:, 2]) < _HORIZON * lengths(level)].T
    counts, _ = np.histogram(np.arctan2(y, x), _SECTORS, (-math.pi, math.pi))
    return int(np.count_nonzero(counts > len(x) / (20 * _SECTORS)))  # A few returns may be the carrier's, or noise.
