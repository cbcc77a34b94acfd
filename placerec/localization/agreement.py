"""Geometric verification: whether two registered scenes show the same place.

An inlier ratio alone proves little, since the ground overlaps anywhere, and walls and foliage all along a street.
So the score counts how many more inliers this pose has than the best wrong pose nearby. Free-space violations
and degenerate geometry lower it.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from placerec.geometry.scene import NEAR_VOXELS, OUTDOOR_VOXEL, Scene
from placerec.geometry.transforms import transform_points
from placerec.geometry.voxels import lengths, voxel_labels

_GRID, _CELL_VOXELS, _LAYER_VOXELS = 512, 0.6, 1.5  # the grid for correspondences: cells a side, and a cell's size
_PIXELS = 150  # of the depth image, in 180°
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
            _clearance(_depth_image(seer.points, seer.voxel), transform_points(T, seen.points), seer.voxel)
            for seer, seen, T in [(target, source, T_target_source), (source, target, np.linalg.inv(T_target_source))]
        ]
    )
    visible = clearances[clearances >= -1]
    return float(np.mean(visible > 1)) if len(visible) >= _MIN_VISIBLE else math.nan


def in_view(scene: Scene, points: np.ndarray) -> np.ndarray:
    """Which of N×3 level points lie in a direction where the scene has a return."""
    return ~np.isnan(_clearance(_depth_image(scene.points, scene.voxel), points, scene.voxel))


def _evidence(target: Scene, source: Scene, T_target_source: np.ndarray) -> _Evidence:
    voxel, T = target.voxel, T_target_source.astype(np.float32)
    points = source.upright @ T[:3, :3].T + T[:3, 3]
    columns, _ = voxel_labels(points * np.array([1, 1, 0], np.float32), 2 * voxel)
    weights = (1 / np.bincount(columns)[columns]).astype(np.float32)
    hits = _hits(target.upright, points, _perturbations(points, voxel), voxel)
    overlaps = hits @ weights

    depths = _depth_image(target.points, voxel)
    clearance = _clearance(depths, points, voxel)
    penalty = np.select(
        [clearance > 1, clearance < -1, np.isnan(clearance)],
        [_FREE_SPACE_COST, _OCCLUDED_COST, _UNOBSERVED_COST],
        _NEAR_MISS_COST,
    )
    if target.view:  # What lies behind a narrow sensor says nothing, though a submap may hold much there.
        axis, cosine = target.view
        penalty[points @ axis < cosine * lengths(points)] = 0

    matched = np.flatnonzero(hits[0] & ~(clearance > 1))
    stride = len(matched) // _SLIDE_SAMPLES + 1
    sample = matched[::stride]
    slid = points[sample] + np.float32(2 * _STEP_VOXELS * voxel) * _DIRECTIONS[:, None]
    slid = slid.reshape(-1, 3)
    # The depth image spills past the outermost beam, where a ring on a tunnel's ceiling would seem to be a constraint.
    in_free_space = (_clearance(depths, slid, voxel) > 1) & _between_beams(target, slid)
    in_free_space = in_free_space.reshape(2, len(_DIRECTIONS) // 2, len(sample))
    sectors = np.floor(np.arctan2(points[matched, 1], points[matched, 0]) * 6 / math.pi).astype(np.intp) % 12
    return _Evidence(
        inliers=max(0.0, overlaps[0] - overlaps[1:].max()),
        outliers=(penalty * weights)[~hits[0]].sum(),
        violations=weights[~hits[0] & (clearance > 1)].sum(),
        constraints=stride * in_free_space.any(axis=0) @ weights[sample],
        sectors=int(np.count_nonzero(np.bincount(sectors, weights[matched]) >= 3)),
    )


def _between_beams(scene: Scene, points: np.ndarray) -> np.ndarray:
    """Whether each point is in the scene's field of view, judged by its elevation along each of the LiDAR's axes."""
    axes = scene.T_level_lidar[:3, :3].T.astype(np.float32)
    seen, sines = (axes @ each.T / lengths(each) for each in (scene.points, points))
    return ((sines >= seen.min(axis=1, keepdims=True)) & (sines <= seen.max(axis=1, keepdims=True))).all(axis=0)


def _perturbations(points: np.ndarray, voxel: float) -> np.ndarray:
    """Rows of x, y and yaw: the identity, translations in every direction, and rotations about the points' mean."""
    middle = complex(*points[:, :2].mean(axis=0))
    turns = [((shift := middle * (1 - np.exp(1j * yaw))).real, shift.imag, yaw) for yaw in (-_STEP_YAW, _STEP_YAW)]
    return np.vstack([np.zeros(3), _STEP_VOXELS * voxel * _DIRECTIONS, turns])


