"""What a scan saw in each direction, which tells free space from what was hidden."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numba import njit

from placerec.geometry.lanes import LANES, load, maximum, minimum, store
from placerec.geometry.scene import NEAR_VOXELS, Scene

_PIXELS = 150  # in 180°
_MAX_REACH = 0.2  # radians to each side, over which a point is drawn
_MARGIN = 32  # columns beyond ±180°, into which a point may be drawn without a check
_WIDTH = 2 * (_PIXELS + _MARGIN)
# From the right start, the lanes that a span covers are 0 and the others infinite.
_SPAN = np.repeat(np.array([0, np.inf], np.float32), _MARGIN)
_TANGENTS = np.sin(np.linspace(0.01, math.pi / 2, 64))
# atan(t) / t as a polynomial in t² from 0 to 1, good to a millionth of a radian. Unlike atan2, it vectorises.
_ARCTANGENT = tuple(np.polyfit(_TANGENTS**2, np.arctan(_TANGENTS) / _TANGENTS, 6).astype(np.float32))


@dataclass(frozen=True, eq=False)
class DepthImage:
    """All points are N×3 float32, in the scene's level frame."""

    scene: Scene
    depths: np.ndarray  # the nearest range in each direction, or inf

    @staticmethod
    @lru_cache(maxsize=4)  # A scan meets several others in a row, but an image is too large to keep for every place.
    def of(scene: Scene) -> "DepthImage":
        return DepthImage(scene, _draw(_pixels(np.ascontiguousarray(scene.points)), scene.voxel))

    def clearance(self, points: np.ndarray) -> np.ndarray:
        """How far each point lies in front of the image. Above 1 is free space, below -1 occluded, NaN unobserved."""
        return _clearance(self.depths, _pixels(np.ascontiguousarray(points)), self.scene.voxel)

    def is_between_beams(self, points: np.ndarray) -> np.ndarray:
        """Whether each point is in the field of view, judged by its elevation along each of the LiDAR's axes."""
        sines, (lowest, highest) = self._sines(points), self._field_of_view
        return np.logical_and.reduce((sines >= lowest) & (sines <= highest))

    @cached_property
    def _field_of_view(self) -> tuple[np.ndarray, np.ndarray]:
        sines = self._sines(self.scene.points)
        return sines.min(axis=1, keepdims=True), sines.max(axis=1, keepdims=True)

    def _sines(self, points: np.ndarray) -> np.ndarray:
        along = self.scene.T_level_lidar[:3, :3].T.astype(np.float32) @ points.T
        return along / np.sqrt((along * along).sum(axis=0))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _pixels(points: np.ndarray) -> np.ndarray:
    """3×N: each point's row, column and range."""
    values, pixels = points.ravel(), np.empty((3, len(points)), np.float32)
    per_radian = np.float32(_PIXELS / math.pi)
    for index in range(len(points)):
        first = np.uint64(3 * index)
        x, y, z = values[first], values[first + np.uint64(1)], values[first + np.uint64(2)]
        pixels[0, index] = _angle(np.sqrt(x * x + y * y), z) * per_radian
        pixels[1, index] = np.copysign(_angle(abs(y), x), y) * per_radian + np.float32(_MARGIN + _PIXELS)
        pixels[2, index] = np.sqrt(x * x + y * y + z * z)
    return pixels


@njit(inline="always")
def _angle(y: np.float32, x: np.float32) -> np.float32:
    """atan2 for a y that is not negative."""
    t = min(y, abs(x)) / max(y, abs(x), np.float32(1e-20))
    a, b, c, d, e, f, g = _ARCTANGENT
    s = t * t
    angle = t * (g + s * (f + s * (e + s * (d + s * (c + s * (b + s * a))))))
    angle = np.float32(math.pi / 2) - angle if y > abs(x) else angle
    return np.float32(math.pi) - angle if x < 0 else angle


@njit(cache=True, nogil=True, error_model="numpy")
def _draw(pixels: np.ndarray, voxel: float) -> np.ndarray:
    """Each point is drawn as large as the patch that it stands for."""
    depths = np.full((_PIXELS + 1, _WIDTH), np.inf, np.float32)
    for index in range(pixels.shape[1]):
        row, column, distance = pixels[0, index], pixels[1, index], pixels[2, index]
        reach = min(1.2 * voxel / (distance + voxel), _MAX_REACH) * (_PIXELS / math.pi)
        # The limits on the columns hold for any finite point, and keep a NaN from writing outside the image.
        start, stop = max(round(column - reach), 0), min(round(column + reach) + 1, _WIDTH - LANES)
        for first in range(start, min(stop, start + _MARGIN), LANES):
            drawn = maximum(load(_SPAN, _MARGIN - min(stop - first, LANES)), distance)
            for line in range(max(round(row - reach), 0), min(round(row + reach), _PIXELS) + 1):
                store(depths, line * _WIDTH + first, minimum(load(depths, line * _WIDTH + first), drawn))
    for line in range(_PIXELS + 1):  # The two margins overlap the image's other end.
        for first in range(line * _WIDTH, line * _WIDTH + 2 * _MARGIN, LANES):
            nearer = minimum(load(depths, first), load(depths, first + 2 * _PIXELS))
            store(depths, first, nearer)
            store(depths, first + 2 * _PIXELS, nearer)
    return depths


@njit(cache=True, nogil=True, error_model="numpy")
def _clearance(depths: np.ndarray, pixels: np.ndarray, voxel: float) -> np.ndarray:
    result = np.empty(pixels.shape[1], np.float32)
    for index in range(len(result)):
        row, column = np.uint32(pixels[0, index] + 0.5), np.uint32(pixels[1, index] + 0.5)
        result[index] = depths[min(row, np.uint32(_PIXELS)), min(column, np.uint32(_WIDTH - 1))]
    for index in range(len(result)):
        depth, distance = result[index], pixels[2, index]
        is_observed = (depth < np.inf) & (distance > (NEAR_VOXELS + 1) * voxel)
        result[index] = (depth - distance) / (2 * voxel + 0.08 * distance) if is_observed else np.nan
    return result
