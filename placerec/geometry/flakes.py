"""Telling snow, rain and dust from surfaces, with no knowledge of the sensor and without intensity."""

import math

import numpy as np

from placerec.geometry.voxels import lengths

_BAND_VOXELS = 4
_MIN_FILL = 0.12
_THINNED_COUNT = 3  # points a voxel that say nothing of the sensor, since the scan may have been thinned
_REACH = 18.0  # metres; farther flakes seldom return enough light
_PIXELS, _SHELLS, _SHELL_RATIO = 60, 12, 1.25  # pixels in half a circle; shells of range, each so much wider
_PASSING = 4


def are_flakes(centroids: np.ndarray, counts: np.ndarray, voxel: float) -> np.ndarray:
    """A mask of M voxels, given their M×3 centroids and how many points each holds.

    A surface stops every beam that meets it, and a flake only one. So a flake's voxel holds far fewer points than
    is usual at its range, or than pass beside it.
    """
    ranges = lengths(centroids)
    bands = (ranges / (_BAND_VOXELS * voxel)).astype(np.intp)
    spare = np.bincount(bands, counts**2, 1) / np.maximum(np.bincount(bands, counts, 1), 1) - _THINNED_COUNT
    # The nearest bands may hold nothing but flakes. A surface there would be denser than any farther off.
    distances = np.arange(len(spare)) + 1
    usual = (np.maximum.accumulate((spare * distances)[::-1])[::-1] / distances)[bands]
    is_faint = (counts < 0.5 * usual) | (_points_behind(centroids, ranges, counts) >= _PASSING * counts)
    return (counts < _MIN_FILL * usual) | (is_faint & (counts <= 2) & (ranges < _REACH))


def _points_behind(centroids: np.ndarray, ranges: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each voxel, how many points lie well beyond it in about the same direction."""
    x, y, z = centroids.T
    rows = (np.arctan2(np.hypot(x, y), z) * (_PIXELS / math.pi)).astype(np.intp)
    columns = ((np.arctan2(y, x) + math.pi) * (_PIXELS / math.pi)).astype(np.intp) % (2 * _PIXELS)
    pixels, size = rows * 2 * _PIXELS + columns, (_PIXELS + 1) * 2 * _PIXELS
    # Shell 0 is the outermost.
    shells = (np.log(_REACH / ranges) / math.log(_SHELL_RATIO) + 3).clip(0, _SHELLS - 1).astype(np.intp)
    beyond = np.bincount(shells * size + pixels, counts, _SHELLS * size).reshape(_SHELLS, size)
    for shell in range(1, _SHELLS):
        beyond[shell] += beyond[shell - 1]
    return beyond[np.maximum(shells - 2, 0), pixels]
