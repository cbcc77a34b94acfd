"""Choosing the failures that are worth a look."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from placerec.datasets.drive import Drive
from placerec.reporting.outcome import DEPTH, Outcome, Stage, degrees_between, orientations
from placerec.retrieval.index import NOTHING

_APART_RADII, _MOST_APART = 5, 50.0  # failures count as one place within this many match radii, or metres


@dataclass(frozen=True, eq=False)
class Match:
    """A database frame, as it stands to a query."""

    frame: Drive  # of one frame
    metres: float
    degrees: float
    distance: float | None  # squared, between descriptors; None if the frame was not a candidate


@dataclass(frozen=True, eq=False)
class Failure:
    outcome: Outcome
    query: Drive  # of one frame
    retrieved: Match
    true: Match
    rank: int | None  # of `true`; None beyond the outcome's depth
    mended: bool  # the descriptors' failure, which re-ranking puts right


def worst_failures(outcomes: Sequence[Outcome], count: int) -> list[Failure]:
    """Wrong first answers at distinct places: the true match ranked lowest, and among equals the most confident.

    Those that re-ranking mends come last. A query without a descriptor has no answer to show.
    """
    rows = []
    for number, outcome in enumerate(outcomes):
        final, first = outcome.final, outcome.retrieved
        mended = final.ranks == 1
        ranks = np.where(mended, first.ranks, final.ranks)
        distances = np.where(mended, first.best_distances, final.best_distances)
        columns = np.full(len(ranks), number), np.arange(len(ranks)), mended, -ranks, distances
        rows.append(np.column_stack(columns)[(ranks > 1) & (final.best != NOTHING) & outcome.knows_match])
    table = np.concatenate(rows)
    left = table[np.lexsort(table[:, :1:-1].T), :3].astype(int)

    failures: list[Failure] = []
    while len(left) and len(failures) < count:
        number, row, mended = left[0]
        outcome = outcomes[number]
        failures.append(_failure(outcome, outcome.retrieved if mended else outcome.final, row, bool(mended)))
        near = np.zeros(len(left), bool)
        for number, outcome in enumerate(outcomes):
            own = left[:, 0] == number
            near[own] = _at_place_of(failures[-1], outcome, left[own, 1])
        left = left[~near]
    return failures


def _at_place_of(failure: Failure, outcome: Outcome, rows: np.ndarray) -> np.ndarray:
    """The same place in another weather or session counts too."""
    queries = outcome.protocol.queries
    metres = np.linalg.norm(queries.positions[outcome.queries[rows]] - failure.query.positions, axis=1)
    apart = min(_APART_RADII * outcome.protocol.rule.radius, _MOST_APART)
    return (metres < apart) & (queries.world == failure.query.world)


def _failure(outcome: Outcome, stage: Stage, row: int, mended: bool) -> Failure:
    protocol, index = outcome.protocol, outcome.queries[row]
    query, database, rule = protocol.queries.select(np.array([index])), protocol.database, protocol.rule

    def metres_to(frames: Drive) -> np.ndarray:
        return np.linalg.norm(rule.coordinates(frames, database) - rule.coordinates(query, database), axis=1)

    def match(frame_index: int, distance: float | None) -> Match:
        frame = database.select(np.array([frame_index]))
        return Match(frame, metres_to(frame)[0], degrees_between(orientations(query), orientations(frame))[0], distance)

    retrieved = match(stage.best[row], stage.best_distances[row])
    if stage.ranks[row] <= DEPTH:
        true = match(stage.right[row], stage.right_distances[row])
        return Failure(outcome, query, retrieved, true, int(stage.ranks[row]), mended)
    matches = np.sort(protocol.truth[[index]].indices)
    nearest = matches[metres_to(database.select(matches)).argmin()]
    return Failure(outcome, query, retrieved, match(nearest, None), None, mended)
