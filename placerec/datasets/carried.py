"""Dropping what moves with the sensor, such as a trailer or a mast. It would make all places look alike.

The ground, a corridor's walls and a row of trees also keep their position in the sensor's frame. But they stay in the
world too, whereas a scan from a few metres away sees through the spot where a trailer was.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import binary_dilation, maximum_filter, minimum_filter

from placerec.cache import digest
from placerec.datasets.drive import DerivedSource, Drive, scan_key
from placerec.geometry.scene import NEAR_VOXELS, OUTDOOR_VOXEL
from placerec.geometry.transforms import transform_points
from placerec.geometry.voxels import lengths

log = logging.getLogger(__name__)

_NEAREST, _FURTHEST = NEAR_VOXELS * OUTDOOR_VOXEL, 15.0  # metres; a map leaves out nearer points in any case
_CELL, _MARGIN_CELLS = 0.3, 2  # metres, and the cells that are dropped around a carried one, since a trailer sways
_SIDE = 2 * (int(_FURTHEST / _CELL) + _MARGIN_CELLS + 2)  # cells along each axis of a grid around the sensor
_GRID = (_SIDE,) * 3
_PIXEL, _IMAGE = np.radians(3), (60, 120)  # A pixel spans the gap between a sparse sensor's beams.
_SAMPLES, _MIN_SIGHTINGS = 20, 10  # scans along the drive, and those of them in which a carried cell must show
_MAX_POINTS = 30_000  # of a scan, to bound the time
_MIN_TRAVEL = 20.0  # metres
_BASELINES = -2.0, 2.0, -7.0, 7.0  # metres of travel to the scans that look at the same spot, the short ones first
_CLEARANCE = 0.7  # metres by which rays must pass a spot, which allows for errors in the poses
_MIN_SEEN_THROUGH, _MIN_SEEN_AGAIN = 0.85, 0.2  # shares of the sightings
_MAX_DROPPED = 0.5  # share of the points; if more seem to be carried, the poses are wrong


def without_carried_points(drive: Drive) -> Drive:
    """The drive without the points that move with its sensor, or the drive itself if it shows none."""
    travelled = drive.travelled
    if not len(drive) or travelled[-1] < _MIN_TRAVEL:
        return drive
    # Sampling by travel counts a long stop once.
    frames = np.unique(np.searchsorted(travelled, (np.arange(_SAMPLES) + 0.5) / _SAMPLES * travelled[-1]))
    scans = {frame: drive.sample_points(frame, _MAX_POINTS) for frame in frames.tolist()}
    carried = _carried_cells(drive, scans)
    if not carried.any():
        return drive
    source = _WithoutCells(drive.source, maximum_filter(carried, 2 * _MARGIN_CELLS + 1))
    share = np.concatenate([source.cells.flat[_cells(scan)] for scan in scans.values()]).mean()
    if share > _MAX_DROPPED:
        return drive
    corners = (np.argwhere(carried) - _SIDE // 2) * _CELL
    spans = zip("xyz", corners.min(axis=0), corners.max(axis=0) + _CELL, strict=True)
    where = ", ".join(f"{axis} {low:.1f} to {high:.1f} m" for axis, low, high in spans)
    log.info(f"{drive.name}: dropping the {share:.1%} of the points that move with the sensor, at {where}.")
    return replace(drive, source=source)


@dataclass(frozen=True, eq=False)
class _WithoutCells(DerivedSource):
    cells: np.ndarray  # a mask over the grid

    def points(self, row: int) -> np.ndarray:
        points = self.original.points(row)
        return points[~self.cells.flat[_cells(points)]]

    def sweep(self, row: int) -> tuple[np.ndarray, np.ndarray | None]:
        points, offsets = self.original.sweep(row)
        kept = ~self.cells.flat[_cells(points)]
        return points[kept], None if offsets is None else offsets[kept]

    def fingerprint(self, row: int) -> str:
        return f"{scan_key(self.original, row)}:{digest([np.flatnonzero(self.cells)])}"


def _carried_cells(drive: Drive, scans: dict[int, np.ndarray]) -> np.ndarray:
    """A mask over the grid of the cells that are often filled, and whose content other scans nearly always miss."""
    probes = {frame: _one_point_a_cell(scan) for frame, scan in scans.items()}
    filled = np.bincount(np.concatenate([_cells(points) for points in probes.values()]), minlength=_SIDE**3)
    candidates = np.flatnonzero(filled >= _MIN_SIGHTINGS)
    view, travelled = _View.of(list(scans.values())), drive.travelled
    counts = np.zeros((len(_BASELINES), 3, len(candidates)))
    for frame, points in probes.items():
        points = points[filled[_cells(points)] >= _MIN_SIGHTINGS]
        slots = np.searchsorted(candidates, _cells(points))
        for count, baseline in zip(counts, _BASELINES, strict=True):
            other = int(np.searchsorted(travelled, travelled[frame] + baseline)) - (baseline < 0)
            if 0 <= other < len(drive) and len(points) and len(scan := drive.sample_points(other, _MAX_POINTS)):
                T_other_frame = np.linalg.solve(*drive.T_world_lidar[[other, frame]])
                count[:, slots] += view.look_at(transform_points(T_other_frame, points)[:, :3], scan)
    visible, seen_through, seen_again = counts.swapaxes(0, 1)
    is_missed = ((visible >= _MIN_SIGHTINGS) & (seen_through >= _MIN_SEEN_THROUGH * visible)).any(axis=0)
    # Over a long baseline, poor odometry can miss a wall. The scans just before and after still show it.
    is_fixed = (seen_again[:2] >= _MIN_SEEN_AGAIN * filled[candidates]).all(axis=0)
    # The edges of a load are never in full view, so they join from its middle.
    carried, loose = _grid(candidates[is_missed & ~is_fixed]), _grid(candidates[~is_fixed])
    return binary_dilation(carried, iterations=_MARGIN_CELLS, mask=loose)


@dataclass(frozen=True, eq=False)
class _View:
    """Where the sensor sees. Only there does an empty pixel mean the sky."""

    pixels: np.ndarray  # a mask over the image
    min_range: float  # metres

    @classmethod
    def of(cls, scans: list[np.ndarray]) -> "_View":
        points = np.concatenate(scans)
        return cls(_around(np.isfinite(_range_image(points))), lengths(points[:, :3]).min(initial=np.inf) + _CELL)

    def look_at(self, spots: np.ndarray, scan: np.ndarray) -> np.ndarray:
        """Three masks over N×3 spots in the scan's frame: those that it could see, sees through, and sees again."""
        image, pixels, ranges = _range_image(scan), _pixels(spots), lengths(spots)
        is_visible = _around(np.isfinite(image))[pixels] | (self.pixels[pixels] & (ranges > self.min_range))
        # On a surface, however grazing, one of the rays around a spot ends before it.
        is_free = _around(image)[pixels] > ranges + _CLEARANCE
        is_filled = _grid(_cells(scan)).flat[_cells(spots)] & (ranges < _FURTHEST)
        return np.array([is_visible, is_visible & is_free, is_filled])


