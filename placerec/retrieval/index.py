"""Exact nearest-neighbour search over descriptors, with FAISS, on a GPU if faiss-gpu sees one."""

from collections.abc import Callable
from dataclasses import dataclass

import faiss
import numpy as np

from placerec.errors import ConfigError

NOTHING = -1
_QUERIES_AT_ONCE, _ROWS_AT_ONCE = 512, 2048  # A tile of 4 MB stays in the processor's cache.

Products = Callable[[np.ndarray, np.ndarray], np.ndarray]
Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Q×D and N×D descriptors to Q×N; less is more alike


@dataclass(frozen=True, eq=False)
class Candidates:
    """Each query's nearest database frames, best first."""

    indices: np.ndarray  # Q×k; `NOTHING` where fewer than k could be searched
    distances: np.ndarray  # Q×k squared Euclidean, or the method's own; infinite where the index is `NOTHING`

    def first(self, k: int) -> "Candidates":
        return Candidates(self.indices[:, :k].copy(), self.distances[:, :k].copy())


def search(
    database: np.ndarray,
    queries: np.ndarray,
    searchable: np.ndarray,
    k: int,
    on_gpu: bool = True,
    distance: Distance | None = None,
) -> Candidates:
    """The k nearest of the first `searchable[q]` database rows, for each query q. The database is never copied.

    A row of NaN stands for a frame without a descriptor: it finds nothing and is never found.
    """
    products = _gpu_products() if on_gpu and faiss.get_num_gpus() else _cpu_products
    # |q - d|² = |q|² - 2 (q·d - |d|²/2), so the nearest rows are those with the highest score in the brackets.
    half_norms = np.vecdot(database, database) / 2
    found = Candidates(np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32))
    for first in range(0, len(queries), _QUERIES_AT_ONCE):
        group = slice(first, first + _QUERIES_AT_ONCE)
        limits = np.minimum(searchable[group, None], len(database))
        best = faiss.ResultHeap(len(limits), k, keep_max=True)
        for start in range(0, limits.max(), _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, int(limits.max()))
            if distance:
                scores = -pair_distances(queries[group], database[start:stop], distance)
            else:
                scores = products(queries[group], database[start:stop]).astype(np.float32, copy=False)
                scores -= half_norms[start:stop]
            contested = max(start, limits.min())  # From this row on, some queries may not search.
            scores[:, contested - start :][np.arange(contested, stop) >= limits] = -np.inf
            best.heaps.addn(stop - start, faiss.swig_ptr(scores), start)  # NaN and -inf never enter a heap.
        best.finalize()
        scores = np.where(best.I == NOTHING, 0, best.D)
        squares = np.vecdot(queries[group], queries[group])[:, None]
        distances = -scores if distance else (squares - 2 * scores).clip(min=0)
        found.indices[group] = best.I
        found.distances[group] = np.where(best.I == NOTHING, np.inf, distances)
    return found


def pair_distances(queries: np.ndarray, database: np.ndarray, distance: Distance) -> np.ndarray:
    """Q×N float32, NaN for a frame without a descriptor. `distance` never sees such a frame."""
    rows, columns = ~np.isnan(queries[:, 0]), ~np.isnan(database[:, 0])
    table = np.full((len(queries), len(database)), np.nan, np.float32)
    if rows.any() and columns.any():
        known, shape = np.asarray(distance(queries[rows], database[columns])), (int(rows.sum()), int(columns.sum()))
        if known.shape != shape or not np.isfinite(known).all():
            fault = "values that are not finite" if known.shape == shape else f"the shape {known.shape}, not {shape}"
            raise ConfigError(f"The method's `distances` returned {fault}. It must give one number for each pair.")
        table[np.ix_(rows, columns)] = known
    return table


def _cpu_products(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return queries @ rows.T  # The BLAS inside faiss-cpu is up to four times slower on recent processors.


def _gpu_products() -> Products:
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(2**28)  # The default would take 1.5 GB from training.
    return lambda queries, rows: faiss.pairwise_distance_gpu(
        resources, queries, rows, metric=faiss.METRIC_INNER_PRODUCT
    )
