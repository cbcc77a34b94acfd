"""A map as a 2D occupancy grid in its own x and y.

Each place judges its points against the ground that it sees itself, so slopes and drift in height do no harm.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from placerec.errors import ConfigError, DataError
from placerec.exporting.free_space import MIN_HEIGHT, find_free_space, sectors_of
from placerec.exporting.storeys import StoreyCheck, on_largest_storey
from placerec.geometry.scene import Scene
from placerec.localization.map_frame import in_map, up_in_map
from placerec.localization.storage.places import Places
from placerec.progress import with_progress

log = logging.getLogger(__name__)

DEFAULT_RESOLUTION, DEFAULT_MAX_HEIGHT = 0.1, 1.5  # metres
_REACH = 20.0  # metres from a place. Farther out, the rings are sparse and a small error in its pose blurs the walls.
_MAX_TILT = 10.0  # degrees between z and up. Beyond it, what stands on the ground would be drawn beside its foot.
_ROUTE_WIDTH = 0.4  # metres
# In metres. A longer step between two places may cut a corner, and a higher sensor may have flown over an obstacle.
_MAX_STEP, _MAX_MOUNT = 1.5, 3.0
_MAX_CELLS = 250_000_000  # 1 GB
# The log odds that one place adds to a cell. A ray that crosses a cell says little, as it may pass over a low obstacle
# or beside a thin one. Ground that is seen in the cell says more, and so clears people and cars that have moved on.
_HIT, _GROUND_SEEN, _CROSSED = 1.0, -0.43, -0.071


@dataclass(frozen=True, eq=False)
class OccupancyGrid:
    log_odds: np.ndarray  # rows along y, columns along x. Above 0 is occupied, below 0 free, and 0 unknown.
    origin: np.ndarray  # the x and y of the first cell's lowest corner
    resolution: float  # metres


def occupancy_grid(
    places: Places,
    resolution: float = DEFAULT_RESOLUTION,
    max_height: float = DEFAULT_MAX_HEIGHT,
    z_range: Sequence[float] | None = None,
) -> OccupancyGrid:
    """The grid of the places whose z is within `z_range`. Obstacles count up to `max_height` above the ground.

    Without `z_range`, it takes every place of a drive, and the views of a merged cloud's largest storey.
    """
    if not max_height >= 2 * MIN_HEIGHT:
        raise ConfigError(f"`max_height=` must be at least {2 * MIN_HEIGHT} metres, not {max_height:g}.")
    _require_z_up(places)
    rows, feet = _on_the_ground(places, _default_rows(places) if z_range is None else _rows_within(places, z_range))
    window, storeys = _Window(resolution), StoreyCheck(feet)
    corners = np.floor(places.positions[rows, :2] / resolution).astype(np.int64) - window.half
    first = corners.min(axis=0)
    log_odds = _empty_grid(places, corners.max(axis=0) - first + window.side, resolution)
    for row, corner in zip(with_progress(rows, "Tracing", "place"), corners, strict=True):
        scene = places.scene(row)
        points = in_map(scene.points, scene, places.pose(row))
        offsets = points[:, :2] - (corner + window.half + 0.5) * resolution
        evidence, is_ground = window.evidence(scene, offsets, max_height)
        x, y = corner - first
        log_odds[y : y + window.side, x : x + window.side] += evidence
        storeys.add(points[is_ground])
    if clash := storeys.clash():
        raise _two_storeys(places, rows[clash[0]], clash[1])
    route = _route(places, rows, feet, resolution) - (first + 0.5) * resolution
    log_odds[_cells_under(route, _ROUTE_WIDTH, resolution)] = _GROUND_SEEN
    ys, xs = np.flatnonzero(log_odds.any(axis=1)), np.flatnonzero(log_odds.any(axis=0))
    if not len(xs):
        raise DataError(f"{places.origin}: gives no grid, as its places see nothing near the ground. Export its cloud.")
    known = log_odds[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1]
    return OccupancyGrid(known, np.add(first, (xs[0], ys[0])) * resolution, resolution)


class _Window:
    """The square of cells around a place, whose sensor is taken to be at the centre of the middle one."""

    def __init__(self, resolution: float) -> None:
        self.resolution, self.half = resolution, math.ceil(_REACH / resolution)
        self.side = 2 * self.half + 1
        centres = _square(self.half) * resolution
        self._sectors, self._ranges = sectors_of(centres), np.linalg.norm(centres, axis=2)

    def evidence(self, scene: Scene, offsets: np.ndarray, max_height: float) -> tuple[np.ndarray, np.ndarray]:
        """A scene's log odds for each cell, and a mask of its ground points. `offsets` are from the middle, N×2."""
        heights = scene.points[:, 2].astype(float) - scene.ground_height
        seen = find_free_space(offsets, heights, scene.voxel, max_height)
        is_near = np.hypot(*offsets.T) < _REACH - scene.voxel  # so that a point's disc lies in the window
        is_ground = seen.is_ground & is_near
        is_crossed = self._ranges < np.minimum(seen.free_ranges - scene.voxel / 2, _REACH)[self._sectors]
        evidence = np.zeros(is_crossed.shape, np.float32)
        middle = self.half * self.resolution
        evidence[_cells_under(offsets[is_ground] + middle, scene.voxel, self.resolution)] = _GROUND_SEEN
        evidence = np.minimum(evidence, _CROSSED) * is_crossed
        # Discs as wide as a voxel leave no gaps in a wall.
        evidence[_cells_under(offsets[seen.is_obstacle & is_near] + middle, scene.voxel, self.resolution)] = _HIT
        return evidence, is_ground


