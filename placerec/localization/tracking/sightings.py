"""Poses that a scan or a submap may have, by the steps of `locate`: near an expected pose, or anywhere."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from placerec.geometry.transforms import separation
from placerec.localization.candidates import Hypothesis, find_hypotheses
from placerec.localization.map import Map
from placerec.localization.query import Query
from placerec.localization.registration import Guess, refine
from placerec.localization.tracking.belief import Belief
from placerec.localization.verification import Scope, Verdict, verify

SLACK = np.array([np.radians(10), 1.0])  # by which a pose may lie outside the uncertainty of the expected one
_NEARBY = 10.0  # metres beyond that uncertainty, within which places are searched
_RUNNERS_UP = 4  # poses that are followed beside the winner
UNVERIFIED_VOTES = 0.5  # for a pose that is only the likeliest


@dataclass(frozen=True, eq=False)
class Sighting:
    pose: Belief
    votes: float = 0.0  # 1 if it has clearly beaten all its rivals, as a pose from `locate` has


def find_sightings(map: Map, points: np.ndarray, expected: Belief | None, is_narrow: bool) -> list[Sighting]:
    """For N×4 valid points. With an `expected` pose, only those that it allows are considered."""
    places, sightings = map.places, list[Sighting]()
    scope = Scope(np.full(len(places), expected is None), map.settings.reach_voxels)
    if expected is not None:
        scope.allowed[places.within(expected.T[:3, 3], 4 * expected.sigmas[1] + _NEARBY, [0, 1, 2])] = True
    for query in map.queries(points) if scope.allowed.any() else ():
        verdict = map.search(query, scope) if expected is None else _search_near(map, query, scope, expected)
        found = [Sighting(Belief(each.pose(places), each.registration.covariance)) for each in verdict.contenders]
        if verdict.accepted:
            votes = UNVERIFIED_VOTES if verdict.is_weak_submap(points) else 1.0
            rivals = _distinct(map, query, verdict.hypotheses, [found[0].pose.T])
            sightings += [Sighting(found[0].pose, votes), *rivals]
            break
        sightings += found
        # What a narrow sensor has mapped shows its back to one that comes the other way, so the two seldom agree.
        if is_narrow and (best := _distinct(map, query, verdict.hypotheses, [])):
            sightings += [Sighting(best[0].pose, UNVERIFIED_VOTES), *best[1:]]
            break
    return [each for each in sightings if expected is None or expected.allows(each.pose.T, SLACK)]


def _search_near(map: Map, query: Query, scope: Scope, expected: Belief) -> Verdict:
    """The expected pose is tried first, but the verdict lists only the hypotheses that the scan suggests."""
    places = map.places
    found = find_hypotheses(places, query, map.rank(query.descriptor(), scope.allowed), scope.allowed, map.settings)
    hypotheses = [each for each in found if expected.allows(each.pose(places), 2 * SLACK)]
    row = places.nearest(expected.T[:3, 3], scope.allowed, int(scope.allowed.argmax()))
    correlation = max([map.settings.min_correlation, *(each.guess.correlation for each in hypotheses)])
    as_expected = Hypothesis(row, Guess(np.linalg.inv(places.pose(row)) @ expected.T, correlation))
    return replace(verify(places, query, [as_expected, *hypotheses], scope, map.settings), hypotheses=hypotheses)


def _distinct(map: Map, query: Query, hypotheses: Sequence[Hypothesis], known: list[np.ndarray]) -> list[Sighting]:
    """The best poses that are not `known`. One search in many picks a wrong winner, so these are followed too."""
    sightings: list[Sighting] = []
    for each in hypotheses:
        if each.guess.correlation < map.settings.min_correlation:
            break
        if all((separation(T, each.pose(map.places)) > 2 * SLACK).any() for T in known):
            place = map.places.scan(each.row)
            found = refine(place, query.scan(place.scene.voxel), each.guess, map.settings)
            sightings.append(Sighting(Belief(map.places.pose(each.row) @ found.T_target_source, found.covariance)))
            known.append(each.pose(map.places))
        if len(sightings) == _RUNNERS_UP:
            break
    return sightings
