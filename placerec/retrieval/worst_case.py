"""Scoring with broken files as if each had done its worst, so that none can raise a figure.

A broken database frame might have been any query's nearest, and a broken query a confident false alarm. Nothing that
is left can rule either out.
"""

import numpy as np

from placerec.retrieval.index import NOTHING, Candidates


def forfeited_ranks(broken_database: np.ndarray, broken_queries: np.ndarray, searchable: np.ndarray) -> np.ndarray:
    """(Q,) how many of each query's first ranks go to wrong answers, given masks of the broken frames."""
    within_reach = np.searchsorted(np.flatnonzero(broken_database), searchable)
    return np.maximum(within_reach, broken_queries & (searchable > 0))


def forfeit(candidates: Candidates, ranks: np.ndarray) -> Candidates:
    """The candidates moved back by (Q,) `ranks`. `NOTHING` at distance 0 fills in: accepted, and always wrong."""
    before = np.arange(candidates.indices.shape[1]) - ranks[:, None]
    indices, distances = (np.take_along_axis(a, before.clip(0), 1) for a in (candidates.indices, candidates.distances))
    return Candidates(np.where(before < 0, NOTHING, indices), np.where(before < 0, 0, distances))
