"""From hypotheses to one verified pose, or to the reason why there is none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from placerec.localization.agreement import free_space_share
from placerec.localization.candidates import Hypothesis
from placerec.localization.query import Query
from placerec.localization.recent_scans import is_joined
from placerec.localization.registration import Guess, Registration, between_levels, refine
from placerec.localization.settings import LocalizationSettings
from placerec.localization.storage.places import Places
from placerec.localization.submap import Fit

Reason = Literal["no match", "ambiguous", "too little structure"]

_MIN_UPRIGHT = 100  # points, below which a scan shows open ground
_WEAKEST = 0.15  # the share of `min_agreement` below which even a pose with many inliers is degenerate
_SURROUNDING = 8  # Of twelve sectors, so many must hold those inliers. One corner is much like another.
_VIEW_INLIERS = 0.5  # With a larger share of inliers in a merged cloud, less agreement will do.
_MAX_REFINED = 8  # hypotheses in all, so that a place with many passes takes no longer
_DEGENERATE_INLIERS = 0.75  # A pose with this share of inliers that does not agree is one of many, as in a tunnel.


@dataclass(frozen=True, eq=False)
class Scope:
    """Where a search may look."""

    allowed: np.ndarray  # a mask of places
    reach: float  # how many voxels from its place a pose may lie
    T_map_lidar: np.ndarray | None = None  # better poses than the map's own, by which to tell a rival from a revisit


@dataclass(frozen=True, eq=False)
class Refined:
    """A hypothesis after registration."""

    row: int  # of the place
    registration: Registration  # the scan's pose in that place's frame
    fit: Fit

    def pose(self, places: Places) -> np.ndarray:
        """`T_map_scan`."""
        return places.pose(self.row) @ self.registration.T_target_source


@dataclass(frozen=True, eq=False)
class Verdict:
    candidates: list[int]  # rows, best first
    confidence: float = 0.0
    reason: Reason | None = "no match"  # None if the winner is accepted
    contenders: Sequence[Refined] = ()  # the winner, then the rivals that it does not clearly beat
    hypotheses: Sequence[Hypothesis] = ()  # all that it was reached from, best first

    @property
    def accepted(self) -> Refined | None:
        return None if self.reason else self.contenders[0]

    def is_weak_submap(self, points: np.ndarray) -> bool:
        """Whether the points are a submap whose winner has many inliers but agrees poorly, which does not count.

        Submaps fill the crowns of trees from many sides, so inliers alone do not tell one row from the next.
        """
        return not self.contenders[0].registration.trusted and is_joined(points)


def verify(
    places: Places, query: Query, hypotheses: Sequence[Hypothesis], scope: Scope, settings: LocalizationSettings
) -> Verdict:
    """Refine the hypotheses, best first. The one that explains the scan best must clearly beat every different pose."""
    return replace(_Verification(places, query, scope, settings).verdict(hypotheses), hypotheses=hypotheses)


@dataclass(frozen=True, eq=False)
class _Verification:
    places: Places
    query: Query
    scope: Scope
    settings: LocalizationSettings

    def verdict(self, hypotheses: Sequence[Hypothesis]) -> Verdict:
        candidates = list(dict.fromkeys(each.row for each in hypotheses))
        if len(self.query.scan().scene.upright) < _MIN_UPRIGHT:
            return Verdict(candidates, reason="too little structure")
        refined = self._refine_distinct(hypotheses)
        if not (eligible := list(filter(self._is_eligible, refined))):
            confidence = min(0.49, max((each.registration.confidence for each in refined), default=0.0))
            is_degenerate = any(min(each.fit.inliers.mean(), each.fit.ground) > _DEGENERATE_INLIERS for each in refined)
            return Verdict(candidates, confidence, "too little structure" if is_degenerate else "no match")

        winner = max(eligible, key=lambda each: each.fit.inliers.sum())
        confidence = winner.registration.confidence
        others = [each for each in refined if not self._are_one_pose(_placed(each), _placed(winner))]
        if rivals := [each for each in others if not self._clearly_beats(winner, each)]:
            return Verdict(candidates, confidence / 2, "ambiguous", [winner, *rivals])
        # A scan that agrees only weakly, as among trees, is still found if it has beaten several rivals.
        if not winner.registration.trusted and len(others) < 2:
            return Verdict(candidates, confidence)
        return Verdict(list(dict.fromkeys([winner.row, *candidates])), max(confidence, 0.5), None, [winner])

    def _refine_distinct(self, hypotheses: Sequence[Hypothesis]) -> list[Refined]:
        """Until one is eligible and has enough others beside it, or until `max_tries` have all failed."""
        settings = self.settings
        refined: list[Refined] = []
        if (best := hypotheses[0].guess.correlation) < settings.min_correlation:
            return refined
        for hypothesis in hypotheses:
            row, eligible = hypothesis.row, list(filter(self._is_eligible, refined))
            # Only a pose that agrees strongly is spared the rivals that look unlikely from above.
            is_doubtful = eligible and max(each.registration.agreement for each in eligible) < settings.strong_agreement
            if hypothesis.guess.correlation < settings.rival_correlation * best and not is_doubtful:
                break
            guess = row, hypothesis.guess.T_target_source
            distinct = [each for each in refined if not eligible or not self._is_near(each, eligible[0])]
            if (
                len(distinct) >= (settings.max_rivals if eligible else settings.max_tries)
                or len(refined) >= _MAX_REFINED
            ):
                break
            # A good pose need not be found twice, but a poor one may do better from another place.
            if any(self._are_one_pose(guess, _placed(each)) for each in eligible):
                continue
            if sum(self._are_close(guess, _placed(each)) for each in refined) >= (1 if eligible else 2):
                continue
            row, registration = self._register(row, hypothesis.guess)
            T_map_scan = self.places.pose(row) @ registration.T_target_source
            fit = Fit.of(self.places, row, self.query.scan().scene, T_map_scan, self.scope.allowed)
            refined.append(Refined(row, registration, fit))
        return refined

    def _register(self, row: int, guess: Guess) -> tuple[int, Registration]:
        """Views are shortlisted far apart, so the one nearest to where the scan ends up is tried too."""
        places = self.places

        def to(row: int, guess: Guess) -> tuple[int, Registration]:
            return row, refine(places.scan(row), self.query.scan(places.voxel_of(row)), guess, self.settings)

        first = to(row, guess)
        if not places.is_rendered(row) or not first[1].agreement:
            return first
        T_map_scan = places.pose(row) @ first[1].T_target_source
        if (nearest := places.nearest(T_map_scan[:3, 3], self.scope.allowed, row)) == row:
            return first
        second = to(nearest, Guess(np.linalg.inv(places.pose(nearest)) @ T_map_scan))
        return max(first, second, key=lambda each: each[1].agreement)

    def _is_eligible(self, refined: Refined) -> bool:
        distance = np.linalg.norm(refined.registration.T_target_source[:3, 3])
        return bool(
            refined.registration.agreement >= self.settings.min_agreement * self._leniency(refined)
            and refined.fit.ground >= self.settings.min_ground_inliers
            and distance <= self.scope.reach * self.places.voxel_of(refined.row)
        )

    def _leniency(self, refined: Refined) -> float:
        """The share of `min_agreement` that will do, for a pose that explains most of the scan."""
        share = refined.fit.inliers.mean()
        if self.places.is_rendered(refined.row):
            # A view holds much that the scan does not see, which lowers their agreement. But a cloud is so complete
            # that a wrong pose has many inliers too, so no share of them is enough by itself.
            return (_VIEW_INLIERS / max(share, _VIEW_INLIERS)) ** 2
        return _WEAKEST if share >= self.settings.min_inliers_if_weak and refined.fit.sectors >= _SURROUNDING else 1.0

    def _clearly_beats(self, winner: Refined, rival: Refined) -> bool:
        """Points that both poses explain, such as a long wall's, say nothing. The rest must favour the winner."""
        ours, theirs = winner.fit.inliers, rival.fit.inliers
        won, lost = np.count_nonzero(ours & ~theirs), np.count_nonzero(theirs & ~ours)
        # Between two copies of a street, a few parked cars may favour the wrong one.
        agrees_too = rival.registration.agreement >= self.settings.rival_agreement * winner.registration.agreement
        margin = self.settings.rival_margin * np.count_nonzero(ours) if agrees_too else 0
        return bool(won > self.settings.rival_ratio * lost and won - lost > margin)

    def _is_near(self, a: Refined, b: Refined) -> bool:
        return self._are_close(_placed(a), _placed(b))

    def _are_close(self, a: "_Placed", b: "_Placed", drift: float = 0.0) -> bool:
        T_map_a, T_map_b = self._pose_of(a[0]) @ a[1], self._pose_of(b[0]) @ b[1]
        metres = self.settings.same_pose_voxels * self.query.voxels[0] + drift
        cosine = (np.vdot(T_map_a[:3, :3], T_map_b[:3, :3]) - 1) / 2  # of the angle between the two rotations
        is_parallel = cosine >= math.cos(math.radians(self.settings.same_pose_degrees))
        return bool(is_parallel and math.dist(T_map_a[:3, 3], T_map_b[:3, 3]) <= metres)

    def _are_one_pose(self, a: "_Placed", b: "_Placed") -> bool:
        """A map that drifts gives two poses for two passes of one street. It shows that by contradicting itself."""
        if self._are_close(a, b):
            return True
        if self.places.is_rendered(a[0]) and self.places.is_rendered(b[0]):  # Views of one cloud do not drift.
            return False
        first, second = self.places.table[a[0]], self.places.table[b[0]]
        travel = abs(first["travelled"] - second["travelled"]) if first["drive"] == second["drive"] else np.inf
        if not self._are_close(a, b, min(self.settings.map_drift * travel, self.settings.max_map_drift)):
            return False
        target, source = self.places.scan(a[0]), self.places.scan(b[0])

        def contradiction(T_target_source: np.ndarray) -> float:
            return free_space_share(target.scene, source.scene, between_levels(target, source, T_target_source))

        as_mapped = contradiction(np.linalg.inv(self._pose_of(a[0])) @ self._pose_of(b[0]))
        return as_mapped > self.settings.max_free_space and as_mapped > 2 * contradiction(a[1] @ np.linalg.inv(b[1]))

    def _pose_of(self, row: int) -> np.ndarray:
        return self.places.pose(row) if self.scope.T_map_lidar is None else self.scope.T_map_lidar[row]


_Placed = tuple[int, np.ndarray]  # a place's row, and the scan's pose in that place's frame


def _placed(refined: Refined) -> _Placed:
    return refined.row, refined.registration.T_target_source
