"""An evaluation set's candidates and curves as named arrays, for users' own analysis."""

from collections.abc import Mapping, Sequence

import numpy as np

from placerec.retrieval.evaluation import Evaluation, hits_among, recall_at_n
from placerec.retrieval.index import NOTHING
from placerec.retrieval.protocol import Protocol
from placerec.retrieval.reranking import Answer
from placerec.retrieval.sequences import odometer


def candidate_arrays(
    protocol: Protocol, evaluation: Evaluation, stages: Mapping[str, Sequence[Answer]], depth: int
) -> dict[str, np.ndarray]:
    """The first `depth` candidates of every query, including the queries without a true match."""
    found = evaluation.candidates.first(depth)
    arrays = {
        "queries": protocol.queries.names,
        "database": protocol.database.names,
        "has_match": protocol.has_match,
        "travelled": odometer(protocol.queries),
        "weather": np.array(protocol.weather or ""),
        "in_mean": np.array(protocol.in_headline),
        "candidates": found.indices.astype(np.int32),
        "distances": found.distances,
        "correct": hits_among(found.indices, protocol.truth),
    }
    for stage, answers in stages.items():
        ranked = np.full_like(arrays["candidates"], NOTHING)
        ranked[[answer.query for answer in answers]] = [answer.candidates[:depth] for answer in answers]
        arrays |= {f"candidates{stage}": ranked, f"correct{stage}": hits_among(ranked, protocol.truth)}
    return arrays


def curve_arrays(evaluation: Evaluation, candidates: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The precision-recall curve, and Recall@N for each N from 1 up to the number of candidates."""
    curve = evaluation.curve
    arrays = {"thresholds": curve.thresholds, "precision": curve.precision, "recall": curve.recall}
    recalls = {}
    for stage in (name.removeprefix("correct") for name in candidates if name.startswith("correct")):
        hits = candidates[f"correct{stage}"][candidates["has_match"]]
        recalls[f"recall_at_n{stage}"] = np.array([recall_at_n(hits, n + 1) for n in range(hits.shape[1])])
    return {name: values.numpy() for name, values in arrays.items()} | recalls
