"""From a ranking of places to one verified pose, or to none."""

from dataclasses import dataclass

import numpy as np

from placerec.geometry.footprint import PlanarPose
from placerec.geometry.registration import WORTH_REFINING, Registration, Surface
from placerec.geometry.voxels import lengths
from placerec.localization.places import Places

SHORTLIST = 16
_SPACING_VOXELS = 5  # between the shortlist's places
MOST_TRIES, _MOST_RIVALS = 3, 2
_RIVAL_SCORE, _RIVAL_AGREEMENT = 0.65, 0.7  # against the winner's
_SAME_VOXELS, _SAME_TURN = 7.5, np.cos(np.radians(15))
_DRIFT, _MOST_DRIFT_VOXELS = 0.1, 75  # how far a map may disagree with itself: a share of the travel, and a limit


@dataclass(frozen=True, eq=False)
class _Guess:
    row: int
    planar: PlanarPose
    T_map_scan: np.ndarray


@dataclass(frozen=True, eq=False)
class Outcome:
    candidates: list[int]  # rows, best first
    confidence: float = 0.0
    T_best_scan: np.ndarray | None = None  # if it is trusted


class Search:
    """One levelled scan against the rows that a mask allows. Its pose may lie up to `reach` metres from a place."""

    def __init__(self, places: Places, scan: Surface, allowed: np.ndarray, reach: float) -> None:
        self.places, self.scan, self.allowed, self.reach = places, scan, allowed, reach

    def run(self, ranked: np.ndarray) -> Outcome:
        """`ranked` has the rows that are most like the scan, best first."""
        shortlist = self._shortlist(ranked)
        guesses = _best_first([guess for row in shortlist for guess in self._guesses(row)])
        if guesses[0].planar.score >= WORTH_REFINING:
            # A signature does not change with a shift, so the ranking may have missed the very nearest place.
            nearest = self.places.nearest(guesses[0].T_map_scan[:3, 3], self.allowed, guesses[0].row)
            if nearest not in shortlist:
                guesses = _best_first(guesses + self._guesses(nearest))
        candidates = list(dict.fromkeys(guess.row for guess in guesses))
        least = max(WORTH_REFINING, _RIVAL_SCORE * guesses[0].planar.score)
        guesses = [guess for guess in guesses if guess.planar.score >= least]

        confidence = 0.0
        for guess in [guess for guess in guesses if guess.planar.distance <= self.reach][:MOST_TRIES]:
            result = self._refine(guess)
            if not result.trusted:
                confidence = max(confidence, result.confidence)
            elif rival := self._rival(guess, result, guesses):
                return Outcome(candidates, result.confidence * min(0.5, 1 - rival.confidence))
            else:
                candidates.remove(guess.row)
                return Outcome([guess.row, *candidates], result.confidence, result.T_target_source)
        return Outcome(candidates, confidence)

    def _shortlist(self, ranked: np.ndarray) -> list[int]:
        """The most alike places, each some way from those before it, so that rivals get their turn."""
        positions, is_open = self.places.positions[ranked], np.ones(len(ranked), bool)
        shortlist: list[int] = []
        while is_open.any() and len(shortlist) < SHORTLIST:
            best = is_open.argmax()
            shortlist.append(int(ranked[best]))
            is_open &= lengths(positions - positions[best]) > _SPACING_VOXELS * self.places.voxel
        return shortlist

    def _guesses(self, row: int) -> list[_Guess]:
        place = self.places.surface(row)
        T_map_level = self.places.pose(row) @ place.scene.T_level_lidar.T
        return [
            _Guess(row, planar, T_map_level @ planar.matrix() @ self.scan.scene.T_level_lidar)
            for planar in self.scan.footprint.poses_in(place.footprint)[:2]
        ]

    def _refine(self, guess: _Guess) -> Registration:
        return self.scan.refine(self.places.surface(guess.row), guess.planar)

    def _rival(self, winner: _Guess, result: Registration, guesses: list[_Guess]) -> Registration | None:
        """A different pose that fits about as well, as where a street or a building repeats itself."""
        settled = [_Guess(winner.row, winner.planar, self.places.pose(winner.row) @ result.T_target_source)]
        for guess in guesses:
            if len(settled) > _MOST_RIVALS:
                break
            if guess is winner or any(self._same_pose(guess, other) for other in settled):
                continue
            rival = self._refine(guess)
            refined = _Guess(guess.row, guess.planar, self.places.pose(guess.row) @ rival.T_target_source)
            if rival.agreement >= _RIVAL_AGREEMENT * result.agreement and not self._same_pose(refined, settled[0]):
                return rival
            settled.append(guess)
        return None

    def _same_pose(self, a: _Guess, b: _Guess) -> bool:
        first, second = self.places.table[a.row], self.places.table[b.row]
        travel = abs(first["travelled"] - second["travelled"]) if first["drive"] == second["drive"] else np.inf
        drift = min(_DRIFT * travel, _MOST_DRIFT_VOXELS * self.places.voxel)
        distance = np.linalg.norm(a.T_map_scan[:3, 3] - b.T_map_scan[:3, 3])
        turn = (np.vdot(a.T_map_scan[:3, :3], b.T_map_scan[:3, :3]) - 1) / 2  # its cosine
        return bool(distance <= _SAME_VOXELS * self.places.voxel + drift and turn >= _SAME_TURN)


def _best_first(guesses: list[_Guess]) -> list[_Guess]:
    return sorted(guesses, key=lambda guess: -guess.planar.score)
