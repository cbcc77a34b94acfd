"""Retrieval in a map. A small map is searched exhaustively, and in a large one an index proposes the candidates."""

import numpy as np

from placerec.localization.describers import Describer
from placerec.localization.storage.disk_array import DiskArray
from placerec.localization.storage.index import CompressedIndex, faiss_on_one_thread

RANKED = 400  # rows that are returned: enough to fill the shortlist even where a vehicle stood still
MAX_EXHAUSTIVE = 2000  # up to this many rows, scoring them all is as quick as asking the index
_FROM_INDEX = 512  # rows that the index proposes for an exact score
_LEADS, _NEIGHBOURS = 16, np.arange(-4, 5)  # The rows at these offsets from this many of the best are scored too.


def rank(
    descriptors: DiskArray,
    describer: Describer,
    index: CompressedIndex | None,
    descriptor: np.ndarray,
    allowed: np.ndarray,
) -> np.ndarray:
    """Up to `RANKED` of the rows that the mask allows, by their exact similarity, best first."""

    def scores_of(rows: np.ndarray) -> np.ndarray:
        blocks = (describer.similarities(block, descriptor) for block in descriptors.blocks(rows))
        return np.concatenate([np.empty(0, np.float32), *blocks])

    if index is not None and np.count_nonzero(allowed) > MAX_EXHAUSTIVE:
        with faiss_on_one_thread():
            index.encode_new(descriptors)
            rows = np.sort(index.search(descriptor, allowed, _FROM_INDEX))
        if len(rows):
            scores = scores_of(rows)
            # Successive places are alike, so a good one that the index missed usually lies beside one that it found.
            beside = (_best(rows, scores, _LEADS)[:, None] + _NEIGHBOURS).clip(0, len(allowed) - 1)
            beside = np.setdiff1d(beside[allowed[beside]], rows)
            return _best(np.append(rows, beside), np.append(scores, scores_of(beside)), RANKED)
    rows = np.flatnonzero(allowed)
    return _best(rows, scores_of(rows), RANKED)


def _best(rows: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    return rows[np.argsort(-scores)[:count]]
