"""Geometric verification: whether two registered scenes show the same place.

An inlier ratio alone proves little, since the ground overlaps anywhere, and walls and foliage all along a street.
So the score counts how many more inliers this pose has than the best wrong pose nearby. Free-space violations
and degenerate geometry lower it.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from placerec.geometry.scene import OUTDOOR_VOXEL, Scene
from placerec.geometry.transforms import transform_points
from placerec.geometry.voxels import lengths, voxel_labels
from placerec.localization.depth_image import DepthImage

_GRID, _CELL_VOXELS, _LAYER_VOXELS = 512, 0.6, 1.5  # the grid for correspondences: cells a side, and a cell's size
_HEADINGS = np.arange(24) * math.pi / 12  # The pose is perturbed in a direction every 15°.
_DIRECTIONS = np.column_stack([np.cos(_HEADINGS), np.sin(_HEADINGS), 0 * _HEADINGS]).astype(np.float32)
_STEP_VOXELS, _STEP_YAW = 5, math.radians(12)  # how far the wrong poses lie from the one that is judged
# How much an outlier counts against the pose, by what the other scan saw in its direction.
_FREE_SPACE_COST, _NEAR_MISS_COST, _UNOBSERVED_COST, _OCCLUDED_COST = 1.5, 0.3, 0.1, 0.05
_PRIOR_OUTLIERS = 100.0  # These are added to each scan's outliers, since a perfect fit of a few columns may be luck.
_ROOM_CHANGE = 0.3  # free-space violations for each inlier at which a room's agreement halves
_CONSTRAINED_SHARE = 0.2  # A direction is degenerate if a smaller share of the inliers constrains it.
_MIN_VISIBLE = 100  # points, below which two scenes say nothing about each other
_SLIDE_SAMPLES = 250  # inliers that the test for degeneracy uses, to bound its time


@dataclass(frozen=True)
class _Evidence:
    """Counts of vertical columns, not of points, so that a pole weighs as much as a strip of a tall wall."""

    inliers: float  # columns with a correspondence, less the number at the best wrong pose
    outliers: float  # columns without one, weighted by what the other scan saw there
    violations: float  # outliers that lie in the other scan's free space
    constraints: np.ndarray  # for each horizontal axis, the inliers that a slide along it would put in free space
    sectors: int  # how many of the twelve sectors around the sensor hold inliers


def agreement(target: Scene, source: Scene, T_target_source: np.ndarray) -> float:
    """How well the scenes agree, from 0 to 1, at a pose between their level frames."""
    if not len(target.upright) or not len(source.upright):
        return 0.0
    forth, back = _evidence(target, source, T_target_source), _evidence(source, target, np.linalg.inv(T_target_source))
    inliers = forth.inliers + back.inliers
    # Degeneracy: in a bare corridor the beams' pattern on the walls fits at one pose, but nothing fixes the position.
    constrained = min(1.0, (forth.constraints + back.constraints).min() / (_CONSTRAINED_SHARE * (inliers + 1)))
    # One building's corner is much like another, so agreement in a single direction counts for less.
    surrounded = min(1.0, 0.6 + 0.06 * min(forth.sectors, back.sectors))
    share = inliers / (inliers + forth.outliers + back.outliers + 2 * _PRIOR_OUTLIERS)
    if target.voxel < OUTDOOR_VOXEL:
        # Rooms alias: they have the same walls and differ only in their contents. So violations count more indoors.
        share /= 1 + ((forth.violations + back.violations) / (_ROOM_CHANGE * (inliers + 1))) ** 4
    return float(constrained * surrounded * share)


def free_space_share(target: Scene, source: Scene, T_target_source: np.ndarray) -> float:
    """Of the points that each scene could see of the other, the share that lie where it saw free space. NaN if few."""
    clearances = np.concatenate(
        [
            DepthImage.of(seer).clearance(transform_points(T, seen.points))
            for seer, seen, T in [(target, source, T_target_source), (source, target, np.linalg.inv(T_target_source))]
        ]
    )
    visible = clearances[clearances >= -1]
    return float(np.mean(visible > 1)) if len(visible) >= _MIN_VISIBLE else math.nan


def in_view(scene: Scene, points: np.ndarray) -> np.ndarray:
    """Which of N×3 level points lie in a direction where the scene has a return."""
    return ~np.isnan(DepthImage.of(scene).clearance(points))


def _evidence(target: Scene, source: Scene, T_target_source: np.ndarray) -> _Evidence:
    voxel, points, image = target.voxel, transform_points(T_target_source, source.upright), DepthImage.of(target)
    from_above = points.copy()
    from_above[:, 2] = 0
    columns, _ = voxel_labels(from_above, 2 * voxel)
    weights = (1 / np.bincount(columns)).astype(np.float32).take(columns)
    across = np.ascontiguousarray(points.T)
    hits, overlaps = _overlaps(target.upright, across, weights, _perturbations(across, voxel), voxel)

    clearance = image.clearance(points)
    penalty = _penalties(clearance)
    if target.view:  # What lies behind a narrow sensor says nothing, though a submap may hold much there.
        axis, cosine = target.view
        penalty[points @ axis < cosine * lengths(points)] = 0

    is_free = clearance > 1
    matched, missed = np.flatnonzero(hits & ~is_free), weights * ~hits
    stride = len(matched) // _SLIDE_SAMPLES + 1
    sample = matched[::stride]
    sectors = np.floor(np.arctan2(across[1, matched], across[0, matched]) * 6 / math.pi).astype(np.intp) % 12
    return _Evidence(
        inliers=max(0.0, overlaps[0] - overlaps[1:].max()),
        outliers=penalty @ missed,
        violations=is_free @ missed,
        constraints=stride * _slide_into_free_space(image, points.take(sample, axis=0)) @ weights[sample],
        sectors=int(np.count_nonzero(np.bincount(sectors, weights[matched]) >= 3)),
    )


def _slide_into_free_space(image: DepthImage, points: np.ndarray) -> np.ndarray:
    """For each horizontal axis and each of N×3 points, whether a slide either way along it ends in free space."""
    slides = np.float32(2 * _STEP_VOXELS * image.scene.voxel) * _DIRECTIONS
    slid = (points.ravel() + np.tile(slides, len(points))).reshape(-1, 3)
    is_free = image.clearance(slid) > 1
    # The depth image spills past the outermost beam, where a ring on a tunnel's ceiling would seem to be a constraint.
    is_free[is_free] = image.is_between_beams(slid.compress(is_free, axis=0))
    return np.logical_or(*is_free.reshape(2, len(_DIRECTIONS) // 2, len(points)))


def _perturbations(points: np.ndarray, voxel: float) -> np.ndarray:
    """Rows of x, y and yaw: the identity, translations in every direction, and rotations about 3×N points' mean."""
    middle = complex(*points[:2].mean(axis=1))
    turns = [((shift := middle * (1 - np.exp(1j * yaw))).real, shift.imag, yaw) for yaw in (-_STEP_YAW, _STEP_YAW)]
    return np.vstack([np.zeros(3), _STEP_VOXELS * voxel * _DIRECTIONS, turns])


