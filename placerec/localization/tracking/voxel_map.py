"""A voxel hash map of fixed size, which gives the surface nearest to a point.

It works as a processor's cache does. A cell of 2×2×2 voxels may lie in one of eight slots, and takes that of the
cell which was used longest ago. So the map is never rebuilt or pruned, and no scan takes longer than the others.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from placerec.geometry.voxels import hashed

_SET_BITS, _WAYS = 14, 8  # 131,072 cells in 18 MB, which is twice what a 64-beam LiDAR sees of a town
_KEY_BITS = 20  # for each axis, so that a cell's three indices fit in one int64
_NEIGHBOURS, _MIN_NEIGHBOURS = 8, 4  # points to which a plane is fitted
_RADIUS_VOXELS = 3.5  # how far away those may lie
_MAX_WEIGHT = 20.0  # of a voxel's mean, so that it can still follow a change
# A point's own cell comes first, since the nearest points that it holds rule out most of the others.
_AROUND = np.array(sorted(np.ndindex(3, 3, 3), key=lambda cell: sum(abs(each - 1) for each in cell))) - 1


@dataclass(frozen=True, eq=False)
class Surfaces:
    """What lies nearest to each of N points, in their own frame."""

    distances: np.ndarray  # (N,) metres to the nearest mapped point, or inf
    normals: np.ndarray  # N×3, or zero where too few points lie around
    residuals: np.ndarray  # (N,) metres along the normal
    spreads: np.ndarray  # N×2: the mapped points' variances along the normal, and along their plane's narrower axis


class VoxelMap:
    """The mean point of each voxel. Coordinates may be as large as UTM's."""

    def __init__(self, voxel: float) -> None:
        self.voxel = voxel
        self._keys = np.full((1 << _SET_BITS, _WAYS), -1, np.int64)
        self._used = np.full((1 << _SET_BITS, _WAYS), -1, np.int64)  # the `_clock` at each cell's last use
        self._filled = np.full((1 << _SET_BITS, _WAYS), 0, np.uint8)  # a bit for each of its voxels that has a point
        # For each voxel: x, y and z from its cell's corner, in cells, and how many points that is the mean of.
        self._means = np.full((1 << _SET_BITS, _WAYS, 8, 4), 0, np.float32)
        self._clock = self._oldest = 0

    def insert(self, points: np.ndarray, T_map_points: np.ndarray) -> None:
        """Add N×3 float32 points."""
        self._clock += 1
        _insert(self._state(), np.ascontiguousarray(points), self._in_cells(T_map_points))

    def forget(self, keep: int = 0) -> None:
        """Drop the cells that have not been used since the last `keep` insertions began."""
        self._oldest = max(self._oldest, self._clock + 1 - keep)

    def surfaces(self, points: np.ndarray, T_map_points: np.ndarray) -> Surfaces:
        """For N×3 float32 points."""
        found, cell = _surfaces(self._state(), points, self._in_cells(T_map_points)), 2 * self.voxel
        return Surfaces(
            cell * found[:, 0], found[:, 1:4] @ T_map_points[:3, :3], cell * found[:, 4], cell**2 * found[:, 5:]
        )

    def _state(self) -> tuple:
        return self._keys, self._used, self._filled, self._means, self._clock, self._oldest

    def _in_cells(self, T_map_points: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(T_map_points[:3] / (2 * self.voxel))


@njit
def _moved(T: np.ndarray, points: np.ndarray, index: int, axis: int) -> tuple[int, float]:
    """A moved point's cell along one axis, and how far into that cell it lies."""
    value = T[axis, 0] * points[index, 0] + T[axis, 1] * points[index, 1] + T[axis, 2] * points[index, 2] + T[axis, 3]
    cell = math.floor(value)
    return cell, value - cell


@njit
def _find(keys: np.ndarray, x: int, y: int, z: int) -> tuple[int, int, int]:
    """A cell's key, its set, and its slot in that set or -1."""
    mask = (1 << _KEY_BITS) - 1
    key = (x & mask) << 2 * _KEY_BITS | (y & mask) << _KEY_BITS | z & mask
    group, slot = hashed(key, _SET_BITS), -1
    for way in range(_WAYS):
        slot = way if keys[group, way] == key else slot
    return key, group, slot


@njit(cache=True, nogil=True)
def _insert(state: tuple, points: np.ndarray, T: np.ndarray) -> None:
    keys, used, filled, means, clock, oldest = state
    for index in range(len(points)):
        (x, u), (y, v), (z, w) = _moved(T, points, index, 0), _moved(T, points, index, 1), _moved(T, points, index, 2)
        key, group, slot = _find(keys, x, y, z)
        if slot < 0:
            slot = int(used[group].argmin())
            keys[group, slot], used[group, slot] = key, -1
        if used[group, slot] < oldest:
            filled[group, slot] = 0
        used[group, slot] = clock
        voxel = 4 * (u >= 0.5) + 2 * (v >= 0.5) + (w >= 0.5)
        weight = min(means[group, slot, voxel, 3] + 1, _MAX_WEIGHT) if filled[group, slot] >> voxel & 1 else 1.0
        filled[group, slot] |= 1 << voxel
        means[group, slot, voxel, 3] = weight
        for axis, value in enumerate((u, v, w)):
            means[group, slot, voxel, axis] += (value - means[group, slot, voxel, axis]) / weight


@njit(cache=True, nogil=True, error_model="numpy")
def _surfaces(state: tuple, points: np.ndarray, T: np.ndarray) -> np.ndarray:
    """N×7: the fields of `Surfaces` side by side, in cells and along the map's axes."""
    keys, used, filled, means, clock, oldest = state
    found = np.zeros((len(points), 7))
    squares, offsets = np.empty(_NEIGHBOURS + 1), np.empty((_NEIGHBOURS + 1, 3))  # of the nearest points, in order
    for index in range(len(points)):
        (x, u), (y, v), (z, w) = _moved(T, points, index, 0), _moved(T, points, index, 1), _moved(T, points, index, 2)
        count, squares[_NEIGHBOURS - 1] = 0, (_RADIUS_VOXELS / 2) ** 2
        for cell in range(len(_AROUND)):
            i, j, k = _AROUND[cell, 0], _AROUND[cell, 1], _AROUND[cell, 2]
            if _gap(i, u) ** 2 + _gap(j, v) ** 2 + _gap(k, w) ** 2 >= squares[_NEIGHBOURS - 1]:
                continue
            _, group, slot = _find(keys, x + i, y + j, z + k)
            if slot < 0 or used[group, slot] < oldest:
                continue
            used[group, slot] = clock
            for voxel in range(8):
                if not filled[group, slot] >> voxel & 1:
                    continue
                dx = i + means[group, slot, voxel, 0] - u
                dy = j + means[group, slot, voxel, 1] - v
                dz = k + means[group, slot, voxel, 2] - w
                square, row = dx * dx + dy * dy + dz * dz, count
                if square >= squares[_NEIGHBOURS - 1]:
                    continue
                while row and squares[row - 1] > square:
                    squares[row] = squares[row - 1]
                    for axis in range(3):
                        offsets[row, axis] = offsets[row - 1, axis]
                    row -= 1
                squares[row], offsets[row, 0], offsets[row, 1], offsets[row, 2] = square, dx, dy, dz
                count = min(count + 1, _NEIGHBOURS)
        found[index, 0] = math.sqrt(squares[0]) if count else math.inf
        if count >= _MIN_NEIGHBOURS:
            nx, ny, nz, found[index, 5], found[index, 6] = _plane(offsets, count)
            found[index, 1], found[index, 2], found[index, 3] = nx, ny, nz
            found[index, 4] = -(nx * offsets[0, 0] + ny * offsets[0, 1] + nz * offsets[0, 2])
    return found


@njit
def _gap(step: int, inside: float) -> float:
    """From a point so far into its cell, to the cell before, the same, or the one after."""
    return max(step - inside, inside - step - 1, 0.0)


@njit(error_model="numpy")
def _plane(points: np.ndarray, count: int) -> tuple[float, float, float, float, float]:
    """The normal of the first points, and their two least variances. The closed form is many times LAPACK's speed."""
    x = y = z = xx = xy = xz = yy = yz = zz = 0.0
    for index in range(count):
        a, b, c = points[index, 0], points[index, 1], points[index, 2]
        x, y, z, xx, xy, xz = x + a, y + b, z + c, xx + a * a, xy + a * b, xz + a * c
        yy, yz, zz = yy + b * b, yz + b * c, zz + c * c
    xx, xy, xz = xx - x * x / count, xy - x * y / count, xz - x * z / count
    yy, yz, zz = yy - y * y / count, yz - y * z / count, zz - z * z / count

    # The eigenvalues are the roots of a cubic, by Viète's trigonometric formula.
    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    radius = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-30
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = math.acos(min(max(determinant / (2 * radius**3), -1.0), 1.0)) / 3
    most, least = mean + 2 * radius * math.cos(angle), mean + 2 * radius * math.cos(angle + 2 * math.pi / 3)

    # With the least eigenvalue taken off the diagonal, each row of the adjugate is a multiple of the normal.
    a, b, c = xx - least, yy - least, zz - least
    rows = (
        (b * c - yz * yz, xz * yz - xy * c, xy * yz - xz * b),
        (xz * yz - xy * c, a * c - xz * xz, xy * xz - a * yz),
        (xy * yz - xz * b, xy * xz - a * yz, a * b - xy * xy),
    )
    nx, ny, nz = rows[0 if rows[0][0] >= max(rows[1][1], rows[2][2]) else 1 if rows[1][1] >= rows[2][2] else 2]
    length = math.sqrt(nx * nx + ny * ny + nz * nz) + 1e-30
    return nx / length, ny / length, nz / length, max(least, 0.0) / count, (3 * mean - most - least) / count
