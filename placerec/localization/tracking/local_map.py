"""The points of the places around a pose, loaded a few at a time as the vehicle moves."""

import numpy as np

from placerec.geometry.voxels import lengths, voxel_labels
from placerec.localization.storage.places import Places
from placerec.localization.tracking.voxel_map import VoxelMap

_RADIUS_VOXELS = 100  # Places this far away are loaded, since a narrow sensor may have seen our view only from there.
_SAME_VIEW_VOXELS = 2.5  # Of places this close together that face the same way, one is enough.
_AT_ONCE, _AT_FIRST = 3, 24  # places that one scan loads, and those nearest to a pose that it cannot do without
_MAX_UNUSED = 20  # calls after which a place that was not asked for may have lost its cells
_COVERED, _SAME_STOREY = 2.5, 1.5  # metres


class LocalMap:
    def __init__(self, places: Places, up: np.ndarray) -> None:
        self.places, self._up = places, up
        self._levels: dict[float, tuple[VoxelMap, dict[int, int]]] = {}  # by scale, with each loaded row's last call
        self._calls = 0

    def around(self, position: np.ndarray, voxel: float) -> VoxelMap | None:
        """The map at a scan's scale or a coarser one, or None if all places are far away."""
        places = self.places
        if not len(rows := places.within(position, _RADIUS_VOXELS * places.voxel, [0, 1, 2])):
            return None
        T_map_lidar = places.table["T_map_lidar"][rows]
        distances = lengths(T_map_lidar[:, :3, 3] - position)
        voxel = max(voxel, places.voxel_of(rows[distances.argmin()]))
        distinct = _distinct_views(T_map_lidar, voxel)
        distinct = distinct[distances[distinct] <= max(_RADIUS_VOXELS * voxel, distances.min())]
        wanted = rows[distinct[distances[distinct].argsort()]].tolist()

        if voxel not in self._levels:
            self._levels[voxel] = VoxelMap(voxel), {}
        target, loaded = self._levels[voxel]
        self._calls += 1
        for row in [row for row, call in loaded.items() if self._calls - call > _MAX_UNUSED]:
            del loaded[row]
        budget = _AT_ONCE
        for rank, row in enumerate(wanted):
            if row not in loaded:
                if budget <= 0 and rank >= _AT_FIRST:
                    continue
                scene, budget = places.scene(row), budget - 1
                target.insert(scene.points, places.pose(row) @ scene.T_level_lidar.T)
            loaded[row] = self._calls
        return target

    def covers(self, position: np.ndarray) -> bool:
        """Whether a place lies close by, on the same storey."""
        rows = self.places.within(position, _COVERED, [0, 1, 2])
        return bool((np.abs((self.places.positions[rows] - position) @ self._up) < _SAME_STOREY).any())


def _distinct_views(T_map_lidar: np.ndarray, voxel: float) -> np.ndarray:
    """The indices of the first pose in each cell of position and direction."""
    cells = np.floor(T_map_lidar[:, :3, 3] / (_SAME_VIEW_VOXELS * voxel))
    directions = np.rint(T_map_lidar[:, :3, 0] + 0.5 * T_map_lidar[:, :3, 1]).clip(-1, 1)
    return np.unique(voxel_labels(3 * cells + directions, 1.0)[0], return_index=True)[1]
