"""Descriptors and a protocol to figures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torchmetrics import Metric

from placerec.retrieval.index import NOTHING, Candidates, search
from placerec.retrieval.metrics import Curve, F1Max, PrecisionRecallAUC, RecallAtN
from placerec.retrieval.worst_case import forfeit


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]  # fractions
    queries: int  # how many had a true match
    curve: Curve  # in the textbook form
    candidates: Candidates


def evaluate(
    database: np.ndarray,
    queries: np.ndarray,
    searchable: np.ndarray,
    truth: sparse.csr_array,
    recall_at: Sequence[int] = (1, 5),
    shortlist: int = 1,
    has_match: np.ndarray | None = None,
    forfeited: np.ndarray | None = None,
) -> Evaluation:
    """Score N×D and Q×D float32 descriptors under a protocol's `searchable` and `truth`.

    At least `shortlist` candidates a query are kept, for re-ranking. Broken files call for the protocol's
    `has_match`, which then says more than `truth`, and for each query's `forfeited_ranks`.
    """
    depths = {f"recall@{n}": n for n in recall_at} | {"recall@1%": max(1, round(len(database) / 100))}
    candidates = search(database, queries, searchable, max(shortlist, *depths.values()))
    if forfeited is not None:
        candidates = forfeit(candidates, forfeited)
    hits = hits_among(candidates.indices, truth)
    has_match = np.diff(truth.indptr) > 0 if has_match is None else has_match

    # The caller holds every query, so there is nothing to fetch from other ranks.
    f1_max = F1Max(sync_on_compute=False)
    metrics: dict[str, Metric] = {
        **{name: RecallAtN(n, sync_on_compute=False) for name, n in depths.items()},
        "f1_max": f1_max,
        "auc": PrecisionRecallAUC(sync_on_compute=False),
        "f1_max_official": F1Max(official=True, sync_on_compute=False),
        "auc_official": PrecisionRecallAUC(official=True, sync_on_compute=False),
    }
    for metric in metrics.values():
        metric.update(*map(torch.from_numpy, (hits, candidates.distances[:, 0], has_match)))
    values = {name: float(metric.compute()) for name, metric in metrics.items()}
    return Evaluation(values, int(has_match.sum()), f1_max.curve(), candidates)


def hits_among(candidates: np.ndarray, truth: sparse.csr_array) -> np.ndarray:
    """Whether each of the Q×k database indices shows its query's place."""
    rows, ranks = np.nonzero(candidates != NOTHING)
    hits = np.zeros(candidates.shape, bool)
    if len(rows):
        hits[rows, ranks] = truth[rows, candidates[rows, ranks]]
    return hits
