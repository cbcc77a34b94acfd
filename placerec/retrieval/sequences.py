"""Sequence matching: the few metres around a query are laid onto the database's route, in any direction.

Each frame of that stretch votes with its best candidates. A hypothesis puts one frame on one of its candidates, and
turns the stretch about it. Turns of 0° and 180° are revisits forward and in reverse, and the others are junctions.
Only poses relative to nearby frames of the same drive are used, as odometry would give them.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from placerec.datasets.drive import Drive
from placerec.datasets.pooled import parts_of
from placerec.retrieval.index import NOTHING, Candidates
from placerec.retrieval.protocol import Protocol
from placerec.retrieval.reranking import Answer

VOTES = 25  # candidates of each frame that vote
MAX_LENGTH = 1000.0  # metres of a stretch
GAP = 1e4  # metres that stand for a gap in a route, so that no stretch spans it
_MAX_STEP = 10  # A step over this many times the usual number of frames is a gap.
_FRAMES, _ANCHORS = 11, 3  # the most frames of a stretch, and the candidates of each that start hypotheses
_REACH, _REACH_OF_LENGTH = 8.0, 0.8  # A vote counts within this many metres, or this share of a shorter stretch.
_SHARPNESS = 24  # Hypotheses are averaged with their scores to this power, so only near ties count.


def odometer(drive: Drive) -> np.ndarray:
    """(N,) metres of travel, from the lengths of the steps between successive frames alone."""
    steps: list[np.ndarray] = []
    for part in parts_of(drive):
        lengths, frames = np.diff(part.travelled), np.diff(part.numbers)
        usual = np.median(frames) if len(frames) else 1
        steps += [np.array([GAP]), np.where(frames > _MAX_STEP * usual, GAP, lengths)]
    return np.cumsum(np.concatenate(steps)) - GAP


@dataclass(frozen=True, eq=False)
class _Route:
    travelled: np.ndarray  # (N,) by `odometer`
    positions: np.ndarray  # (N,) complex, in the horizontal plane. Only differences within a stretch are used.

    @classmethod
    def of(cls, drive: Drive) -> "_Route":
        planar = np.concatenate([part.horizontal(part.positions) for part in parts_of(drive)])
        return cls(odometer(drive), planar @ np.array([1, 1j]))

    def around(self, frames: np.ndarray, metres: float) -> tuple[np.ndarray, np.ndarray]:
        """The start and the stop of the frames within that much travel."""
        at = self.travelled[frames]
        return np.searchsorted(self.travelled, at - metres), np.searchsorted(self.travelled, at + metres, "right")

    def stretch_of(self, frame: int, length: float) -> np.ndarray:
        """Frames at even steps over `length` metres, with this one in their middle."""
        at, steps = self.travelled[frame], np.linspace(0, length / 2, _FRAMES // 2 + 1)[1:]
        earlier, later = (
            np.searchsorted(self.travelled, at - steps),
            np.searchsorted(self.travelled, at + steps, "right"),
        )
        return np.unique(np.r_[earlier, frame, later - 1])


def match_sequences(
    protocol: Protocol, candidates: Candidates, usable: np.ndarray, queries: np.ndarray, length: float
) -> list[Answer]:
    """Rank anew for each of the `queries`. `usable` masks the database frames that have a descriptor."""
    own, route = _Route.of(protocol.queries), _Route.of(protocol.database)
    steps = np.diff(route.travelled)
    spacing = float(np.median(steps[steps < GAP / 2])) if (steps < GAP / 2).any() else 0.0
    reach = max(min(_REACH, _REACH_OF_LENGTH * length), spacing)  # A vote must reach from one frame to the next.
    span, turns = length + 1.25 * reach, 2 * math.ceil(3 * math.pi * length / reach)
    voters, weights = candidates.indices[:, :VOTES], _weights(candidates.distances[:, :VOTES])
    starts, stops = route.around(np.arange(len(usable)), span)
    headings = np.exp(1j * np.angle(route.positions[stops - 1] - route.positions[starts]))

    def nearest(position: complex, anchor: int, limit: int) -> int:
        frames = np.arange(starts[anchor], min(stops[anchor], limit))
        frames = frames[usable[frames]]
        return int(frames[np.abs(route.positions[frames] - position).argmin()]) if len(frames) else NOTHING

    def answer(query: int) -> Answer:
        alone, stretch, limit = candidates.indices[query], own.stretch_of(query, length), protocol.searchable[query]
        offsets, votes = own.positions[stretch] - own.positions[query], voters[stretch]
        says = np.where(votes < limit, weights[stretch], 0)  # A later frame may search more than the query may.
        if alone[0] == NOTHING or len(stretch) == 1 or not says[:, :_ANCHORS].any():
            return Answer(query, alone)
        offsets *= np.exp(-1j * np.angle(offsets[-1] - offsets[0]))
        places = route.positions[votes], route.travelled[votes], headings[votes]
        scores, positions = _vote(offsets, *places, says, reach, span, turns)
        anchors = votes[:, :_ANCHORS].ravel()
        order = [row for row in np.argsort(-scores.max(axis=1), kind="stable") if scores[row].any()]
        estimates, best = positions[np.arange(len(scores)), scores.argmax(axis=1)], order[0]
        agree = np.abs(route.travelled[anchors] - route.travelled[anchors[best]])[:, None] <= span
        shares = (scores / scores.max()) ** _SHARPNESS * (agree & (np.abs(positions - estimates[best]) < reach))
        estimates[best] = np.average(positions, weights=shares)
        found = [nearest(estimates[row], anchors[row], limit) for row in order]
        ranked = [frame for frame in dict.fromkeys([*found, *alone.tolist()]) if frame != NOTHING]
        return Answer(query, np.array([*ranked, *[NOTHING] * len(alone)][: len(alone)]))

    return [answer(query) for query in queries.tolist()]


def _weights(distances: np.ndarray) -> np.ndarray:
    """Q×k: how far each candidate stands out from its frame's last one. An unsure frame has little say."""
    found = np.isfinite(distances)
    distances = np.where(found, distances - distances[found].min(initial=0), 0).astype(float)
    last = distances.max(axis=1, keepdims=True) + 1e-30
    return np.where(found, np.log((distances / last).clip(1e-3, 1)) ** 2, 0)


@njit(cache=True, nogil=True)
def _vote(
    offsets: np.ndarray,
    places: np.ndarray,
    travelled: np.ndarray,
    headings: np.ndarray,
    weights: np.ndarray,
    reach: float,
    span: float,
    turns: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The score of each anchor × turn, and where it puts the query. The other arrays are frames × candidates."""
    frames, count = weights.shape
    scores, positions = np.zeros((frames * _ANCHORS, turns)), np.zeros((frames * _ANCHORS, turns), np.complex128)
    for row in range(len(scores)):
        pivot, anchor = divmod(row, _ANCHORS)
        for turn in range(turns if weights[pivot, anchor] else 0):
            rotation = headings[pivot, anchor] * np.exp(2j * np.pi * turn / turns)
            positions[row, turn] = places[pivot, anchor] - rotation * offsets[pivot]
            for frame in range(frames):
                expected, strongest = positions[row, turn] + rotation * offsets[frame], 0.0
                for rank in range(count):
                    on_route = abs(travelled[frame, rank] - travelled[pivot, anchor]) <= span
                    if on_route and weights[frame, rank] > strongest:
                        miss = (places[frame, rank] - expected) / reach
                        closeness = max(0.0, 1 - miss.real**2 - miss.imag**2)
                        strongest = max(strongest, weights[frame, rank] * closeness**2)
                scores[row, turn] += strongest
    return scores, positions
