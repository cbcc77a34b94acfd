"""Thinning a scan on a grid."""

import math

import numpy as np
from numba import njit

_KEY_BITS = 20  # for each axis
_BAND_VOXELS = 4
_MIN_FILL, _THINNED_COUNT = 0.12, 3
_FLAKE_REACH = 15.0  # metres; farther flakes seldom return enough light


@njit(cache=True, nogil=True)
def voxel_labels(points: np.ndarray, size: float) -> tuple[np.ndarray, int]:
    """Each of N finite points' voxel, numbered in order of first appearance, and how many voxels there are."""
    bits = max(4, math.ceil(math.log2(1.5 * len(points) + 1)))
    table = np.zeros(1 << bits, np.int32)  # a label plus 1; open addressing
    keys = np.empty(len(points), np.int64)
    labels = np.empty(len(points), np.int32)
    count, last_key, label, per_metre = 0, -1, 0, 1 / size
    for index in range(len(points)):
        key = 0
        for axis in range(3):
            key = key << _KEY_BITS | math.floor(points[index, axis] * per_metre) & (1 << _KEY_BITS) - 1
        if key != last_key:  # a beam's successive points mostly share a voxel
            slot = (key * 0x2545F4914F6CDD1D >> 63 - bits) & len(table) - 1
            while table[slot] and keys[table[slot] - 1] != key:
                slot = (slot + 1) & len(table) - 1
            if not table[slot]:
                keys[count] = key
                count += 1
                table[slot] = count
            last_key, label = key, table[slot] - 1
        labels[index] = label
    return labels, count


@njit(cache=True, nogil=True)
def _means(points: np.ndarray, labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    sums, sizes = np.zeros((count, 3)), np.zeros(count)
    for index in range(len(points)):
        sizes[labels[index]] += 1
        for axis in range(3):
            sums[labels[index], axis] += points[index, axis]
    means = np.empty((count, 3), np.float32)
    for label in range(count):
        for axis in range(3):
            means[label, axis] = sums[label, axis] / sizes[label]
    return means, sizes


def voxel_means(points: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The M×3 float32 centroids of the occupied voxels, and how many points each holds."""
    points = np.ascontiguousarray(points, np.float32)
    return _means(points, *voxel_labels(points, size))


def thinned_to(points: np.ndarray, size: float, most: int) -> np.ndarray:
    """At most `most` centroids, from a grid that grows from `size` until they fit."""
    thinned = points
    while len(thinned) > most:
        size *= max(1.1, math.sqrt(len(thinned) / most))
        thinned = voxel_means(points, size)[0]
    return thinned


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Of N×D vectors. Several times faster than `np.linalg.norm` for a small D."""
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def solid_voxels(points: np.ndarray, size: float, near: float, far: float) -> np.ndarray:
    """The M×3 centroids between two ranges, less those of snow, rain and dust.

    A surface stops every beam that meets it, and a flake only one, so a flake's voxel holds far fewer points than
    is usual at its range. In a sparse or thinned scan every voxel holds few, and all are kept.
    """
    centroids, counts = voxel_means(points, size)
    ranges = lengths(centroids)
    bands = (np.minimum(ranges, far) / (_BAND_VOXELS * size)).astype(np.intp)
    spare = np.bincount(bands, counts**2) / np.maximum(np.bincount(bands, counts), 1) - _THINNED_COUNT
    # The nearest bands may hold nothing but flakes. A surface there would be denser than any farther off.
    distances = np.arange(len(spare)) + 1
    usual = (np.maximum.accumulate((spare * distances)[::-1])[::-1] / distances)[bands]
    is_flake = (counts < _MIN_FILL * usual) | ((counts <= 2) & (counts < 0.5 * usual) & (ranges < _FLAKE_REACH))
    return centroids.compress((ranges > near) & (ranges < far) & ~is_flake, axis=0)
