"""Joining the scans of the last few metres into a submap, for sensors that see too little in one."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from placerec.geometry.scene import choose_voxel, thinned_points
from placerec.geometry.transforms import separation, transform_points
from placerec.geometry.voxels import downsample_to, voxel_downsample
from placerec.geometry.weather_filter import DOWNSAMPLED_COUNT

# A submap spans this many voxels of travel, which is 30 m outdoors. What lies 20 m beside a sensor with a 70° view was
# last seen 30 m earlier.
_LENGTH_VOXELS = 75
_NEW_TURN, _NEW_VOXELS = np.radians(10), 1.25  # After this turn or this step, a scan is kept beside the one before.
_MAX_SCANS, _MAX_POINTS = 96, 6000  # in a submap and in each of its scans, which bounds the memory at 7 MB


@dataclass(frozen=True, eq=False)
class _Kept:
    points: np.ndarray  # N×3 float32, downsampled
    voxel: float
    T_odometry_lidar: np.ndarray
    travelled: float


class RecentScans:
    """A downsampled copy of the latest scans. Its memory is bounded however the sensor moves.

    Args:
        length: The metres of travel that it spans. None: 30 outdoors, and less in rooms.
    """

    def __init__(self, length: float | None = None) -> None:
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
        length = self.length or _LENGTH_VOXELS * max(each.voxel for each in kept)
        while self.span > length:
            kept.popleft()

    @property
    def span(self) -> float:
        """The metres of travel from the oldest kept scan to the newest."""
        return self._kept[-1].travelled - self._kept[0].travelled if self._kept else 0.0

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


def is_joined(points: np.ndarray) -> bool:
    """Whether points are a submap from `RecentScans.joined`. That repeats each point, as no sensor does."""
    return np.array_equal(points[::DOWNSAMPLED_COUNT], points[DOWNSAMPLED_COUNT - 1 :: DOWNSAMPLED_COUNT])


def _is_new_view(earlier: _Kept, later: _Kept) -> bool:
    apart = separation(earlier.T_odometry_lidar, later.T_odometry_lidar)
    return bool((apart >= (_NEW_TURN, _NEW_VOXELS * later.voxel)).any())
