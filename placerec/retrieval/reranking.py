"""Re-ranking each query's best candidates, and the recall and pose metrics of the result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from placerec.datasets.drive import Drive, Frame
from placerec.datasets.pooled import worlds_of
from placerec.io.broken import BrokenFile
from placerec.retrieval.evaluation import hits_among, recall_at_n
from placerec.retrieval.index import NOTHING, Candidates
from placerec.retrieval.protocol import Protocol

_POSE_METRES, _POSE_DEGREES = 2.0, 5.0


@dataclass(frozen=True, eq=False)
class Reranking:
    scores: np.ndarray  # One for each candidate. Higher is better, and ties keep the descriptors' order.
    T_best_query: np.ndarray | None = None  # from a re-ranker that aligns the query to its best candidate


class Reranker(ABC):
    depth: int  # how many candidates it looks at

    @abstractmethod
    def __call__(self, query: Frame, database: Drive, candidates: np.ndarray, distances: np.ndarray) -> Reranking:
        """Score up to `depth` candidates: indices into `database`, with their rising descriptor distances."""


@dataclass(frozen=True, eq=False)
class Answer:
    """One query's result after re-ranking or sequence matching."""

    query: int
    candidates: np.ndarray  # all its candidates, in their new order
    T_best_query: np.ndarray | None = None
    broken: str | None = None  # what was wrong with a file that broke after it had been described


def rerank_query(reranker: Reranker, protocol: Protocol, candidates: Candidates, query: int) -> Answer:
    indices = candidates.indices[query].copy()
    ranks = np.flatnonzero(indices[: reranker.depth] != NOTHING)
    if not len(ranks):
        return Answer(query, indices)
    try:
        result = reranker(
            protocol.queries[query], protocol.database, indices[ranks], candidates.distances[query, ranks]
        )
    except BrokenFile as error:
        return Answer(query, np.full_like(indices, NOTHING), broken=str(error))
    indices[ranks] = indices[ranks[np.argsort(-result.scores, kind="stable")]]
    return Answer(query, indices, result.T_best_query)


def recalls_of(protocol: Protocol, answers: Sequence[Answer], recall_at: Sequence[int]) -> dict[str, float]:
    """Recall@N of a later stage. There must be an answer for each query that has a true match."""
    truth = protocol.truth[[answer.query for answer in answers]]
    hits = hits_among(np.stack([answer.candidates for answer in answers]), truth)
    return {f"recall@{n}": recall_at_n(hits, n) for n in recall_at}


def pose_metrics(protocol: Protocol, answers: Sequence[Answer]) -> dict[str, float]:
    """The share of the answers whose pose is right, and the median errors of those poses that can be measured.

    A pose in another world than the query's is wrong by an unknown amount.
    """
    queries, database = protocol.queries, protocol.database
    query_worlds, database_worlds = worlds_of(queries), worlds_of(database)
    T_true_found = np.array(
        [
            np.linalg.inv(queries.T_world_lidar[answer.query]) @ database.T_world_lidar[best] @ answer.T_best_query
            for answer in answers
            if answer.T_best_query is not None
            and query_worlds[answer.query] == database_worlds[best := answer.candidates[0]]
        ]
    )
    if not len(T_true_found):
        return {"pose_success": 0.0}
    metres = np.linalg.norm(T_true_found[:, :3, 3], axis=1)
    degrees = np.degrees(Rotation.from_matrix(T_true_found[:, :3, :3]).magnitude())
    return {
        "pose_success": float(np.sum((metres <= _POSE_METRES) & (degrees <= _POSE_DEGREES)) / len(answers)),
        "translation_error": float(np.median(metres)),
        "rotation_error": float(np.median(degrees)),
    }
