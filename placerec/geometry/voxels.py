"""Voxel-grid downsampling."""

import math

import numpy as np
from numba import njit

_KEY_BITS = 20  # for each axis, so that a voxel's three indices fit in one int64


@njit
def hashed(key: int, bits: int) -> int:
    """A number of so many bits. The product is unsigned, since the compiler assumes that no signed one overflows."""
    return int(np.int64(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)))


@njit(cache=True, nogil=True)
def voxel_labels(points: np.ndarray, size: float) -> tuple[np.ndarray, int]:
    """Each of N finite points' voxel, numbered in order of first appearance, and how many voxels there are."""
    bits = max(4, math.ceil(math.log2(1.5 * len(points) + 1)))
    table = np.zeros(1 << bits, np.int32)  # A hash table with open addressing. A slot holds a label plus 1, or 0.
    keys = np.empty(len(points), np.int64)
    labels = np.empty(len(points), np.int32)
    count, last_key, label, per_metre = 0, -1, 0, 1 / size
    for index in range(len(points)):
        key = 0
        for axis in range(3):
            key = key << _KEY_BITS | math.floor(points[index, axis] * per_metre) & (1 << _KEY_BITS) - 1
        if key != last_key:  # a beam's successive points mostly share a voxel
            slot = hashed(key, bits)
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
        own = np.uint32(labels[index])  # An unsigned index needs no check for a negative value.
        sizes[own] += 1
        for axis in range(3):
            sums[own, axis] += points[index, axis]
    means = np.empty((count, 3), np.float32)
    for label in range(count):
        for axis in range(3):
            means[label, axis] = sums[label, axis] / sizes[label]
    return means, sizes


def voxel_downsample(points: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The M×3 float32 centroids of the occupied voxels, and how many points each holds."""
    points = np.ascontiguousarray(points, np.float32)
    return _means(points, *voxel_labels(points, size))


def downsample_to(points: np.ndarray, size: float, max_points: int) -> np.ndarray:
    """The points, downsampled with voxels that grow from `size` until at most `max_points` remain."""
    downsampled = points
    while len(downsampled) > max_points:
        size *= max(1.1, math.sqrt(len(downsampled) / max_points))
        downsampled = voxel_downsample(points, size)[0]
    return downsampled


def lengths(vectors: np.ndarray) -> np.ndarray:
    """The Euclidean norms of N×D vectors. This is several times faster than `np.linalg.norm` for a small D."""
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
