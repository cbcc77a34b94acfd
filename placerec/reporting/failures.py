"""Choosing the failed queries that the report shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from placerec.datasets.drive import Drive
from placerec.datasets.pooled import worlds_of
from placerec.reporting.outcome import DEPTH, Outcome, degrees_between, orientations
from placerec.retrieval.index import NOTHING
from placerec.retrieval.protocol import Protocol

_NEAR_MISS_RADII = 2
# Two failures are at the same place within this many match radii, but never beyond this many metres.
_SAME_PLACE_RADII, _MAX_SAME_PLACE_METRES = 5, 50.0


@dataclass(frozen=True, eq=False)
class Match:
    """A database frame, and how far it is from a query."""

    frame: Drive  # of one frame
    metres: float  # infinite in another world, where `degrees` means nothing
    degrees: float
    distance: float | None  # between descriptors; None if the frame was not a candidate

    @property
    def in_other_world(self) -> bool:
        return bool(np.isinf(self.metres))


@dataclass(frozen=True, eq=False)
class Retrieval:
    """A query with its first answer and its true match. The two are the same frame if the answer is right."""

    outcome: Outcome
    query: Drive  # of one frame
    retrieved: Match
    true: Match
    rank: int | None  # of `true`; None beyond the outcome's depth
    fixed: bool  # The descriptors' answer was wrong, and re-ranking fixed it.
    near_miss: bool  # The retrieved frame lies within twice the match radius.


def worst_failures(outcomes: Sequence[Outcome], count: int) -> list[Retrieval]:
    """Wrong first answers at distinct places. The sets take turns, so that one bad set does not hide the others.

    Near misses come late, and failures that re-ranking fixes come last. Queries without an answer are left out.
    """
    queues = {outcome: _worst_first(outcome) for outcome in outcomes}
    failures: list[Retrieval] = []

    def priority(outcome: Outcome) -> tuple[float, ...]:
        _, fixed, near_miss, *severity = queues[outcome][0]
        return fixed, near_miss, sum(failure.outcome is outcome for failure in failures), *severity

    while len(failures) < count and (waiting := [outcome for outcome in outcomes if len(queues[outcome])]):
        chosen = min(waiting, key=priority)
        row, fixed, near_miss = queues[chosen][0, :3]
        failures.append(retrieval_of(chosen, int(row), bool(fixed), bool(near_miss)))
        for outcome, queue in queues.items():
            queues[outcome] = queue[~_at_place_of(failures[-1], outcome, queue[:, 0].astype(int))]
    return failures


def _worst_first(outcome: Outcome) -> np.ndarray:
    """A table of the failures: their row, then the keys by which they are sorted.

    The keys are: fixed, near miss, the true match's negated rank, and the wrong answer's descriptor distance.
    """
    protocol, first, final = outcome.protocol, outcome.retrieved, outcome.final
    fixed = final.ranks == 1
    ranks, best = np.where(fixed, first.ranks, final.ranks), np.where(fixed, first.best, final.best)
    distances = np.where(fixed, first.best_distances, final.best_distances)
    near_miss = _metres(protocol, outcome.queries, best) <= _NEAR_MISS_RADII * protocol.rule.radius
    table = np.column_stack([np.arange(len(ranks)), fixed, near_miss, -ranks, distances])
    table = table[(ranks > 1) & (best != NOTHING) & outcome.knows_match]
    return table[np.lexsort(table[:, :0:-1].T)]


def _at_place_of(failure: Retrieval, outcome: Outcome, rows: np.ndarray) -> np.ndarray:
    """A mask of the `rows` whose query is at the failure's place, even if in another weather or session."""
    queries = outcome.protocol.queries
    metres = np.linalg.norm(queries.positions[outcome.queries[rows]] - failure.query.positions, axis=1)
    apart = min(_SAME_PLACE_RADII * outcome.protocol.rule.radius, _MAX_SAME_PLACE_METRES)
    return (metres < apart) & (worlds_of(queries)[outcome.queries[rows]] == worlds_of(failure.query))


def _metres(protocol: Protocol, queries: np.ndarray | int, frames: np.ndarray | int) -> np.ndarray:
    """The distances from queries to database frames, given by index, as the protocol's rule measures them."""
    own, others = (protocol.rule.coordinates(side, protocol.database) for side in (protocol.queries, protocol.database))
    in_one_world = worlds_of(protocol.queries)[queries] == worlds_of(protocol.database)[frames]
    return np.where(in_one_world, np.linalg.norm(own[queries] - others[frames], axis=-1), np.inf)


def retrieval_of(outcome: Outcome, row: int, fixed: bool = False, near_miss: bool = False) -> Retrieval:
    """The frames that belong to one of the outcome's queries, which must have an answer and a known match."""
    protocol, index, stage = outcome.protocol, outcome.queries[row], outcome.retrieved if fixed else outcome.final
    query = protocol.queries.select(np.array([index]))

    def match(frame_index: int, distance: float | None) -> Match:
        frame = protocol.database.select(np.array([frame_index]))
        degrees = degrees_between(orientations(query), orientations(frame))[0]
        return Match(frame, float(_metres(protocol, index, frame_index)), degrees, distance)

    if stage.ranks[row] <= DEPTH:
        true, rank = match(stage.right[row], stage.right_distances[row]), int(stage.ranks[row])
    else:
        matches = protocol.truth[[index]].indices
        true, rank = match(matches[_metres(protocol, index, matches).argmin()], None), None
    return Retrieval(outcome, query, match(stage.best[row], stage.best_distances[row]), true, rank, fixed, near_miss)
