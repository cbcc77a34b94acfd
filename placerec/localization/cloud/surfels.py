"""The local shape of a cloud: a plane through each point's nearest neighbours."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree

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
            distances, neighbours = tree.query(chosen[rows], _NEIGHBOURS)
            offsets = points[neighbours]
            offsets -= offsets.mean(axis=1, keepdims=True)
            variances, axes = np.linalg.eigh(offsets.swapaxes(-1, -2) @ offsets / _NEIGHBOURS)
            normals[rows], spreads[rows] = axes[:, :, 0], np.sqrt(variances.clip(0))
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
