"""Gravity alignment: the up direction of a scan, from its floors and walls, however its sensor is mounted."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from placerec.geometry.voxels import voxel_labels

Z = np.array([0.0, 0.0, 1.0])
SAME_MOUNT = np.cos(np.radians(20))  # Up vectors this close belong to one mounting, since `refine_up` corrects 20°.
_PATCH_VOXELS = 5, 12  # The sides of patches. The larger ones span the gaps between a sparse sensor's rings.
_MIN_POINTS = 7  # to fit a patch's plane to
# These bound the time: patches of each size, planes that are tried as the ground, and points that score them.
_MAX_PATCHES, _MAX_SEEDS, _MAX_POINTS = 200, 64, 600


@dataclass(frozen=True, eq=False)
class Patches:
    """The planar patches of a scan."""

    centres: np.ndarray  # N×3
    normals: np.ndarray  # N×3, facing the sensor


def find_patches(points: np.ndarray, voxel: float) -> Patches:
    """Fit planes to coarse cells of a downsampled N×3 float32 scan, and keep those that are flat."""
    moments = [_moments(points, *voxel_labels(points, voxel * size)) for size in _PATCH_VOXELS]
    sums = np.concatenate([_subsample(each[each[:, 3, 3] >= _MIN_POINTS], _MAX_PATCHES) for each in moments])
    means = sums / sums[:, 3:, 3:]
    centres = means[:, 3, :3]
    variances, axes = np.linalg.eigh(means[:, :3, :3] - centres[:, :, None] * centres[:, None])
    is_flat = (variances[:, 0] < 0.03 * variances[:, 1]) & (variances[:, 1] > 0.25 * voxel**2)
    centres, normals = centres[is_flat], axes[is_flat, :, 0]
    return Patches(centres, np.where((normals * centres).sum(axis=1, keepdims=True) > 0, -normals, normals))


def guess_up(points: np.ndarray, patches: Patches, voxel: float) -> np.ndarray:
    """The ground's normal. The ground has many inliers and no points below it, and the scan spreads little above it.

    A wall or a ceiling can pass for the ground, so planes whose normal is near the sensor's z are preferred.
    """
    if not len(patches.centres):
        return Z
    points = _subsample(points, _MAX_POINTS)
    normals, centres = _subsample(patches.normals, _MAX_SEEDS), _subsample(patches.centres, _MAX_SEEDS)
    offsets = (normals * centres).sum(axis=1)

    def height_in_tolerances(positions: np.ndarray) -> np.ndarray:
        return (positions @ normals.T - offsets) / (voxel + 0.05 * np.linalg.norm(positions, axis=1, keepdims=True))

    heights = height_in_tolerances(points)
    is_parallel = patches.normals @ normals.T > np.cos(np.radians(10))
    support = (np.abs(heights) < 0.5).mean(axis=0) * (is_parallel.sum(axis=0) >= 3)
    clear = np.exp(-10 * (heights < -1.5).mean(axis=0))
    prior = np.select([normals[:, 2] > 0.6, normals[:, 2] < -0.6], [1.0, 0.5], 0.3)
    scores = support * clear * prior / ((points @ normals.T).std(axis=0) + voxel)
    return normals[scores.argmax()] if scores.max() > 0.08 / (points[:, 2].std() + voxel) else Z


def refine_up(patches: Patches, rough: np.ndarray) -> np.ndarray:
    """The direction near `rough` that is perpendicular to the floors and parallel to the walls."""
    up, normals = rough, patches.normals
    for tolerance in np.sin(np.radians([20, 12, 7, 4, 4])):
        squared_cosines = (normals @ up) ** 2
        floor, wall = (np.exp(-miss / (2 * tolerance**2)) for miss in (1 - squared_cosines, squared_cosines))
        # `rough` is a prior with the weight of one patch. It settles any direction that the patches do not constrain.
        up = np.linalg.eigh((normals.T * (floor - wall)) @ normals + np.outer(rough, rough))[1][:, 2]
    return up if up @ rough > 0 else -up


def usual_direction(directions: np.ndarray) -> np.ndarray:
    """The mean of the largest cluster of N×3 unit vectors."""
    agree = directions @ directions.T > SAME_MOUNT
    total = directions[agree[agree.sum(axis=1).argmax()]].sum(axis=0)
    return total / np.linalg.norm(total)


def level_rotation(up: np.ndarray) -> np.ndarray:
    """`R_level_lidar`, the rotation that maps `up` to the z axis."""
    x = np.eye(3)[0 if abs(up[0]) < 0.9 else 1]
    x = x - (x @ up) * up
    x /= np.linalg.norm(x)
    y = [up[i] * x[j] - up[j] * x[i] for i, j in ((1, 2), (2, 0), (0, 1))]  # `np.cross` takes ten times as long.
    return np.array([x, y, up])


def _subsample(rows: np.ndarray, max_rows: int) -> np.ndarray:
    return rows[:: len(rows) // max_rows + 1]


@njit(cache=True, nogil=True)
def _moments(points: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """For each label, the 4×4 sum of its homogeneous points' outer products."""
    sums = np.zeros((count, 4, 4))
    for index in range(len(points)):
        point = points[index, 0], points[index, 1], points[index, 2], np.float32(1)
        for row in range(4):
            for column in range(4):
                sums[labels[index], row, column] += np.float64(point[row]) * point[column]
    return sums