@njit(cache=True, nogil=True)
def _penalties(clearances: np.ndarray) -> np.ndarray:
    penalties = np.empty_like(clearances)
    for index, clearance in enumerate(clearances):
        seen = _FREE_SPACE_COST if clearance > 1 else _OCCLUDED_COST if clearance < -1 else _NEAR_MISS_COST
        penalties[index] = _UNOBSERVED_COST if np.isnan(clearance) else seen
    return penalties


@njit(cache=True, nogil=True, fastmath=True)
def _overlaps(
    target: np.ndarray, points: np.ndarray, weights: np.ndarray, perturbations: np.ndarray, voxel: float
) -> tuple[np.ndarray, np.ndarray]:
    """Which of 3×N points lie within about a voxel of a target point, and their weight under each perturbation."""
    per_cell, per_layer, last = 1 / (_CELL_VOXELS * voxel), 1 / (_LAYER_VOXELS * voxel), _GRID - 1
    columns = np.zeros(_GRID * _GRID, np.uint32)  # a bit for each layer; all three axes wrap around
    for index in range(len(target)):
        x, y = round(target[index, 0] * per_cell), round(target[index, 1] * per_cell)
        layer = round(target[index, 2] * per_layer)
        bits = np.uint32(1 << (layer - 1) % 32 | 1 << layer % 32 | 1 << (layer + 1) % 32)
        for row in range(3):
            for column in range(3):
                columns[(x + row - 1 & last) * _GRID + (y + column - 1 & last)] |= bits
    layers, cells = np.empty(len(weights), np.uint32), np.empty(len(weights), np.uint32)
    for index in range(len(weights)):
        layers[index] = 1 << round(points[2, index] * per_layer) % 32
    overlaps = np.empty(len(perturbations))
    for step in range(len(perturbations) - 1, -1, -1):  # The identity comes last, and leaves its `cells`.
        yaw, total = perturbations[step, 2], np.float32(0)
        cosine, sine = np.float32(math.cos(yaw) * per_cell), np.float32(math.sin(yaw) * per_cell)
        dx, dy = np.float32(perturbations[step, 0] * per_cell), np.float32(perturbations[step, 1] * per_cell)
        for index in range(len(weights)):
            px, py = points[0, index], points[1, index]
            u, v = np.int32(np.rint(cosine * px - sine * py + dx)), np.int32(np.rint(sine * px + cosine * py + dy))
            cells[index] = (u & last) * _GRID + (v & last)
        for index in range(len(weights)):
            cells[index] = columns[cells[index]]
        for index in range(len(weights)):
            total += weights[index] * np.float32(cells[index] & layers[index] != 0)
        overlaps[step] = total
    return cells & layers != 0, overlaps
