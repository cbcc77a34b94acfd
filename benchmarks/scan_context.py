"""The shipped Scan Context as a place index, with the paper's shortlist by ring key, to time `locate` against."""

import numpy as np
from scipy.spatial import KDTree

from placerec.datasets.drive import Frame
from placerec.methods.scan_context import PolarGrid

GRID = PolarGrid()


def scan_context(points):
    return GRID(Frame(points))


def ring_keys(contexts):
    return (contexts.reshape(-1, GRID.rings, GRID.sectors) > 0).mean(axis=2)


class ScanContextIndex:
    def __init__(self, contexts):
        self.contexts = np.array(contexts)
        self.ring_keys = KDTree(ring_keys(self.contexts))

    def best(self, points, candidates=None):
        """The best of the `candidates` nearest by ring key, or of all."""
        context = scan_context(points)[None]
        if not candidates:
            return GRID.distances(context, self.contexts).argmin()
        rows = self.ring_keys.query(ring_keys(context)[0], candidates)[1]
        return rows[GRID.distances(context, self.contexts[rows]).argmin()]
