"""What a LiDAR would see of a cloud: the nearest surfel along each of its rays."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from placerec.geometry.scene import NEAR_VOXELS
from placerec.geometry.voxels import lengths
from placerec.localization.cloud.blocks import SIDE, Blocks, Key
from placerec.localization.cloud.surfels import Surfels
from placerec.lru import LruCache

REACH_VOXELS = 150
_COLUMNS, _ROWS = 480, 80
_LOWEST, _HIGHEST = math.sin(math.radians(-35)), math.sin(math.radians(25))  # Rows are even in the elevation's sine.
_ROW_STEP, _COLUMN_STEP = (_HIGHEST - _LOWEST) / (_ROWS - 1), math.tau / _COLUMNS
_PLANE_RADIUS, _MAX_RADIUS = 0.85, 1.2  # of a disc on a plane: in spacings, so that it leaves no gaps, and in metres
_CLUTTER_RADIUS = 0.4  # in voxels. Foliage and ghosts of moving things let some rays through.
_STRAY_SPACING = 6  # A point whose neighbours are this many times farther than usual is an outlier.
_CACHED_BLOCKS = {0.4: 400, 0.2: 64, 0.1: 16}  # by voxel; several times those that one view needs


@dataclass(frozen=True, eq=False)
class View:
    points: np.ndarray  # N×3 float32 points of the cloud, in the level frame at the sensor
    depths: np.ndarray  # rows × columns: metres along each ray, or inf
    voxel: float

    def sees(self, offsets: np.ndarray) -> np.ndarray:
        """Whether nothing lies between the sensor and each of N×3 positions in its frame."""
        ranges = lengths(offsets).clip(1e-6)
        rows = np.rint((offsets[:, 2] / ranges - _LOWEST) / _ROW_STEP).astype(int).clip(0, _ROWS - 1)
        columns = np.rint(np.arctan2(offsets[:, 1], offsets[:, 0]) / _COLUMN_STEP).astype(int) % _COLUMNS
        return self.depths[rows, columns] > ranges


class Renderer:
    def __init__(self, blocks: Blocks, R_level_map: np.ndarray, spacing: float) -> None:
        self._blocks, self._R_level_map, self._spacing = blocks, R_level_map.astype(np.float32), spacing
        self._discs: dict[float, LruCache[np.ndarray]] = {
            voxel: LruCache(size) for voxel, size in _CACHED_BLOCKS.items()
        }
        sines, azimuths = np.linspace(_LOWEST, _HIGHEST, _ROWS)[:, None], np.arange(_COLUMNS) * _COLUMN_STEP
        level = np.sqrt(1 - sines**2)
        rays = np.broadcast_arrays(level * np.cos(azimuths), level * np.sin(azimuths), sines)
        self._rays = np.stack(rays, axis=2, dtype=np.float32)

    def view(self, position: np.ndarray, voxel: float) -> View:
        """From a position in the map, of the cloud downsampled to `voxel`."""
        reach = REACH_VOXELS * voxel
        depths, hits = np.full((_ROWS, _COLUMNS), np.inf, np.float32), np.full((_ROWS, _COLUMNS), -1)
        blocks = [each for each in self._blocks.near(position, reach) if _gap(each[1]) < reach]
        parts = [(self._discs_of(key, voxel), self._R_level_map @ centre) for key, centre in blocks]
        starts = np.cumsum([0, *(len(discs) for discs, _ in parts)])
        for (discs, centre), start in zip(parts, starts, strict=False):
            _draw(discs, centre, reach, self._rays, depths, hits, start)
        seen = np.sort(hits[hits >= 0])
        seen = seen[np.diff(seen, prepend=-1) > 0]  # `np.unique` hashes, which takes ten times as long.
        rows = np.split(seen, np.searchsorted(seen, starts[1:-1]))
        points = [discs[some - at, :3] + centre for (discs, centre), some, at in zip(parts, rows, starts, strict=False)]
        return View(np.concatenate(points), depths, voxel)

    def _discs_of(self, key: Key, voxel: float) -> np.ndarray:
        """N×7 in the level frame at the block's centre: a point, its normal or zeros, and a radius."""

        def make() -> np.ndarray:
            surfels = Surfels.of(self._blocks.points(key, voxel) @ self._R_level_map.T)
            is_planar, usual = surfels.is_planar, max(voxel, self._spacing)
            radii = np.minimum(_PLANE_RADIUS * surfels.spacings, min(2 * usual, _MAX_RADIUS))
            radii = np.where(is_planar, radii, _CLUTTER_RADIUS * voxel)
            discs = np.column_stack([surfels.points, surfels.normals * is_planar[:, None], radii])
            return discs[surfels.spacings < _STRAY_SPACING * usual].astype(np.float32)

        return self._discs[voxel].get(key, make)


def _gap(centre: np.ndarray) -> float:
    """The metres to a block whose centre lies at this offset."""
    return math.hypot(*(max(abs(each) - SIDE / 2, 0) for each in centre.tolist()))


@njit(cache=True, nogil=True, fastmath={"contract", "reassoc", "arcp", "afn"})
def _draw(
    discs: np.ndarray,
    centre: np.ndarray,
    reach: float,
    rays: np.ndarray,
    depths: np.ndarray,
    hits: np.ndarray,
    first: int,
) -> None:
    """A z-buffer. Where a disc is the nearest so far, `hits` gets its row, counted from `first`."""
    for index in range(len(discs)):
        x, y, z = discs[index, 0] + centre[0], discs[index, 1] + centre[1], discs[index, 2] + centre[2]
        squared, radius = x * x + y * y + z * z, discs[index, 6]
        if squared > reach * reach or squared < 1e-4:
            continue
        distance = math.sqrt(squared)
        nx, ny, nz = discs[index, 3], discs[index, 4], discs[index, 5]
        if nx == 0 and ny == 0 and nz == 0:  # A point on no plane faces the sensor.
            if distance < reach * NEAR_VOXELS / REACH_VOXELS:  # No real sensor stands inside a bush or a ghost.
                continue
            nx, ny, nz = x / distance, y / distance, z / distance
        angle = radius / max(distance - radius, 0.1 * radius)  # at least the angle that the disc's radius takes up
        top = min(math.floor((z / distance + angle - _LOWEST) / _ROW_STEP), _ROWS - 1)
        bottom = max(math.ceil((z / distance - angle - _LOWEST) / _ROW_STEP), 0)
        if top < bottom:
            continue
        azimuth, offset = math.atan2(y, x), x * nx + y * ny + z * nz
        width = min(angle * distance / (math.sqrt(x * x + y * y) + 1e-6), math.pi)
        for step in range(
            math.ceil((azimuth - width) / _COLUMN_STEP), math.floor((azimuth + width) / _COLUMN_STEP) + 1
        ):
            column = step % _COLUMNS
            for row in range(bottom, top + 1):
                if depths[row, column] < distance - radius:
                    continue
                dx, dy, dz = rays[row, column, 0], rays[row, column, 1], rays[row, column, 2]
                facing = dx * nx + dy * ny + dz * nz
                if facing * offset <= 0:
                    continue
                depth = offset / facing
                aside = (depth * dx - x) ** 2 + (depth * dy - y) ** 2 + (depth * dz - z) ** 2
                # Of the overlapping discs of one surface, that which is hit nearest to its centre wins.
                if aside < radius * radius and (depth := depth + 2 * math.sqrt(aside)) < depths[row, column]:
                    depths[row, column], hits[row, column] = depth, first + index
