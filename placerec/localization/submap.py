"""Judging a pose against all the geometry that one pass or one merged cloud has around it, point by point."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit

from placerec.geometry.scene import Scene
from placerec.geometry.transforms import transform_points
from placerec.geometry.voxels import lengths
from placerec.localization.storage.places import Places

INLIER_VOXELS = 0.75  # how far an inlier may lie from a mapped point
_TRAVELS = np.array([-7.0, -4.6, -2.3, 0, 2.3, 4.6, 7.0])  # metres along the pass at which its places are taken
_MAX_ROWS = 256  # before and after a place, among which those are sought
_MAX_APART = 30.0  # metres; a place that is farther lies beyond a gap in the recording
_STOREY_WEIGHTS = 1, 1, 4  # Height counts more in the distance to a view, since another storey shows nothing of this.
_GROUND_VOXELS = 2.0  # how far aside a ground point's height is looked up
_GROUND_HEIGHT_VOXELS = 1.25  # how far it may lie from that height
_MIN_GROUND_POINTS = 30  # with fewer, the height is not judged
_MIN_IN_SECTOR = 10  # inliers
_GRID = 256  # cells along a side of the grid in which points find each other. It wraps around.


@dataclass(frozen=True, eq=False)
class Fit:
    inliers: np.ndarray  # for each upright point of the scan, whether the submap has a point there
    ground: float  # the share of the scan's flat points that lie at the mapped height, or 1 if there are too few
    sectors: int  # how many of twelve sectors around the sensor hold inliers

    @classmethod
    def of(cls, places: Places, row: int, scene: Scene, T_map_scan: np.ndarray, allowed: np.ndarray) -> Self:
        """Against the places of the same pass as `row` that the mask allows."""
        T_level_map = scene.T_level_lidar @ np.linalg.inv(T_map_scan)
        upright, flat = [], []
        neighbours = _same_cloud if places.is_rendered(row) else _same_pass
        for other in neighbours(places, row, T_map_scan[:3, 3], allowed):
            mapped = places.scan(other).scene
            T_level_mapped = (T_level_map @ places.pose(other) @ mapped.T_level_lidar.T).astype(np.float32)
            upright.append(transform_points(T_level_mapped, mapped.upright))
            flat.append(transform_points(T_level_mapped, mapped.flat))
        everything = np.concatenate(upright + flat)
        tolerance = _GROUND_HEIGHT_VOXELS * scene.voxel
        gaps = _vertical_gaps(scene.flat, np.concatenate(flat), _GROUND_VOXELS * scene.voxel, tolerance)
        gaps = gaps[np.isfinite(gaps)]
        ground = float(np.mean(gaps < tolerance)) if len(gaps) >= _MIN_GROUND_POINTS else 1.0
        inliers = are_inliers(scene.upright, everything, scene.voxel)
        headings = np.arctan2(scene.upright[inliers, 1], scene.upright[inliers, 0])
        by_sector = np.histogram(headings, 12, (-math.pi, math.pi))[0]
        return cls(inliers, ground, int(np.count_nonzero(by_sector >= _MIN_IN_SECTOR)))


def are_inliers(points: np.ndarray, mapped: np.ndarray, voxel: float) -> np.ndarray:
    """Which of N×3 level points have one of M×3 others close by."""
    tolerance = INLIER_VOXELS * voxel
    return _vertical_gaps(points, mapped, tolerance, tolerance) < tolerance


def _same_pass(places: Places, row: int, position: np.ndarray, allowed: np.ndarray) -> list[int]:
    """Other passes are left out, since a map that drifts has them in the wrong place."""
    rows = np.arange(max(row - _MAX_ROWS, 0), min(row + _MAX_ROWS + 1, len(places)))
    table, own = places.table[rows[0] : rows[-1] + 1], places.table[row]
    travels, apart = table["travelled"] - own["travelled"], lengths(table["T_map_lidar"][:, :3, 3] - position)
    is_near = allowed[rows] & (table["drive"] == own["drive"]) & (np.abs(travels) <= _MAX_APART) | (rows == row)
    rows, travels, apart = rows[is_near], travels[is_near], apart[is_near]
    wanted = travels[apart.argmin()] + _TRAVELS
    return np.unique(rows[np.abs(travels - wanted[:, None]).argmin(axis=1)]).tolist()


def _same_cloud(places: Places, row: int, position: np.ndarray, allowed: np.ndarray) -> list[int]:
    """The views of a merged cloud that were rendered nearest to the position."""
    rows = places.within(position, _MAX_APART, [0, 1, 2])
    rows = rows[allowed[rows] & (places.table["drive"][rows] == places.table[row]["drive"])]
    nearest = rows[view_distances(places, row, places.positions[rows] - position).argsort()[: len(_TRAVELS)]]
    return np.union1d(nearest, [row]).tolist()


def view_distances(places: Places, row: int, offsets: np.ndarray) -> np.ndarray:
    """The lengths of N×3 offsets in the map, with height stretched. The rendered place `row` tells which way is up."""
    return lengths(offsets @ places.pose(row)[:3, :3] * _STOREY_WEIGHTS)


@njit(cache=True, nogil=True)
def _vertical_gaps(points: np.ndarray, others: np.ndarray, radius: float, enough: float) -> np.ndarray:
    """For each of N×3 points, the least height difference to any of M×3 others within a horizontal radius, or inf.

    The search for a point ends at the first difference below `enough`.
    """
    per_cell = 0.5 / radius  # so that a circle touches at most 2×2 cells
    # Each cell has a linked list of the points still sought. `links` holds what follows each point, then the heads.
    links = np.full(len(points) + _GRID * _GRID, -1, np.int32)
    for index in range(len(points)):
        head = len(points) + _cell(math.floor(points[index, 0] * per_cell), math.floor(points[index, 1] * per_cell))
        links[index], links[head] = links[head], index
    gaps, heads = np.full(len(points), np.inf, np.float32), links[len(points) :]
    for other in range(len(others)):
        ox, oy, oz = others[other, 0], others[other, 1], others[other, 2]
        x, y = math.floor(ox * per_cell - 0.5), math.floor(oy * per_cell - 0.5)
        cells = _cell(x, y), _cell(x, y + 1), _cell(x + 1, y), _cell(x + 1, y + 1)
        if heads[cells[0]] & heads[cells[1]] & heads[cells[2]] & heads[cells[3]] < 0:  # All four lists are empty.
            continue
        for cell in cells:
            before, index = len(points) + cell, heads[cell]
            while index >= 0:
                is_near = (points[index, 0] - ox) ** 2 + (points[index, 1] - oy) ** 2 <= radius**2
                gaps[index] = min(gaps[index], abs(points[index, 2] - oz) if is_near else np.float32(np.inf))
                if gaps[index] < enough:
                    links[before] = links[index]
                else:
                    before = index
                index = links[index]
    return gaps


@njit
def _cell(x: int, y: int) -> int:
    return (x & _GRID - 1) * _GRID + (y & _GRID - 1)
