"""The surface normals of all points of a scan, several points at a time."""

import math

import numpy as np
from numba import njit

from placerec.geometry.lanes import LANES, Lanes, load, spread, store

_SQUARINGS = 7  # which separate two variances that differ by 5%. With closer ones, no normal is better than another.

_Symmetric = tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]  # xx, yy, zz, xy, xz and yz of a 3×3 matrix


@njit(cache=True, nogil=True, error_model="numpy")
def estimate_normals(points: np.ndarray, neighbourhoods: np.ndarray) -> np.ndarray:
    """N×3 float32: the direction in which each of N×K sets of rows of the points spreads least.

    That is the dominant eigenvector of the covariance's adjugate. Repeated squaring finds it without a branch.
    """
    count, normals = neighbourhoods.shape[1], np.empty((len(neighbourhoods), 3), np.float32)
    offsets, found = np.empty((count, 3, LANES), np.float32), np.empty((6, LANES), np.float32)
    for first in range(0, len(normals), LANES):
        for lane in range(LANES):
            row = min(first + lane, len(normals) - 1)
            own = np.uint32(neighbourhoods[row, 0])
            for rank in range(count):
                other = np.uint32(neighbourhoods[row, rank])
                for axis in range(3):
                    offsets[rank, axis, lane] = points[other, axis] - points[own, axis]
        xx, yy, zz, xy, xz, yz = _with_unit_trace(_scatter(offsets))
        minors = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
        beside = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
        power = minors + beside
        for _ in range(_SQUARINGS):
            xx, yy, zz, xy, xz, yz = power
            diagonal = xx * xx + xy * xy + xz * xz, xy * xy + yy * yy + yz * yz, xz * xz + yz * yz + zz * zz
            beside = xy * (xx + yy) + xz * yz, xz * (xx + zz) + xy * yz, yz * (yy + zz) + xy * xz
            power = _with_unit_trace(diagonal + beside)
        for entry in range(6):
            store(found, entry * LANES, power[entry])
        for lane in range(min(LANES, len(normals) - first)):
            # Each row of the power is now a multiple of the normal. The one with the largest diagonal is the longest.
            a, b, c = found[0, lane], found[1, lane], found[2, lane]
            entries = (0, 3, 4) if a >= max(b, c) else (3, 1, 5) if b >= c else (4, 5, 2)
            x, y, z = found[entries[0], lane], found[entries[1], lane], found[entries[2], lane]
            scale = 1 / (math.sqrt(x * x + y * y + z * z) + 1e-20)
            normals[first + lane, 0], normals[first + lane, 1], normals[first + lane, 2] = (
                x * scale,
                y * scale,
                z * scale,
            )
    return normals


@njit
def _scatter(offsets: np.ndarray) -> _Symmetric:
    """The sums of the products of K×3×LANES coordinates about their mean."""
    x = y = z = xx = yy = zz = xy = xz = yz = spread(0)
    for start in range(0, offsets.size, 3 * LANES):
        a, b, c = load(offsets, start), load(offsets, start + LANES), load(offsets, start + 2 * LANES)
        x, y, z, xx, yy, zz = x + a, y + b, z + c, xx + a * a, yy + b * b, zz + c * c
        xy, xz, yz = xy + a * b, xz + a * c, yz + b * c
    a, b, c = x / len(offsets), y / len(offsets), z / len(offsets)
    return xx - a * x, yy - b * y, zz - c * z, xy - a * y, xz - a * z, yz - b * z


@njit
def _with_unit_trace(m: _Symmetric) -> _Symmetric:
    scale = 1 / (m[0] + m[1] + m[2] + 1e-30)
    return m[0] * scale, m[1] * scale, m[2] * scale, m[3] * scale, m[4] * scale, m[5] * scale
