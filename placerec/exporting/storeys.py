"""Ground above ground, which no 2D grid can show: noticing it, and choosing one storey of a merged cloud."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

_UNDERFOOT = 0.75  # metres from a place, horizontally, within which ground is that which it stands on
_MIN_STOREY = 2.0  # metres
# A reflection or a bad pose also shows ground at a wrong height. Another storey is seen so by more places.
_MIN_WITNESSES, _MIN_SHARE = 3, 0.2
_LINK = np.array([15.0, 15.0, 1.0])  # the metres along x, y and z within which two views stand on one floor
_MAX_STEP, _MAX_SLOPE = 1.0, 0.25  # A floor continues another if it rises by no more than these metres and this slope.
_CELL = 4.0  # metres. A floor's size is the number of cells with a view, since views lie closer together in rooms.
_AS_LARGE = 0.8  # Of the floors that have this share of the largest one's size, the lowest is taken.


def on_largest_storey(positions: np.ndarray) -> np.ndarray:
    """A mask of those of a cloud's N×3 views that stand on its largest floor, or on ground that continues it."""
    first, second = KDTree(positions / _LINK).query_pairs(1, output_type="ndarray").T
    links = coo_array((np.ones(len(first), bool), (first, second)), (len(positions),) * 2)
    floors = connected_components(links, directed=False)[1]
    cells = np.unique(np.column_stack([floors, positions[:, :2] // _CELL]).astype(np.int64), axis=0)
    sizes, heights = np.bincount(cells[:, 0]), np.bincount(floors, positions[:, 2]) / np.bincount(floors)
    is_kept = floors == np.where(sizes >= _AS_LARGE * sizes.max(), heights, np.inf).argmin()
    for floor in np.argsort(-sizes, kind="stable"):
        kept, own = positions[is_kept], positions[floors == floor]
        distances, nearest = KDTree(kept[:, :2]).query(own[:, :2])
        if np.median(np.abs(own[:, 2] - kept[nearest, 2]) - _MAX_SLOPE * distances) <= _MAX_STEP:
            is_kept |= floors == floor
    return is_kept


class StoreyCheck:
    """Compares the ground that each place stands on with that which other places see at its x and y."""

    def __init__(self, feet: np.ndarray) -> None:
        """`feet` are the N×3 points on the ground under the places."""
        self._feet, self._tree = feet, KDTree(feet[:, :2])
        self._witnesses, self._dissenters = np.zeros(len(feet), int), np.zeros(len(feet), int)
        self._rises = np.zeros(len(feet))

    def add(self, ground: np.ndarray) -> None:
        """Take the M×3 ground points of one place."""
        distances, rows = self._tree.query(ground[:, :2], distance_upper_bound=_UNDERFOOT)
        rows = rows[is_underfoot := np.isfinite(distances)]
        rises = ground[is_underfoot, 2] - self._feet[rows, 2]
        differs = np.abs(rises) > _MIN_STOREY
        self._witnesses[np.unique(rows)] += 1
        self._dissenters[np.unique(rows[differs])] += 1
        self._rises[rows[differs]] = rises[differs]

    def clash(self) -> tuple[int, float] | None:
        """The row of a place with another storey above or below it, and how many metres higher that lies."""
        counts = self._dissenters * (self._dissenters >= _MIN_SHARE * self._witnesses)
        row = int(counts.argmax())
        return (row, float(self._rises[row])) if counts[row] >= _MIN_WITNESSES else None
