"""Where a sensor could stand: on every surface that is wide, smooth and not steep, and has room above it."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from placerec.geometry.levelling import Z
from placerec.geometry.voxels import voxel_labels
from placerec.localization.cloud.surfels import Surfels

SENSOR_HEIGHT = 1.2  # metres: between a small robot's sensor and a car's
_HEADROOM, _CLEARANCE = 1.5, 0.3  # metres that are free above the floor, and around the sensor
_MIN_CELL = 0.5  # metres: the side of the columns in which floors are sought
_MIN_COSINE = np.cos(np.radians(30))  # of the slope
_MAX_ROUGHNESS = 0.2  # in cells: the deviation of a floor from its plane
_MAX_GAP = 2.0  # in cells: the usual spacing of a floor's cells, where the cloud has holes
_MIN_CELLS = 16  # of a connected floor, which is more than a table or a car's roof has
_LINKS, _MAX_STEP = 9, 0.5  # A cell is linked to so many others, unless their heights differ by this share of a cell.
_PROBE, _TOUCH = 1.2, 0.9  # A wall meets a floor if it comes within the second of the first's metres above or below it.
_MIN_RISING = 0.3  # A surface is a roof or a ceiling unless this many walls rise from it for each that hangs from it.
_SLAB, _MIN_IN_SLAB = 0.2, 7  # A layer of this height and two cells wide holds more points of a floor than of a wall.
_OPEN_CELLS = 4  # the radius within which the floor around a position is counted


def find_stands(points: np.ndarray, spacing: float) -> np.ndarray:
    """M×3 positions for a sensor among N×3 level points that lie `spacing` apart. The most open ones come first."""
    cell = max(_MIN_CELL, 1.5 * spacing)
    clear = _floor_among(_tops(points, cell), cell)
    floor = _tops(np.concatenate([clear, _under_clutter(points, clear, cell)]), cell)
    if len(floor) < _MIN_CELLS:
        return np.empty((0, 3))
    tree = KDTree(points, balanced_tree=False)

    def touches(height: float, radius: float) -> np.ndarray:
        return np.isfinite(tree.query(floor + height * Z, distance_upper_bound=radius)[0])

    labels = _connected(floor, cell)
    rising, hanging = (np.bincount(labels, touches(side * _PROBE, _TOUCH)) for side in (1, -1))
    cells, columns = np.bincount(labels), _columns(floor, cell)
    # The middle of a wide roof has no walls at all, but there is a floor under it.
    is_bare_cover = (rising == 0) & (np.bincount(labels, np.append(False, columns[1:] == columns[:-1])) > cells / 2)
    is_walkable = ((cells >= _MIN_CELLS) & (rising >= _MIN_RISING * hanging) & ~is_bare_cover)[labels]
    stands, is_cluttered = floor[is_walkable] + SENSOR_HEIGHT * Z, touches(SENSOR_HEIGHT, _CLEARANCE)[is_walkable]
    openness = KDTree(stands).query_ball_point(stands, _OPEN_CELLS * cell, return_length=True)
    return stands[np.lexsort([-openness, is_cluttered])]


def _columns(points: np.ndarray, cell: float) -> np.ndarray:
    return np.floor(points[:, :2] / cell).astype(np.int64) @ (1 << 20, 1)


def _tops(points: np.ndarray, cell: float) -> np.ndarray:
    """The points that have headroom in their column, sorted by column and then by height."""
    heights = _columns(points, cell) * 1e3 + points[:, 2]
    order = np.argsort(heights)
    return points[order[np.diff(heights[order], append=np.inf) > _HEADROOM]]


def _floor_among(tops: np.ndarray, cell: float) -> np.ndarray:
    """Walls and crowns have tops too, but theirs form no plane."""
    surfels = Surfels.of(tops)
    is_smooth = (surfels.spreads[:, 0] < _MAX_ROUGHNESS * cell) & (surfels.spacings < _MAX_GAP * cell)
    return tops[_is_level(surfels) & is_smooth]


def _under_clutter(points: np.ndarray, clear: np.ndarray, cell: float) -> np.ndarray:
    """Floor that lacks headroom only because of scattered points, such as the trail of whoever followed the sensor."""
    slabs = voxel_labels(points / np.array([2 * cell, 2 * cell, _SLAB], np.float32), 1.0)[0]
    rows = np.flatnonzero(np.bincount(slabs)[slabs] >= _MIN_IN_SLAB)
    rows = rows[np.isinf(KDTree(clear).query(points[rows], distance_upper_bound=cell)[0])]
    surfels = Surfels.of(points, rows)
    return _floor_among(_tops(surfels.points[_is_level(surfels)], cell), cell)


def _is_level(surfels: Surfels) -> np.ndarray:
    return surfels.is_planar & (np.abs(surfels.normals[:, 2]) > _MIN_COSINE)


def _connected(floor: np.ndarray, cell: float) -> np.ndarray:
    """A label for each of N×3 points, which those of one floor share."""
    distances, others = KDTree(floor).query(floor, _LINKS)
    is_linked = (distances < 1.5 * _MAX_GAP * cell) & (np.abs(floor[others, 2] - floor[:, 2:]) < _MAX_STEP * cell)
    links = coo_array((is_linked[is_linked], (np.nonzero(is_linked)[0], others[is_linked])), (len(floor),) * 2)
    return connected_components(links, directed=False)[1]
