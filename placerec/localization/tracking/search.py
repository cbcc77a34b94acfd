"""Poses that a scan, or the submap of the last few metres, may have: near an expected pose, or anywhere."""

from dataclasses import dataclass

import numpy as np

from placerec.localization.candidates import Hypothesis, find_hypotheses
from placerec.localization.map import Map
from placerec.localization.query import Query
from placerec.localization.registration import Guess
from placerec.localization.tracking.belief import Belief
from placerec.localization.verification import Scope, Verdict, verify

SLACK = np.array([np.radians(10), 1.0])  # by which a pose may lie outside the uncertainty of the expected one
_NEARBY = 10.0  # metres beyond that, within which places are searched


@dataclass(frozen=True, eq=False)
class Sighting:
    pose: Belief
    is_verified: bool  # whether it has clearly beaten all its rivals, as a pose from `locate` has


def search(map: Map, points: np.ndarray, expected: Belief | None) -> list[Sighting]:
    """For N×4 valid points. With an `expected` pose, only those that it allows are considered."""
    places, sightings = map.places, []
    scope = Scope(np.full(len(places), expected is None), map.settings.reach_voxels)
    if expected is not None:
        scope.allowed[places.within(expected.T[:3, 3], 4 * expected.sigmas[1] + _NEARBY, [0, 1, 2])] = True
    for query in map.queries(points) if scope.allowed.any() else ():
        verdict = map.search(query, scope) if expected is None else _search_near(map, query, scope, expected)
        for each in verdict.contenders:
            pose = Belief(each.pose(places), each.registration.covariance)
            if expected is None or expected.allows(pose.T, SLACK):
                sightings.append(Sighting(pose, each is verdict.accepted))
        if verdict.accepted:
            break
    return sightings


def _search_near(map: Map, query: Query, scope: Scope, expected: Belief) -> Verdict:
    places, settings = map.places, map.settings
    ranked = map.rank(query.descriptor(), scope.allowed)
    found = find_hypotheses(places, query, ranked, scope.allowed, settings)
    hypotheses = [each for each in found if expected.allows(each.pose(places), 2 * SLACK)]
    row = places.nearest(expected.T[:3, 3], scope.allowed, int(ranked[0]))
    correlation = max([settings.min_correlation, *(each.guess.correlation for each in hypotheses)])
    hypotheses.insert(0, Hypothesis(row, Guess(np.linalg.inv(places.pose(row)) @ expected.T, correlation)))
    return verify(places, query, hypotheses, scope, settings)