def _cells_under(centres: np.ndarray, diameter: float, resolution: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of a disc around each of N×2 centres, which are in metres from the first cell's centre."""
    radius = diameter / 2 / resolution
    steps = _square(math.ceil(radius)).reshape(-1, 2)
    disc = steps[np.hypot(*steps.T) <= radius + 0.25]
    columns, rows = (np.rint(centres / resolution).astype(np.int64)[:, None] + disc).reshape(-1, 2).T
    return rows, columns


def _route(places: Places, rows: list[int], feet: np.ndarray, resolution: float) -> np.ndarray:
    """The x and y of points along the way that was driven. It is free, though a door on it was seen shut."""
    positions, drives = places.positions[rows], places.table["drive"][rows]
    steps = np.diff(positions, axis=0)
    is_low = positions[:, 2] - feet[:, 2] < _MAX_MOUNT
    is_driven = (np.diff(rows) == 1) & (drives[1:] == drives[:-1]) & is_low[1:] & is_low[:-1]
    is_driven &= np.linalg.norm(steps, axis=1) <= _MAX_STEP
    is_driven &= ~places.is_rendered()[rows[1:]]  # Successive views of a cloud may have a wall between them.
    shares = np.linspace(0, 1, math.ceil(_MAX_STEP / max(resolution, _ROUTE_WIDTH / 4)) + 1)[:, None, None]
    return (positions[:-1][is_driven, :2] + shares * steps[is_driven, :2]).reshape(-1, 2)


def _square(half: int) -> np.ndarray:
    """The x and y of each cell of a square, counted from its middle."""
    steps = np.arange(-half, half + 1)
    return np.dstack(np.meshgrid(steps, steps))


def _require_z_up(places: Places) -> None:
    up = up_in_map(places)
    if up[2] < math.cos(math.radians(_MAX_TILT)):
        raise DataError(
            f"{places.origin}: gives no grid, because Nav2 needs z to point up, and up in this map is "
            f"({', '.join(f'{value:.2f}' for value in up.round(2) + 0)}). Turn the drive's poses so that z is up, and "
            "build the map again."
        )


def _default_rows(places: Places) -> list[int]:
    """A cloud has views on every floor, even on ceilings seen through windows, so one storey is chosen."""
    is_view = places.is_rendered()
    is_chosen, z = ~is_view, places.positions[:, 2]
    if is_view.any():
        is_chosen[is_view] = on_largest_storey(places.positions[is_view])
    if not is_chosen.all():
        kept, others = z[is_view & is_chosen], z[~is_chosen]
        log.warning(
            f"The grid shows the cloud's largest storey: {len(kept)} places with z from {kept.min():.1f} to "
            f"{kept.max():.1f}. It leaves out {len(others)} with z from {others.min():.1f} to {others.max():.1f}. "
            "Choose another storey with `z_range=LOW HIGH`."
        )
    return np.flatnonzero(is_chosen).tolist()


def _rows_within(places: Places, z_range: Sequence[float]) -> list[int]:
    z = places.positions[:, 2]
    chosen = np.flatnonzero((z >= z_range[0]) & (z <= z_range[1])).tolist()
    if not chosen:
        raise ConfigError(
            f"{places.origin}: has no place within `z_range={z_range[0]:g} {z_range[1]:g}`. "
            f"Their z runs from {z.min():.1f} to {z.max():.1f}."
        )
    return chosen


def _on_the_ground(places: Places, chosen: list[int]) -> tuple[list[int], np.ndarray]:
    """The chosen rows that see the ground, and the N×3 points on it under their sensors."""
    feet = {}
    for row in chosen:
        scene = places.scene(row)
        if scene.ground_height is not None:
            feet[row] = in_map(np.array([0, 0, scene.ground_height]), scene, places.pose(row))
    if not feet:
        raise DataError(f"{places.origin}: gives no grid, as none of its places sees the ground. Export its cloud.")
    if len(feet) < len(chosen):
        log.info(f"Left out {len(chosen) - len(feet)} of {len(chosen)} places, which see too little ground.")
    return list(feet), np.array(list(feet.values()))


def _two_storeys(places: Places, row: int, rise: float) -> DataError:
    x, y, z = places.positions[row]
    drift = " If there is only one, the poses drift in height: close their loops first."
    return DataError(
        f"{places.origin}: has two storeys, and a grid shows one. At x {x:.1f}, y {y:.1f} the sensor's z is {z:.1f} on "
        f"one, and would be {z + rise:.1f} on the other. Choose the places of one with `z_range=LOW HIGH`."
        + ("" if places.is_rendered().all() else drift)
    )


def _empty_grid(places: Places, size: np.ndarray, resolution: float) -> np.ndarray:
    width, height = size.tolist()
    if width * height > _MAX_CELLS:
        enough = math.ceil(105 * resolution * math.sqrt(width * height / _MAX_CELLS)) / 100
        raise ConfigError(
            f"{places.origin}: its grid would have {width:,} × {height:,} cells, which is too many. "
            f"Pass `resolution={enough:g}` or more."
        )
    return np.zeros((height, width), np.float32)
