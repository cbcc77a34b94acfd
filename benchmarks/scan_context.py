"""Scan Context (Kim and Kim, IROS 2018), written from the paper's description, as a baseline."""

import numpy as np
from scipy.spatial import KDTree

RINGS, SECTORS, MAX_RANGE, SENSOR_HEIGHT = 20, 60, 80.0, 2.0


def scan_context(points):
    """RINGS×SECTORS: the greatest height above the ground in each bin, and 0 in an empty one."""
    x, y, z = points[:, :3].T
    rings = (np.hypot(x, y) * (RINGS / MAX_RANGE)).astype(int)
    sectors = np.floor(np.arctan2(y, x) * (SECTORS / (2 * np.pi))).astype(int) % SECTORS
    heights = np.zeros((RINGS + 1) * SECTORS, np.float32)
    np.maximum.at(heights, np.minimum(rings, RINGS) * SECTORS + sectors, z + SENSOR_HEIGHT)
    return heights.reshape(-1, SECTORS)[:RINGS]


def distances(contexts, context):
    """For each of N contexts, the mean cosine distance between columns that both have, at the best shift."""
    unit, own = (each / (np.linalg.norm(each, axis=-2, keepdims=True) + 1e-12) for each in (contexts, context))
    shifted = np.stack([np.roll(own, shift, axis=1) for shift in range(SECTORS)])
    cosines = unit.reshape(len(unit), -1) @ shifted.reshape(SECTORS, -1).T
    shared = unit.any(axis=1).astype(np.float32) @ shifted.any(axis=1).T
    return 1 - (cosines / np.maximum(shared, 1)).max(axis=1)


class ScanContextIndex:
    def __init__(self, contexts):
        self.contexts = np.array(contexts)
        self.ring_keys = KDTree((self.contexts > 0).mean(axis=2))

    def best(self, points, candidates=None):
        """The best of the `candidates` nearest by ring key, or of all."""
        context, rows = scan_context(points), np.arange(len(self.contexts))
        if candidates:
            rows = self.ring_keys.query((context > 0).mean(axis=1), candidates)[1]
        return rows[distances(self.contexts[rows], context).argmin()]