def _grid(cells: np.ndarray) -> np.ndarray:
    mask = np.zeros(_GRID, bool)
    mask.reshape(-1)[cells] = True
    return mask


def _one_point_a_cell(points: np.ndarray) -> np.ndarray:
    ranges = lengths(points[:, :3])
    points = points[(ranges > _NEAREST) & (ranges < _FURTHEST)]
    return points[np.unique(_cells(points), return_index=True)[1]]


def _cells(points: np.ndarray) -> np.ndarray:
    """(N,) flat indices into the grid. Points beyond it land on its border, which is never dropped."""
    return np.ravel_multi_index(tuple((points[:, :3].T / _CELL + _SIDE // 2).astype(np.intp)), _GRID, mode="clip")


def _pixels(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the points' directions, in an image of the whole sphere."""
    x, y, z = points[:, :3].T
    rows, columns = (np.array([np.arctan2(np.hypot(x, y), z), np.arctan2(y, x) + np.pi]) / _PIXEL).astype(np.intp)
    return rows.clip(max=_IMAGE[0] - 1), columns % _IMAGE[1]


def _range_image(points: np.ndarray) -> np.ndarray:
    """Each pixel's nearest range in metres, or infinity."""
    image = np.full(_IMAGE, np.inf, np.float32)
    np.minimum.at(image, _pixels(points), lengths(points[:, :3]))
    return image


def _around(image: np.ndarray) -> np.ndarray:
    """The least value among each pixel and its eight neighbours."""
    return minimum_filter(image, 3, mode=("nearest", "wrap"))
