"""The result of each query in an evaluation set, and recall grouped by weather and by heading."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from scipy.spatial.transform import Rotation

from placerec.datasets.drive import Drive
from placerec.retrieval.evaluation import Evaluation, hits_among, recall_at_n
from placerec.retrieval.index import NOTHING, Candidates
from placerec.retrieval.metrics import Curve
from placerec.retrieval.protocol import Protocol
from placerec.retrieval.reranking import Answer
from placerec.simulation.weather import Kind

DEPTH = 20  # The report looks at this many candidates of each query.
HEADING_STEP = 30  # degrees
WEATHERS = ("clear", *get_args(Kind))
_QUERIES_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Stage:
    """The answers of the descriptors, or of the re-ranker, with a row for each query that has a true match."""

    ranks: np.ndarray  # of the first right candidate, from 1; DEPTH + 1 if there is none
    best: np.ndarray  # the first candidate's database index, or NOTHING
    best_distances: np.ndarray  # its descriptor distance
    right: np.ndarray  # the first right candidate's database index, or NOTHING
    right_distances: np.ndarray

    @classmethod
    def of(cls, protocol: Protocol, queries: np.ndarray, candidates: Candidates) -> "Stage":
        indices, distances = candidates.indices[:, :DEPTH], candidates.distances
        hits = hits_among(indices, protocol.truth[queries])
        found, first = hits.any(axis=1), (np.arange(len(hits)), hits.argmax(axis=1))
        ranks, right = np.where(found, first[1] + 1, DEPTH + 1), np.where(found, indices[first], NOTHING)
        return cls(ranks, indices[:, 0].copy(), distances[:, 0].copy(), right, distances[first])

    def recall(self, n: int, among: np.ndarray | slice = slice(None)) -> float:
        return recall_at_n(self.ranks[among, None] == np.arange(1, n + 1), n)


@dataclass(frozen=True, eq=False)
class Outcome:
    """One evaluation set's results. It holds no descriptors, so the outcomes of all sets fit in memory."""

    protocol: Protocol
    queries: np.ndarray  # the rising indices of the queries that have a true match
    retrieved: Stage
    reranked: Stage | None
    curve: Curve
    depth: int  # the largest N for which Recall@N is known

    @classmethod
    def of(cls, protocol: Protocol, evaluation: Evaluation, answers: Sequence[Answer] = ()) -> "Outcome":
        """`answers` is empty, or holds one for each query that has a true match, in any order."""
        queries, found = np.flatnonzero(protocol.has_match), evaluation.candidates
        first = Candidates(found.indices[queries, :DEPTH], found.distances[queries, :DEPTH])
        reranked = Stage.of(protocol, queries, _reordered(found, answers)) if answers else None
        depth = first.indices.shape[1]
        return cls(protocol, queries, Stage.of(protocol, queries, first), reranked, evaluation.curve, depth)

    @property
    def final(self) -> Stage:
        return self.reranked or self.retrieved

    @property
    def weather(self) -> str | None:
        """The protocol's weather, or else the one in the set's name, as in `snow` or `night_snow`."""
        return self.protocol.weather or next((word for word in self.protocol.name.split("_") if word in WEATHERS), None)

    @property
    def knows_match(self) -> np.ndarray:
        """False for a query that counts only because a broken scan may have been its match."""
        return np.diff(self.protocol.truth.indptr)[self.queries] > 0

    def heading_differences(self) -> np.ndarray:
        """For each query, the smallest heading difference in degrees to a true match. NaN if none is known."""
        own, others = orientations(self.protocol.queries), orientations(self.protocol.database)
        known, least = np.flatnonzero(self.knows_match), np.full(len(self.queries), np.nan)
        for start in range(0, len(known), _QUERIES_AT_ONCE):
            rows = known[start : start + _QUERIES_AT_ONCE]
            truth = self.protocol.truth[self.queries[rows]]
            repeated = np.repeat(own[self.queries[rows]], np.diff(truth.indptr), axis=0)
            least[rows] = np.minimum.reduceat(degrees_between(repeated, others[truth.indices]), truth.indptr[:-1])
        return least


@dataclass(frozen=True)
class Group:
    """Recall among some queries. It is None where there is no query, or no second stage."""

    name: str
    queries: int
    at_1: float | None = None
    at_5: float | None = None
    reranked_at_1: float | None = None


def by_weather(outcomes: Sequence[Outcome]) -> list[Group]:
    """Means over the headline's sets of each weather, as in metrics.json."""
    sets = defaultdict(list)
    for outcome in outcomes:
        if outcome.weather and outcome.protocol.in_headline:
            sets[outcome.weather].append(outcome)
    return [
        Group(name, sum(len(each.queries) for each in same), *np.mean([_recalls(each) for each in same], axis=0))
        for name, same in sets.items()
    ]


def by_heading(outcomes: Sequence[Outcome]) -> list[Group]:
    """The queries of all sets together, in steps of heading difference up to 180°."""
    starts = range(0, 180, HEADING_STEP)
    degrees = [outcome.heading_differences() for outcome in outcomes]
    steps = [np.where(np.isnan(each), len(starts), np.digitize(each, starts[1:])) for each in degrees]
    has_unknown = any(np.isnan(each).any() for each in degrees)
    names = [f"{start}–{start + HEADING_STEP}°" for start in starts] + ["unknown"] * has_unknown
    groups = []
    for step, name in enumerate(names):
        parts = [(each, own == step) for each, own in zip(outcomes, steps, strict=True) if step in own]
        counts = [int(among.sum()) for _, among in parts]
        recalls = np.average([_recalls(*part) for part in parts], 0, counts) if parts else ()
        groups.append(Group(name, sum(counts), *recalls))
    return groups


def orientations(drive: Drive) -> np.ndarray:
    """N×4 unit quaternions."""
    return Rotation.from_matrix(drive.T_world_lidar[:, :3, :3]).as_quat()


def degrees_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The angle between quaternions, row by row. Unlike a yaw, it needs no axis to be forward or up."""
    return np.degrees(2 * np.arccos(np.abs(np.einsum("ij,ij->i", first, second)).clip(max=1)))


def _recalls(outcome: Outcome, among: np.ndarray | slice = slice(None)) -> list[float]:
    """The recalls of a `Group`, in the order of its fields."""
    reranked = [outcome.reranked.recall(1, among)] if outcome.reranked else []
    return [outcome.retrieved.recall(1, among), outcome.retrieved.recall(5, among), *reranked]


def _reordered(found: Candidates, answers: Sequence[Answer]) -> Candidates:
    """The first candidates after re-ranking, each with its descriptor distance."""
    answers = sorted(answers, key=lambda answer: answer.query)
    indices = np.stack([answer.candidates[:DEPTH] for answer in answers])
    distances = [
        found.distances[answer.query, (row[:, None] == found.indices[answer.query]).argmax(axis=1)]
        for answer, row in zip(answers, indices, strict=True)
    ]
    return Candidates(indices, np.stack(distances))