@njit(cache=True, nogil=True)
def _hits(target: np.ndarray, points: np.ndarray, perturbations: np.ndarray, voxel: float) -> np.ndarray:
    """For each perturbation and each point, whether the moved point lies within about a voxel of a target point."""
    per_cell, per_layer = 1 / (_CELL_VOXELS * voxel), 1 / (_LAYER_VOXELS * voxel)
    columns = np.zeros((_GRID, _GRID), np.uint32)  # a bit for each layer; all three axes wrap around
    for index in range(len(target)):
        x, y = round(target[index, 0] * per_cell), round(target[index, 1] * per_cell)
        layer = round(target[index, 2] * per_layer)
        bits = np.uint32(1 << (layer - 1) % 32 | 1 << layer % 32 | 1 << (layer + 1) % 32)
        for row in range(x - 1, x + 2):
            for column in range(y - 1, y + 2):
                columns[row % _GRID, column % _GRID] |= bits
    hits = np.empty((len(perturbations), len(points)), np.bool_)
    cosines, sines = np.cos(perturbations[:, 2]), np.sin(perturbations[:, 2])
    for index in range(len(points)):
        px, py, bit = points[index, 0], points[index, 1], 1 << round(points[index, 2] * per_layer) % 32
        for step in range(len(perturbations)):
            x = round((cosines[step] * px - sines[step] * py + perturbations[step, 0]) * per_cell)
            y = round((sines[step] * px + cosines[step] * py + perturbations[step, 1]) * per_cell)
            hits[step, index] = columns[x % _GRID, y % _GRID] & bit != 0
    return hits


@njit(cache=True, nogil=True)
def _depth_image(points: np.ndarray, voxel: float) -> np.ndarray:
    """The nearest range in each direction, with each point drawn as large as the patch that it stands for."""
    depths = np.full((_PIXELS + 1, 2 * _PIXELS), np.inf, np.float32)
    for index in range(len(points)):
        row, column, distance = _pixel(points[index])
        reach = min(1.2 * voxel / (distance + voxel), 0.2) * _PIXELS / math.pi
        for r in range(max(round(row - reach), 0), min(round(row + reach), _PIXELS) + 1):
            for c in range(round(column - reach), round(column + reach) + 1):
                depths[r, c % (2 * _PIXELS)] = min(depths[r, c % (2 * _PIXELS)], distance)
    return depths


@njit(cache=True, nogil=True)
def _clearance(depths: np.ndarray, points: np.ndarray, voxel: float) -> np.ndarray:
    """How far each point lies in front of the depth image. Above 1 is free space, below -1 occluded, NaN unobserved."""
    result = np.full(len(points), np.nan)
    for index in range(len(points)):
        row, column, distance = _pixel(points[index])
        depth = depths[round(row), round(column) % (2 * _PIXELS)]
        if depth < np.inf and distance > (NEAR_VOXELS + 1) * voxel:
            result[index] = (depth - distance) / (2 * voxel + 0.08 * distance)
    return result


@njit
def _pixel(point: np.ndarray) -> tuple[float, float, float]:
    level = math.sqrt(point[0] ** 2 + point[1] ** 2)
    row, column = math.atan2(level, point[2]), math.atan2(point[1], point[0])
    return row * _PIXELS / math.pi, column * _PIXELS / math.pi, math.sqrt(level**2 + point[2] ** 2)
