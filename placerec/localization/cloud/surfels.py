"""The local shape of a cloud: a plane through each point's nearest neighbours."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit
from scipy.spatial import KDTree

from placerec.geometry.normals import estimate_normals

_NEIGHBOURS = 10  # including the point itself
_BATCH = 100_000  # points, to bound the memory


@dataclass(frozen=True, eq=False)
class Surfels:
    """Surface elements: small oriented discs (Pfister et al., 2000)."""

    points: np.ndarray  # N×3 float32
    normals: np.ndarray  # N×3 float32, of either sign
    spreads: np.ndarray  # N×3 float32: the neighbours' standard deviations, across the plane and then within it
    spacings: np.ndarray  # (N,) float32: metres between the points there, or inf for a point with too few others

    @classmethod
    def of(cls, points: np.ndarray, among: slice | np.ndarray = slice(None)) -> Self:
        """At all of N×3 float32 points, or at the rows `among` them."""
        tree, chosen = KDTree(points, balanced_tree=False), points[among]
        normals, spreads = np.zeros_like(chosen), np.ones_like(chosen)
        spacings = np.full(len(chosen), np.inf, np.float32)
        for start in range(0, len(chosen) if len(points) >= _NEIGHBOURS else 0, _BATCH):
            rows = slice(start, start + _BATCH)
            distances, neighbours = tree.query(chosen[rows], _NEIGHBOURS, workers=-1)
            normals[rows] = estimate_normals(points, neighbours)
            spreads[rows] = _spreads(points, neighbours, normals[rows])
            spacings[rows] = distances[:, -1] * np.sqrt(np.pi / _NEIGHBOURS)
        return cls(chosen, normals, spreads, spacings)

    @classmethod
    def sampled(cls, points: np.ndarray, count: int) -> Self:
        """At up to `count` of the points."""
        return cls.of(points, slice(None, None, len(points) // count + 1))

    @property
    def is_planar(self) -> np.ndarray:
        """False for foliage, poles, edges and noise."""
        across, narrow, wide = self.spreads.T
        return (across < 0.35 * narrow) & (narrow > 0.25 * wide)


@njit(cache=True, nogil=True)
def _spreads(points: np.ndarray, neighbourhoods: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """The roots of each covariance's eigenvalues. The normal gives the least, and two invariants give the others."""
    spreads, count = np.empty((len(normals), 3), np.float32), neighbourhoods.shape[1]
    sums, products = np.empty(3), np.empty((3, 3))
    for row, neighbours in enumerate(neighbourhoods):
        sums[:], products[:] = 0, 0
        for other in neighbours:
            for i in range(3):
                sums[i] += points[other, i]
                for j in range(3):
                    products[i, j] += np.float64(points[other, i]) * points[other, j]
        least = trace = squares = 0.0
        for i in range(3):
            for j in range(3):
                covariance = (products[i, j] - sums[i] * sums[j] / count) / count
                least += normals[row, i] * covariance * normals[row, j]
                trace += covariance * (i == j)
                squares += covariance**2
        middle = (trace - least) / 2
        half_gap = math.sqrt(max((squares - least**2) / 2 - middle**2, 0))
        for axis, variance in enumerate((least, middle - half_gap, middle + half_gap)):
            spreads[row, axis] = math.sqrt(max(variance, 0))
    return spreads
