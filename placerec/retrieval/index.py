"""Exact nearest-neighbour search over descriptors, with FAISS."""

from dataclasses import dataclass

import faiss
import numpy as np

NOTHING = -1
_LIMIT_SPAN = 64


@dataclass(frozen=True, eq=False)
class Candidates:
    """Each query's nearest database frames, best first."""

    indices: np.ndarray  # Q×k; `NOTHING` where fewer than k could be searched
    distances: np.ndarray  # Q×k squared Euclidean; infinite beside `NOTHING`


def search(database: np.ndarray, queries: np.ndarray, searchable: np.ndarray, k: int) -> Candidates:
    """The k nearest of the first `searchable[q]` database rows, for each query q.

    A row of NaN stands for a frame without a descriptor: it finds nothing and is never found.
    """
    present = np.flatnonzero(~np.isnan(database[:, 0]))
    limits = np.where(np.isnan(queries[:, 0]), 0, np.searchsorted(present, searchable))
    found = Candidates(np.full((len(queries), k), NOTHING), np.full((len(queries), k), np.inf, np.float32))
    index = faiss.IndexFlatL2(database.shape[1])
    # The index grows as the drive did. Queries with similar limits share one search, which asks for as
    # many more neighbours as the strictest of them may have to discard.
    spans = (limits + _LIMIT_SPAN - 1) // _LIMIT_SPAN
    for span in np.unique(spans[limits > 0]):
        group = np.flatnonzero(spans == span)
        limit = limits[group]
        index.add(database[present[index.ntotal : limit.max()]])
        distances, indices = index.search(queries[group], int(k + limit.max() - limit.min()))
        allowed = (indices >= 0) & (indices < limit[:, None])
        rank = np.cumsum(allowed, axis=1) - 1
        rows, columns = np.nonzero(allowed & (rank < k))
        found.indices[group[rows], rank[rows, columns]] = present[indices[rows, columns]]
        found.distances[group[rows], rank[rows, columns]] = distances[rows, columns]
    return found
