"""Computing the retrieval metrics from descriptors and a protocol's ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torchmetrics import Metric

from placerec.retrieval.index import NOTHING, Candidates, Distance, search
from placerec.retrieval.metrics import Curve, F1Max, PrecisionRecallAUC, RecallAtN


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]  # fractions
    queries: int  # how many had a true match
    curve: Curve  # precision and recall in their usual definition, not OverlapTransformer's
    candidates: Candidates


@dataclass(frozen=True, eq=False)
class Ranking:
    """The result of one search. It can be judged under any number of truths."""

    candidates: Candidates
    on_sphere: Candidates  # the best ones for the official thresholds, which end at 1
    depths: dict[str, int]  # the N of each recall

    @classmethod
    def of(
        cls,
        database: np.ndarray,
        queries: np.ndarray,
        searchable: np.ndarray,
        recall_at: Sequence[int] = (1, 5),
        shortlist: int = 1,
        distance: Distance | None = None,
    ) -> "Ranking":
        depths = {f"recall@{n}": n for n in recall_at} | {"recall@1%": max(1, round(len(database) / 100))}
        found = on_sphere = search(database, queries, searchable, max(shortlist, *depths.values()), distance=distance)
        if distance:
            on_sphere = Candidates(found.indices[:, :1], _below_one(found.distances[:, :1]))
        elif not (_are_unit(database) and _are_unit(queries)):
            on_sphere = search(_normalized(database), _normalized(queries), searchable, 1)
        return cls(found, on_sphere.first(1), depths)

    def judged(self, truth: sparse.csr_array, has_match: np.ndarray) -> Evaluation:
        def answers_of(found: Candidates) -> list[torch.Tensor]:
            arrays = hits_among(found.indices, truth), found.distances[:, 0], has_match
            return [torch.from_numpy(each) for each in arrays]

        def score(metric: Metric, answers: list[torch.Tensor]) -> float:
            metric.update(*answers)
            return float(metric.compute())

        answers, on_sphere = answers_of(self.candidates), answers_of(self.on_sphere)
        # The caller holds every query, so there is nothing to fetch from other ranks.
        f1_max = F1Max(sync_on_compute=False)
        metrics = {
            **{name: recall_at_n(answers[0].numpy()[has_match], n) for name, n in self.depths.items()},
            "f1_max": score(f1_max, answers),
            "auc": score(PrecisionRecallAUC(sync_on_compute=False), answers),
            "f1_max_official": score(F1Max(official=True, sync_on_compute=False), on_sphere),
            "auc_official": score(PrecisionRecallAUC(official=True, sync_on_compute=False), on_sphere),
        }
        return Evaluation(metrics, int(has_match.sum()), f1_max.curve(), self.candidates)


def evaluate(
    database: np.ndarray,
    queries: np.ndarray,
    searchable: np.ndarray,
    truth: sparse.csr_array,
    recall_at: Sequence[int] = (1, 5),
    shortlist: int = 1,
    has_match: np.ndarray | None = None,
    distance: Distance | None = None,
) -> Evaluation:
    """Score N×D and Q×D float32 descriptors under a protocol's `searchable` and `truth`.

    At least `shortlist` candidates are kept for each query, for re-ranking. Pass the protocol's `has_match` if files
    may be broken, so that a query whose only match is broken still counts.
    """
    ranking = Ranking.of(database, queries, searchable, recall_at, shortlist, distance)
    return ranking.judged(truth, np.diff(truth.indptr) > 0 if has_match is None else has_match)


def recall_at_n(hits: np.ndarray, n: int) -> float:
    """Recall@N from `hits_among` the candidates of those queries that have a true match."""
    metric = RecallAtN(n, sync_on_compute=False)
    metric.update(torch.from_numpy(hits), torch.empty(0), torch.ones(len(hits), dtype=torch.bool))
    return float(metric.compute())


def metric_names(recall_at: Sequence[int]) -> list[str]:
    """The keys of `Evaluation.metrics`."""
    return [*(f"recall@{n}" for n in (*recall_at, "1%")), "f1_max", "auc", "f1_max_official", "auc_official"]


def random_recall(searchable: np.ndarray, truth: sparse.csr_array, has_match: np.ndarray, n: int) -> float:
    """The Recall@N to expect if each query's searchable frames were ranked at random."""
    frames, matches = searchable[has_match, None], np.diff(truth.indptr)[has_match, None]
    left = (frames - np.arange(n)).clip(min=1)  # the frames that remain before each of the n draws
    return float(1 - (1 - matches / left).clip(min=0).prod(axis=1).mean())


def _are_unit(descriptors: np.ndarray) -> bool:
    return not (np.abs(np.vecdot(descriptors, descriptors) - 1) > 1e-2).any()


def _below_one(distances: np.ndarray) -> np.ndarray:
    """A method's own distances, shifted and scaled where they reach beyond the official thresholds."""
    finite = distances[np.isfinite(distances)]
    low, high = finite.min(initial=0), finite.max(initial=0)
    return (distances - low) / max(1, (high - low) / 0.999)


def _normalized(descriptors: np.ndarray) -> np.ndarray:
    return descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True).clip(min=1e-30)


def hits_among(candidates: np.ndarray, truth: sparse.csr_array) -> np.ndarray:
    """Whether each of the Q×k database indices shows its query's place."""
    rows, ranks = np.nonzero(candidates != NOTHING)
    hits = np.zeros(candidates.shape, bool)
    if len(rows):
        hits[rows, ranks] = truth[rows, candidates[rows, ranks]]
    return hits
