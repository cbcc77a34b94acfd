"""A whole drive through a tracker."""

from dataclasses import dataclass

import numpy as np

from placerec.datasets.drive import Drive
from placerec.datasets.recording import NO_POSES
from placerec.errors import DataError
from placerec.io.broken import require_few_broken
from placerec.localization.tracking.tracker import Tracker
from placerec.progress import log, with_progress


@dataclass(frozen=True, eq=False)
class Route:
    """One row for each of N scans."""

    names: np.ndarray
    times: np.ndarray
    is_tracked: np.ndarray
    T_map_lidar: np.ndarray  # N×4×4. A scan that is not tracked has a guess by odometry, which is good only to draw.

    def gaps(self) -> list[tuple[int, int]]:
        """The first and the last row of each stretch without a pose."""
        edges = np.flatnonzero(np.diff(~self.is_tracked, prepend=False, append=False))
        return list(zip(edges[::2].tolist(), (edges[1::2] - 1).tolist(), strict=True))


def track_drive(tracker: Tracker, drive: Drive, unposed: Drive | None = None) -> Route:
    """The drive's poses, unless it has none, are the odometry. `unposed` holds the scans in the gaps of that."""
    parts = [drive] if unposed is None else [drive, unposed]
    order = np.concatenate([part.numbers for part in parts]).argsort()
    frames = [(part, index) for part in parts for index in range(len(part))]
    names, times = (np.concatenate([getattr(part, name) for part in parts])[order] for name in ("names", "times"))
    T_map_lidar, T_odometry_lidar = np.full((2, len(frames), 4, 4), np.nan)
    # A drive without time stamps has its frame numbers for times, which say nothing about a sweep's length.
    has_stamps, broken = not np.array_equal(drive.times, drive.numbers), []
    for row, (part, index) in enumerate(with_progress([frames[each] for each in order], "Tracking")):
        try:
            points, offsets = part.source.sweep(int(part.rows[index]))
        except DataError as error:
            broken.append(str(error))
            require_few_broken(broken, len(frames), "tracking")
            log.warning(f"{error} It is left out.")
            continue
        T_given = None if part.pose_origin == NO_POSES else part.T_world_lidar[index]
        estimate = tracker.update(points, T_given, time=times[row] if has_stamps else None, offsets=offsets)
        T_odometry_lidar[row] = tracker.T_odometry_lidar
        if estimate.pose is not None:
            T_map_lidar[row] = estimate.pose

    is_tracked = np.isfinite(T_map_lidar[:, 0, 0])
    if len(rows := np.flatnonzero(is_tracked)):
        last = rows[(np.cumsum(is_tracked) - 1).clip(0)]
        guessed = T_map_lidar[last] @ np.linalg.inv(T_odometry_lidar[last]) @ T_odometry_lidar
        T_map_lidar[~is_tracked] = guessed[~is_tracked]
    return Route(names, times, is_tracked, T_map_lidar)
