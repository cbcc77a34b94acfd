"""The points of the places around a pose, loaded a few at a time as the vehicle moves."""

from dataclasses import dataclass, field

import numpy as np

from placerec.geometry.voxels import lengths, voxel_labels
from placerec.localization.storage.places import Places
from placerec.localization.tracking.voxel_map import VoxelMap

_RADIUS_VOXELS = 100  # Places this far away are loaded, since a narrow sensor may have seen our view only from there.
_SAME_VIEW_VOXELS = 2.5  # Of places this close together that face the same way, one is enough.
_AT_ONCE, _AT_FIRST = 2, 12  # places that one scan loads, and those nearest to a pose that it cannot do without
_MAX_UNUSED = 20  # calls after which a place that was not asked for may have lost its cells
_LOYALTY = 1.0  # metres by which another pass must be nearer before the vehicle changes to it
_HEIGHT_WEIGHT = 3  # Height counts more in the distance to a place, since another storey shows nothing of this one.
_COVERED = 4.0  # metres by that measure


@dataclass(eq=False)
class _Level:
    target: VoxelMap
    loaded: dict[int, int] = field(default_factory=dict)  # each row in it, and the last call that wanted it


class LocalMap:
    """Two passes of a map seldom agree exactly, and their walls would be doubled. So one pass is used if it can be."""

    def __init__(self, places: Places, up: np.ndarray) -> None:
        self.places, self.up = places, up
        self._levels: dict[tuple[float, bool], _Level] = {}
        self._pass = np.empty(0, np.intp)  # the rows of the pass that was used last
        self._calls = 0

    def around(self, position: np.ndarray, voxel: float, all_passes: bool = False) -> VoxelMap | None:
        """The nearest pass, at a scan's scale or a coarser one. None without one, or with `all_passes` no other."""
        places = self.places
        if not len(rows := places.within(position, _RADIUS_VOXELS * places.voxel, [0, 1, 2])):
            return None
        table = places.table[rows]
        distances = self._distances(table["T_map_lidar"][:, :3, 3], position)
        nearest = table[(distances - _LOYALTY * np.isin(rows, self._pass)).argmin()]
        radius = _RADIUS_VOXELS * (voxel := max(voxel, float(nearest["voxel"])))
        # The views of a merged cloud have NaN for their travel, and count as one pass.
        travel = np.nan_to_num(np.abs(table["travelled"] - nearest["travelled"]))
        travel[table["drive"] != nearest["drive"]] = np.inf
        is_near = distances <= max(radius, distances.min() + _LOYALTY)
        if all_passes and (travel[is_near] <= radius).all():
            return None

        if (voxel, all_passes) not in self._levels:
            self._levels[voxel, all_passes] = _Level(VoxelMap(voxel))
        level = self._levels[voxel, all_passes]
        if not all_passes:
            if not level.loaded.keys().isdisjoint(rows[is_near & (travel > 2 * radius)].tolist()):
                level.target.forget()
                level.loaded.clear()
            is_near &= travel <= radius
            self._pass = rows[is_near]
        wanted = np.flatnonzero(is_near)[_distinct_views(table["T_map_lidar"][is_near], voxel)]
        self._load(level, rows[wanted[distances[wanted].argsort()]].tolist())
        return level.target

    def covers(self, position: np.ndarray) -> bool:
        """Whether a place lies close by, on the same storey."""
        rows = self.places.within(position, _COVERED, [0, 1, 2])
        return bool((self._distances(self.places.positions[rows], position) < _COVERED).any())

    def _distances(self, positions: np.ndarray, position: np.ndarray) -> np.ndarray:
        offsets = positions - position
        return lengths(offsets + np.outer((_HEIGHT_WEIGHT - 1) * offsets @ self.up, self.up))

    def _load(self, level: _Level, nearest_first: list[int]) -> None:
        self._calls, budget = self._calls + 1, _AT_ONCE
        for rank, row in enumerate(nearest_first):
            if level.loaded.get(row, -np.inf) < self._calls - _MAX_UNUSED:
                if budget <= 0 and rank >= _AT_FIRST:
                    continue
                scene, budget = self.places.scene(row), budget - 1
                level.target.insert(scene.points, self.places.pose(row) @ scene.T_level_lidar.T)
            level.loaded[row] = self._calls


def _distinct_views(T_map_lidar: np.ndarray, voxel: float) -> np.ndarray:
    """The indices of the first pose in each cell of position and direction."""
    cells = np.floor(T_map_lidar[:, :3, 3] / (_SAME_VIEW_VOXELS * voxel))
    directions = np.rint(T_map_lidar[:, :3, 0] + 0.5 * T_map_lidar[:, :3, 1]).clip(-1, 1)
    return np.unique(voxel_labels(3 * cells + directions, 1.0)[0], return_index=True)[1]
