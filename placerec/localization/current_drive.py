"""The drive that is being added to a map: from each of its scans to the points that a place is made of."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from placerec.geometry.scene import reach_of, voxel_for_reach
from placerec.geometry.transforms import separation, transform_points
from placerec.localization.agreement import free_space_share, in_view
from placerec.localization.describers import Describer
from placerec.localization.query import Query
from placerec.localization.recent_scans import RecentScans
from placerec.localization.registration import PreparedScan, between_levels
from placerec.localization.sensor_view import SensorView
from placerec.localization.steps import overlap
from placerec.localization.submap import are_inliers

_SCALE_SAMPLES = 5  # a drive's latest scans, whose reach chooses the scale of the next
_STILL = np.radians(5), 0.2  # Within this turn and these metres of the last place, the sensor may be standing still.
# A wrong step would put a submap's earlier scans in the wrong place, and with them every pose that is found by them.
_MIN_INLIERS, _MIN_SHARED = 0.5, 60  # a share of the upright points in both scans' view, and how many it takes to tell
_MAX_FREE_SPACE = 0.3  # the share of two scans that their step may put in each other's free space


class CurrentDrive:
    """`samples` are scans from all over the drive. `scales_for` gives the map's voxel sizes for a scan's reach."""

    def __init__(
        self, samples: Sequence[np.ndarray], describer: Describer, scales_for: Callable[[float], list[float]]
    ) -> None:
        self.sensor, self.recent = SensorView(samples), RecentScans()
        self.last_scan: PreparedScan | None = None  # the single scan of the drive's last place
        self.last_name: str | None = None  # of that place
        self._describer, self._scales_for = describer, scales_for
        self._reaches: deque[float] = deque(maxlen=_SCALE_SAMPLES)
        self._T_odometry_lidar = np.eye(4)  # the steps so far, by which scans are joined

    def next_scan(self, points: np.ndarray) -> Query:
        """N×4 valid points, levelled and scaled with the help of the scans before them."""
        self._reaches.append(reach := reach_of(points))
        query = self._scaled(points, float(np.median(self._reaches)), reach)
        self.sensor.see(points, query.downsampled())
        return self._levelled(query)

    def stands_still(self, query: Query, T_last_scan: np.ndarray) -> bool:
        if self.last_scan is None or (separation(np.eye(4), T_last_scan) > _STILL).any():
            return False
        return overlap(self.last_scan, query.scan(), T_last_scan) > 0.5

    def with_recent_scans(self, query: Query, T_last_scan: np.ndarray | None) -> Query:
        """The next place: the scan itself, or a submap if the sensor needs one. None is a step that is not known."""
        if not self.sensor.is_narrow:
            self.recent.clear()
            return query
        if T_last_scan is not None and self._may_follow(query.scan(), T_last_scan):
            self._T_odometry_lidar = self._T_odometry_lidar @ T_last_scan
        else:
            self.recent.clear()
        self.recent.add(query.points, self._T_odometry_lidar)
        if len(self.recent) == 1:
            return query
        reach = reach_of(points := self.recent.joined())
        return replace(self._levelled(self._scaled(points, reach, reach)), own=query)

    def _may_follow(self, scan: PreparedScan, T_last_scan: np.ndarray) -> bool:
        """A narrow sensor that has turned shares little with its last scan, so only what both can see is judged."""
        if (last := self.last_scan) is None:
            return False
        T_level, parts = between_levels(last, scan, T_last_scan), []
        if free_space_share(last.scene, scan.scene, T_level) > _MAX_FREE_SPACE:
            return False
        for seer, seen, T in (last.scene, scan.scene, T_level), (scan.scene, last.scene, np.linalg.inv(T_level)):
            points = transform_points(T, seen.upright)
            parts.append(are_inliers(points[in_view(seer, points)], seer.points, 2 * max(seer.voxel, seen.voxel)))
        inliers = np.concatenate(parts)
        return bool(len(inliers) < _MIN_SHARED or inliers.mean() >= _MIN_INLIERS)

    def _scaled(self, points: np.ndarray, usual_reach: float, reach: float) -> Query:
        voxels = dict.fromkeys([voxel_for_reach(usual_reach), *self._scales_for(reach)])
        return Query(points, self._describer, list(voxels))

    def _levelled(self, query: Query) -> Query:
        return query.with_up(self.sensor.rough_up(query.downsampled()))
