"""Outlier removal for snow, rain and dust (de-snowing). It needs neither intensity nor a model of the sensor."""

import math

import numpy as np
from numba import njit

from placerec.geometry.voxels import lengths

_BAND_VOXELS = 4  # the width of the bands of range in which the expected density is estimated
_MIN_DENSITY = 0.12  # A voxel with less than this share of the expected points is noise.
DOWNSAMPLED_COUNT = 3  # A scan that was already downsampled may have this many points a voxel at any range.
_MAX_RANGE = 18.0  # metres; farther particles seldom return enough light
_PIXELS = 60  # in 180°, of the grid of directions
_SHELLS, _SHELL_RATIO = 12, 1.25  # Range is split into this many shells, whose radii grow by this factor.
_MIN_PASSING = 4  # A voxel is see-through if this many times its own points lie behind it.


def is_weather_noise(centroids: np.ndarray, counts: np.ndarray, voxel: float) -> np.ndarray:
    """Which of M voxels hold only airborne particles, given their M×3 centroids and how many points each holds.

    A surface stops every beam that meets it, but a particle stops only one. So a particle's voxel holds far fewer
    points than is expected at its range, or far fewer than lie behind it.
    """
    ranges = lengths(centroids)
    bands = (ranges / (_BAND_VOXELS * voxel)).astype(np.intp)
    density = np.bincount(bands, counts**2, 1) / np.maximum(np.bincount(bands, counts, 1), 1) - DOWNSAMPLED_COUNT
    # The nearest bands may hold only particles, so their expected density is extrapolated from farther bands.
    distances = np.arange(len(density)) + 1
    expected = (np.maximum.accumulate((density * distances)[::-1])[::-1] / distances)[bands]
    is_sparse = (counts < 0.5 * expected) | (_points_behind(centroids, ranges, counts) >= _MIN_PASSING * counts)
    return (counts < _MIN_DENSITY * expected) | (is_sparse & (counts < DOWNSAMPLED_COUNT) & (ranges < _MAX_RANGE))


def _points_behind(centroids: np.ndarray, ranges: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each voxel, how many points lie well beyond it in about the same direction."""
    x, y, z = centroids.T
    rows = (np.arctan2(np.hypot(x, y), z) * (_PIXELS / math.pi)).astype(np.intp)
    columns = ((np.arctan2(y, x) + math.pi) * (_PIXELS / math.pi)).astype(np.intp) % (2 * _PIXELS)
    # Shell 0 is the outermost.
    shells = (np.log(_MAX_RANGE / ranges) / math.log(_SHELL_RATIO) + 3).clip(0, _SHELLS - 1).astype(np.intp)
    return _count_beyond(rows * 2 * _PIXELS + columns, shells, counts)


@njit(cache=True, nogil=True)
def _count_beyond(pixels: np.ndarray, shells: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each voxel, the points of its pixel that lie two or more shells farther out, or in the outermost."""
    by_shell = np.zeros(((_PIXELS + 1) * 2 * _PIXELS, _SHELLS), np.int32)
    for index in range(len(pixels)):
        by_shell[pixels[index], shells[index]] += counts[index]
    beyond = np.zeros(len(pixels))
    for index in range(len(pixels)):
        for shell in range(max(shells[index] - 1, 1)):
            beyond[index] += by_shell[pixels[index], shell]
    return beyond
