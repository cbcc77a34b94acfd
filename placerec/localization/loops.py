"""Closing loops, a scan at a time."""

from dataclasses import dataclass

import numpy as np

from placerec.errors import ConfigError
from placerec.localization.map import Map

_GAP_VOXELS, _REACH_VOXELS = 125, 25
# Odometry is taken to be wrong by at most this many metres plus this share of the travel around the loop.
_WORST_DRIFT = 20.0, 0.5


@dataclass(frozen=True, eq=False)
class Loop:
    query: int  # rows of the map
    match: int
    confidence: float
    T_match_query: np.ndarray

    def shift(self, T_world_lidar: np.ndarray) -> np.ndarray:
        """From where an N×4×4 trajectory has the query to where this loop puts it: the drift, in metres."""
        return (T_world_lidar[self.match] @ self.T_match_query - T_world_lidar[self.query])[:3, 3]


class LoopCloser:
    """Builds a map from odometry, and looks for each new scan among the earlier ones by its appearance.

    Args:
        map: An empty map to fill, if it is to use a trained model.
        min_travel: Metres that must lie between a loop's two scans. None: 50 outdoors, and less in rooms.
    """

    def __init__(self, map: Map | None = None, min_travel: float | None = None) -> None:
        if min_travel is not None and not min_travel > 0:
            raise ConfigError(f"--min-travel must be above 0, not {min_travel}.")
        self.map, self.min_travel = Map() if map is None else map, min_travel
        if len(self.map):
            raise ConfigError("A LoopCloser starts from an empty map. To search a filled one, use its `locate`.")
        self.loops: list[Loop] = []

    def add(self, points: np.ndarray, T_odometry_lidar: np.ndarray, name: str | None = None) -> Loop | None:
        """Take the next N×4 or N×3 scan, and return the loop that it closes, if any."""
        surface = self.map._add(points, T_odometry_lidar, name)
        places = self.map.places
        behind = places.table["travelled"][-1] - places.table["travelled"]
        allowed = behind >= (self.min_travel or _GAP_VOXELS * places.voxel)
        if not allowed.any():
            return None
        outcome = self.map._search(surface, places.descriptors[-1], allowed, _REACH_VOXELS * places.voxel)
        if outcome.T_best_scan is None:
            return None
        loop = Loop(len(places) - 1, outcome.candidates[0], outcome.confidence, outcome.T_best_scan)
        # After a straight run past identical houses, a scan fits the first of them. But no odometry is that wrong.
        metres, share = _WORST_DRIFT
        if np.linalg.norm(loop.shift(places.table["T_map_lidar"])) > metres + share * behind[loop.match]:
            return None
        self.loops.append(loop)
        return loop

    def optimised_poses(self) -> np.ndarray:
        """N×4×4: the odometry bent to agree with the loops. The first pose stays where it is."""
        from placerec.localization.pose_graph import close_loops

        return close_loops(self.map.places.T_map_lidar, self.loops)
