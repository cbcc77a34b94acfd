"""Whether two aligned scenes show the same place.

Overlap alone proves little: the ground overlaps anywhere, two walls overlap all along a street, and so does
foliage. What counts is how much better the scenes agree at this pose than at the best wrong pose beside it.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from placerec.geometry.scene import NEAR_VOXELS, OUTDOOR_VOXEL, Scene
from placerec.geometry.voxels import lengths, voxel_labels

_GRID, _CELL_VOXELS, _LAYER_VOXELS = 512, 0.6, 1.5
_PIXELS = 150  # in half a circle
_HEADINGS = np.arange(24) * math.pi / 12
_DIRECTIONS = np.column_stack([np.cos(_HEADINGS), np.sin(_HEADINGS), 0 * _HEADINGS]).astype(np.float32)
_STEP_VOXELS, _TURN = 5, math.radians(12)
# How much a point without a partner counts against the pose, by what the other scan saw in its direction.
_SAW_THROUGH, _SAW_NEARBY, _SAW_NOTHING, _WAS_BLOCKED = 1.5, 0.3, 0.1, 0.05
_DOUBT = 100.0  # columns. With few of them, even a perfect fit may be luck.
_ROOM_CHANGE = 0.3  # contradicted columns for each supporting one, at which a room's agreement halves
_PINNED_SHARE, _PIN_SAMPLES = 0.2, 250


@dataclass(frozen=True)
class _Evidence:
    """Counted in columns of upright points, so that a pole weighs as much as a strip of a tall wall."""

    support: float  # those with a partner, less as many as have one at the best wrong pose
    dissent: float
    contradicted: float  # those where the other scan saw air
    pins: np.ndarray  # for each horizontal axis, those that a slide along it would put where the other scan saw air
    sectors: int  # of the twelve around the sensor, how many hold partnered columns


def agreement(target: Scene, source: Scene, T_target_source: np.ndarray) -> float:
    """From 0 to 1, for a pose between the level frames."""
    if not len(target.upright) or not len(source.upright):
        return 0.0
    forth, back = _weigh(target, source, T_target_source), _weigh(source, target, np.linalg.inv(T_target_source))
    support = forth.support + back.support
    # In a bare corridor, the pattern in which the beams strike the walls fits at only one pose. But nothing pins it.
    pinned = min(1.0, (forth.pins + back.pins).min() / (_PINNED_SHARE * (support + 1)))
    # One building's corner is much like another, so agreement in a single direction counts for less.
    surrounded = min(1.0, 0.6 + 0.06 * min(forth.sectors, back.sectors))
    share = support / (support + forth.dissent + back.dissent + 2 * _DOUBT)
    if target.voxel < OUTDOOR_VOXEL:
        # A street stays itself when all its cars change. Rooms have the same walls, and differ only in their contents.
        share /= 1 + ((forth.contradicted + back.contradicted) / (_ROOM_CHANGE * (support + 1))) ** 4
    return float(pinned * surrounded * share)


def _weigh(target: Scene, source: Scene, T_target_source: np.ndarray) -> _Evidence:
    voxel, T = target.voxel, T_target_source.astype(np.float32)
    points = source.upright @ T[:3, :3].T + T[:3, 3]
    columns, _ = voxel_labels(points * np.array([1, 1, 0], np.float32), 2 * voxel)
    weights = (1 / np.bincount(columns)[columns]).astype(np.float32)
    hits = _hits(target.upright, points, _nudges(points, voxel), voxel)
    overlaps = hits @ weights

    depths = _depth_image(target.points, voxel)
    clearance = _clearance(depths, points, voxel)
    blame = np.select(
        [clearance > 1, clearance < -1, np.isnan(clearance)], [_SAW_THROUGH, _WAS_BLOCKED, _SAW_NOTHING], _SAW_NEARBY
    )

    partnered = np.flatnonzero(hits[0] & ~(clearance > 1))
    stride = len(partnered) // _PIN_SAMPLES + 1
    sample = partnered[::stride]
    slid = points[sample] + np.float32(2 * _STEP_VOXELS * voxel) * _DIRECTIONS[:, None]
    slid = slid.reshape(-1, 3)
    # Patches spill past the outermost beam. There, a ring on a tunnel's ceiling would pin a slide along the tunnel.
    in_air = (_clearance(depths, slid, voxel) > 1) & _between_beams(target, slid)
    in_air = in_air.reshape(2, len(_DIRECTIONS) // 2, len(sample))
    sectors = np.floor(np.arctan2(points[partnered, 1], points[partnered, 0]) * 6 / math.pi).astype(np.intp) % 12
    return _Evidence(
        support=max(0.0, overlaps[0] - overlaps[1:].max()),
        dissent=(blame * weights)[~hits[0]].sum(),
        contradicted=weights[~hits[0] & (clearance > 1)].sum(),
        pins=stride * in_air.any(axis=0) @ weights[sample],
        sectors=int(np.count_nonzero(np.bincount(sectors, weights[partnered]) >= 3)),
    )


def _between_beams(scene: Scene, points: np.ndarray) -> np.ndarray:
    """Whether each point's elevation is one that the scene spans, about each of the LiDAR's axes."""
    axes = scene.T_level_lidar[:3, :3].T.astype(np.float32)
    seen, sines = (axes @ each.T / lengths(each) for each in (scene.points, points))
    return ((sines >= seen.min(axis=1, keepdims=True)) & (sines <= seen.max(axis=1, keepdims=True))).all(axis=0)


def _nudges(points: np.ndarray, voxel: float) -> np.ndarray:
    """Rows of x, y, yaw: no motion, then steps in every direction, then turns about the points' middle."""
    middle = complex(*points[:, :2].mean(axis=0))
    turns = [((shift := middle * (1 - np.exp(1j * yaw))).real, shift.imag, yaw) for yaw in (-_TURN, _TURN)]
    return np.vstack([np.zeros(3), _STEP_VOXELS * voxel * _DIRECTIONS, turns])


@njit(cache=True, nogil=True)
def _hits(target: np.ndarray, points: np.ndarray, nudges: np.ndarray, voxel: float) -> np.ndarray:
    """Nudges × points: whether the point, so moved, lies within about a voxel of a target point."""
    per_cell, per_layer = 1 / (_CELL_VOXELS * voxel), 1 / (_LAYER_VOXELS * voxel)
    columns = np.zeros((_GRID, _GRID), np.uint32)  # a bit for each layer; all three axes wrap around
    for index in range(len(target)):
        x, y = round(target[index, 0] * per_cell), round(target[index, 1] * per_cell)
        layer = round(target[index, 2] * per_layer)
        bits = np.uint32(1 << (layer - 1) % 32 | 1 << layer % 32 | 1 << (layer + 1) % 32)
        for row in range(x - 1, x + 2):
            for column in range(y - 1, y + 2):
                columns[row % _GRID, column % _GRID] |= bits
    hits = np.empty((len(nudges), len(points)), np.bool_)
    cosines, sines = np.cos(nudges[:, 2]), np.sin(nudges[:, 2])
    for index in range(len(points)):
        px, py, bit = points[index, 0], points[index, 1], 1 << round(points[index, 2] * per_layer) % 32
        for nudge in range(len(nudges)):
            x = round((cosines[nudge] * px - sines[nudge] * py + nudges[nudge, 0]) * per_cell)
            y = round((sines[nudge] * px + cosines[nudge] * py + nudges[nudge, 1]) * per_cell)
            hits[nudge, index] = columns[x % _GRID, y % _GRID] & bit != 0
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
    """How far each point lies before the surface in its direction, in tolerances. NaN where there is none."""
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
