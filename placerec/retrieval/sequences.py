"""Sequence matching: a query's last few metres are compared with each stretch of the database, in both directions."""

import numpy as np

from placerec.datasets.drive import Drive
from placerec.datasets.pooled import parts_of

GAP = 1e4  # metres that stand for a gap in a route, so that no stretch spans it
_MAX_STEP = 10  # A step over this many times the usual number of frames is a gap.


def odometer(drive: Drive) -> np.ndarray:
    """(N,) metres of travel, from the lengths of the steps between successive frames alone."""
    steps = []
    for part in parts_of(drive):
        lengths, frames = np.diff(part.travelled), np.diff(part.numbers)
        usual = np.median(frames) if len(frames) else 1
        steps += [[GAP], np.where(frames > _MAX_STEP * usual, GAP, lengths)]
    return np.cumsum(np.concatenate(steps)) - GAP
