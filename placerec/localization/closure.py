"""From the loops that were found to those that hold, and to the corrected poses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from placerec.geometry.transforms import separation
from placerec.geometry.twists import to_twist
from placerec.geometry.voxels import lengths
from placerec.localization.consistency import OVERLAP_VOXELS, consistent, contradicts_itself, likeliest_share
from placerec.localization.drift import Drift
from placerec.localization.pose_graph import EDGE, LOOP, misfits, optimise
from placerec.localization.registration import Guess, refine
from placerec.localization.settings import LocalizationSettings
from placerec.localization.steps import Step
from placerec.localization.storage.places import Places
from placerec.localization.submap import Fit

Earlier = Callable[[int], np.ndarray]  # a place's row, to a mask of those with which it can close a loop

SUPPORT_PLACES = 10  # A loop supports another if their queries lie within so many places.
_SMALL_CORRECTION = 1.0  # metres; a loop that asks for less cannot have folded the map
_MAX_BLIND_TRAVEL = 12.0  # metres for which a revisit is followed without a new loop
_MAX_SURPRISE_VOXELS, _MAX_SURPRISE_TURN = 2.5, np.radians(5)  # how far a followed loop may lie from its prediction
_MAX_MISFIT, _MAX_MISFIT_TURN = 1.0, np.radians(3)  # A loop so far from the optimised poses was outvoted.
_MIN_INLIERS = 0.3  # the share of its upright points that such a loop must explain


@dataclass(frozen=True, eq=False)
class Closure:
    T_map_lidar: np.ndarray  # N×4×4, one for each place
    steps: np.ndarray  # of type `EDGE`, as the loops are
    loops: np.ndarray
    inconsistent: int = 0  # loops that were dropped because they do not fit the others
    contradicting: int = 0  # loops that were dropped because the map would contradict itself


def close_loops(
    places: Places,
    drift: Drift,
    steps: Sequence[Step],
    found: np.ndarray,
    earlier: Earlier,
    settings: LocalizationSettings,
) -> Closure:
    """`found` holds the loops that appearance gave and that fit the odometry, in the order of their queries."""
    loops = found[consistent(found, drift, drift, settings.gate)]
    loops = loops[~needs_support(drift.T_world_lidar, loops, settings) | _has_neighbour(loops)]
    closure, count = _optimised(drift, steps, loops), len(loops)
    # A false loop folds the route. Of the places that it lays on top of each other, few match, or most contradict.
    pairs, stride = _revisits(places, closure.T_map_lidar, earlier)
    is_rare = count < settings.min_found_overlap / 2 * stride * len(pairs)
    if count and (is_rare or contradicts_itself(places.scan, closure.T_map_lidar, pairs, loops, settings)):
        loops = loops[_corrections(drift.T_world_lidar, loops) < _SMALL_CORRECTION]
        closure = _optimised(drift, steps, loops)
    if len(followed := _follow_revisits(places, closure, earlier, settings)):
        closure = _optimised(drift, steps, np.sort(np.concatenate([loops, followed]), order="second"))
    turns, shifts = np.linalg.norm(to_twist(misfits(closure.T_map_lidar, closure.loops)).reshape(-1, 2, 3), axis=2).T
    is_outvoted = (turns > _MAX_MISFIT_TURN) | (shifts > _MAX_MISFIT)
    inconsistent = len(found) - count + int(is_outvoted.sum())
    return Closure(closure.T_map_lidar, closure.steps, closure.loops[~is_outvoted], inconsistent, count - len(loops))


def needs_support(T_odometry_lidar: np.ndarray, loops: np.ndarray, settings: LocalizationSettings) -> np.ndarray:
    """A mask of the loops that ask for a large correction on modest evidence, and so do not count alone."""
    return (_corrections(T_odometry_lidar, loops) >= _SMALL_CORRECTION) & (
        loops["confidence"] < settings.lone_confidence
    )


def _corrections(T_odometry_lidar: np.ndarray, loops: np.ndarray) -> np.ndarray:
    return lengths(misfits(T_odometry_lidar, loops)[:, :3, 3])


def _has_neighbour(loops: np.ndarray) -> np.ndarray:
    is_near = np.diff(loops["second"].astype(int)) <= SUPPORT_PLACES
    return (np.append(is_near, False) | np.append(False, is_near))[: len(loops)]


def _optimised(drift: Drift, steps: Sequence[Step], loops: np.ndarray) -> Closure:
    """The loops also show how much of the measured error is the odometry's, and how much our registration's."""
    odometry = drift.T_world_lidar
    if not len(loops):
        return Closure(odometry.copy(), drift.edges(steps, 1.0), loops)
    errors = to_twist(np.linalg.inv(misfits(odometry, loops)))
    share = likeliest_share(errors, drift.between(loops["first"], loops["second"]), loops["covariance"])
    edges = drift.edges(steps, share)
    return Closure(optimise(odometry, np.concatenate([edges, loops]), np.arange(len(odometry)) > 0), edges, loops)


def _revisits(places: Places, T_map_lidar: np.ndarray, earlier: Earlier) -> tuple[np.ndarray, int]:
    """N×2 pairs of an earlier place and a later one beside it, for a sample of the later ones, and its stride."""
    rows = range(0, len(places), len(places) // 500 + 1)
    pairs = [(_nearest(places, T_map_lidar, T_map_lidar[row], earlier(row)), row) for row in rows]
    return np.array([pair for pair in pairs if pair[0] is not None], int).reshape(-1, 2), rows.step


def _nearest(places: Places, T_map_lidar: np.ndarray, T_map_scan: np.ndarray, allowed: np.ndarray) -> int | None:
    distances = np.where(allowed, lengths(T_map_lidar[:, :3, 3] - T_map_scan[:3, 3]), np.inf)
    row = int(distances.argmin())
    return row if distances[row] <= OVERLAP_VOXELS * places.voxel else None


def _follow_revisits(places: Places, closure: Closure, earlier: Earlier, settings: LocalizationSettings) -> np.ndarray:
    """More loops, by tracking forwards and backwards from each one into places that appearance cannot tell apart."""
    T_map_lidar, travelled = closure.T_map_lidar, places.table["travelled"]
    by_query = {int(loop["second"]): loop for loop in closure.loops}
    followed = []
    for rows in (range(len(places)), range(len(places))[::-1]):
        last = None
        for row in rows:
            if row not in by_query and last is not None:
                if abs(travelled[row] - travelled[last["second"]]) > _MAX_BLIND_TRAVEL:
                    continue
                T_map_last = T_map_lidar[last["first"]] @ last["T_first_second"]
                T_map_scan = T_map_last @ np.linalg.inv(T_map_lidar[last["second"]]) @ T_map_lidar[row]
                if (loop := _loop_near(places, T_map_lidar, row, T_map_scan, earlier(row), settings)) is not None:
                    by_query[row] = loop
                    followed.append(loop)
            last = by_query.get(row, last)
    return np.array(followed, EDGE)


def _loop_near(
    places: Places,
    T_map_lidar: np.ndarray,
    row: int,
    T_map_scan: np.ndarray,
    allowed: np.ndarray,
    settings: LocalizationSettings,
) -> np.void | None:
    if (match := _nearest(places, T_map_lidar, T_map_scan, allowed)) is None:
        return None
    scan, T_predicted = places.scan(row), np.linalg.inv(T_map_lidar[match]) @ T_map_scan
    found = refine(places.scan(match), scan, Guess(T_predicted), settings)
    turn, shift = separation(T_predicted, found.T_target_source)
    if turn > _MAX_SURPRISE_TURN or shift > _MAX_SURPRISE_VOXELS * places.voxel or not len(scan.scene.upright):
        return None
    fit = Fit.of(places, match, scan.scene, places.pose(match) @ found.T_target_source, allowed)
    if not found.trusted and fit.inliers.mean() < _MIN_INLIERS:
        return None
    return np.array([(match, row, LOOP, found.confidence, found.T_target_source, found.covariance)], EDGE)[0]
