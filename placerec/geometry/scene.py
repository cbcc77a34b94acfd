"""Preparing a scan for localisation: downsample it, align it with gravity, and separate the upright points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from placerec.geometry.levelling import SAME_MOUNT, Patches, find_patches, guess_up, level_rotation, refine_up
from placerec.geometry.transforms import pose
from placerec.geometry.voxels import downsample_to, lengths, voxel_downsample
from placerec.geometry.weather_filter import is_weather_noise

OUTDOOR_VOXEL = 0.4  # metres. Every other length in registration is a number of voxels.
NEAR_VOXELS, FAR_VOXELS = 6, 190  # The range that is kept. Nearer points are mostly the sensor's carrier.
MAX_UPRIGHT, MAX_FLAT = 4500, 1200  # points of a scene, which keep a place in a map under 50 kB
_VOXEL_FROM_REACH = ((16.0, OUTDOOR_VOXEL), (8.0, 0.2), (0.0, 0.1))  # metres: the least reach of scans, and their voxel
_REACH_POINTS = 20_000  # more would not change a scan's reach
_LAYERS = 62  # voxels of height, so that a column's occupancy fits in the bits of one int64


@dataclass(frozen=True, eq=False)
class Scene:
    """A gravity-aligned scan. Its points are in the level frame, which has the LiDAR's origin and z up."""

    upright: np.ndarray  # N×3 float32: walls, trunks, poles, foliage
    flat: np.ndarray  # M×3 float32: ground, ceilings and lone points
    up: np.ndarray  # a unit vector in the LiDAR's frame
    voxel: float

    @cached_property
    def points(self) -> np.ndarray:
        return np.concatenate([self.upright, self.flat])

    @cached_property
    def T_level_lidar(self) -> np.ndarray:
        return pose(level_rotation(self.up), np.zeros(3))

    @cached_property
    def view(self) -> tuple[np.ndarray, float] | None:
        """The axis of the cone that holds all points and the cosine of its half angle, if the scan looks one way."""
        per_metre = 1 / lengths(self.points)
        axis = per_metre @ self.points
        axis /= np.linalg.norm(axis) + 1e-9
        cosine = float((self.points @ axis * per_metre).min(initial=1))
        return (axis, cosine) if cosine > 0 else None

    @cached_property
    def ground_height(self) -> float | None:
        """The ground's z around the sensor, if the scan shows it."""
        heights = self.flat[(self.flat[:, 2] < 0) & (lengths(self.flat) < 50 * self.voxel), 2]
        return float(np.median(heights)) if len(heights) >= 30 else None


@dataclass(frozen=True, eq=False)
class ThinnedScan:
    """A downsampled scan without weather noise, not yet aligned with gravity. `levelled` makes a `Scene` of it."""

    points: np.ndarray  # N×3 float32, in the LiDAR's frame
    patches: Patches
    voxel: float

    @classmethod
    def of(cls, points: np.ndarray, voxel: float) -> "ThinnedScan":
        centroids = thinned_points(points, voxel)
        return cls(centroids, find_patches(centroids, voxel), voxel)

    @cached_property
    def guessed_up(self) -> np.ndarray:
        return guess_up(self.points, self.patches, self.voxel)

    def rough_ups(self, mounts: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Up vectors to try: the scan's own guess, which may have taken a wall for the ground, then other `mounts`."""
        ups = [self.guessed_up]
        for mount in mounts:
            if all(mount @ up < SAME_MOUNT for up in ups):
                ups.append(mount)
        return ups

    def levelled(self, rough_up: np.ndarray | None = None) -> Scene:
        """Align the scan with gravity, starting from `rough_up` or, without it, from the scan's own guess."""
        up = refine_up(self.patches, self.guessed_up if rough_up is None else rough_up)
        points = self.points @ np.ascontiguousarray(level_rotation(up).T, np.float32)
        is_upright = _has_point_below(points, self.voxel) & ~_on_ceiling(points[:, 2], self.voxel)
        upright = downsample_to(points.compress(is_upright, axis=0), self.voxel, MAX_UPRIGHT)
        flat = downsample_to(points.compress(~is_upright, axis=0), self.voxel, MAX_FLAT)
        return Scene(upright, flat, up, self.voxel)


def thinned_points(points: np.ndarray, voxel: float) -> np.ndarray:
    """The M×3 centroids of a scan's voxels that are in range, and are no weather noise."""
    centroids, counts = voxel_downsample(points, voxel)
    ranges = lengths(centroids)
    in_range = (ranges > NEAR_VOXELS * voxel) & (ranges < FAR_VOXELS * voxel)
    centroids = centroids.compress(in_range, axis=0)
    return centroids.compress(~is_weather_noise(centroids, counts[in_range], voxel), axis=0)


def choose_voxel(scans: Sequence[np.ndarray]) -> float:
    """The voxel size in metres for a few scans, from how far they see. Rooms need a finer one than streets."""
    reaches = [reach_of(scan) for scan in scans if len(scan)]
    return voxel_for_reach(np.percentile(reaches, 75) if reaches else math.inf)


def reach_of(points: np.ndarray) -> float:
    """The metres within which nine tenths of a scan's occupied space lie."""
    some = points[:: len(points) // _REACH_POINTS + 1]
    return float(np.percentile(lengths(voxel_downsample(some, OUTDOOR_VOXEL)[0]), 90)) if len(some) else math.inf


def voxel_for_reach(reach: float) -> float:
    return next(voxel for min_reach, voxel in _VOXEL_FROM_REACH if reach >= min_reach)


def _on_ceiling(heights: np.ndarray, voxel: float) -> np.ndarray:
    """Which points lie on a ceiling: a layer far fuller than those below. Above dust or cars it would seem upright."""
    layers = np.rint(heights / voxel).astype(np.intp)
    filling = np.bincount(layers[layers >= 0], minlength=4)
    fullest = filling[2:].argmax() + 2
    return (np.abs(layers - fullest) <= 1) & (filling[fullest] > 2.5 * filling[fullest - 2])


@njit(cache=True, nogil=True)
def _has_point_below(points: np.ndarray, voxel: float) -> np.ndarray:
    """Whether each point has another a little way below it. Ground and ceilings do not, even on a slope."""
    middle = FAR_VOXELS // 2 + 2
    columns = np.zeros((2 * middle + 1, 2 * middle + 1), np.int64)  # a bit for each layer that holds a point
    cells = np.empty((len(points), 3), np.int64)
    for index in range(len(points)):
        x, y = middle + round(points[index, 0] / (2 * voxel)), middle + round(points[index, 1] / (2 * voxel))
        layer = min(max(round(points[index, 2] / voxel) + _LAYERS // 3, 0), _LAYERS - 1)
        cells[index, 0], cells[index, 1], cells[index, 2] = x, y, layer
        columns[x, y] |= 1 << layer
    result = np.empty(len(points), np.bool_)
    for index in range(len(points)):
        x, y, layer = cells[index, 0], cells[index, 1], cells[index, 2]
        around = 0
        for row in range(x - 1, x + 2):
            around |= columns[row, y - 1] | columns[row, y] | columns[row, y + 1]
        deepest = 4 + int(0.08 * math.hypot(x - middle, y - middle))  # beams spread with range
        below = (1 << max(layer - 1, 0)) - (1 << max(layer - deepest, 0))
        result[index] = around & below != 0
    return result
