"""Checking our own odometry, step by step. Loops undo its drift, but not a missed turn."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from tqdm import tqdm

from placerec.cache import cached_array
from placerec.datasets.drive import Drive
from placerec.errors import DataError
from placerec.geometry.scene import ThinnedScan, choose_voxel
from placerec.localization.agreement import agreement
from placerec.localization.drives import find_loops, poses_of_all_scans, sample_scans
from placerec.localization.loops import LoopCloser
from placerec.localization.registration import PreparedScan, between_levels, guesses_from_above, prepare, refine
from placerec.localization.sensor_view import SensorView
from placerec.localization.settings import DEFAULT_SETTINGS
from placerec.localization.steps import STEP_AGREEMENT, Step, overlap

log = logging.getLogger(__name__)

_CLOSE_VOXELS, _CLOSE_TURN = 2.5, np.radians(3)  # the precision of a pose that is found from above
_MIN_AGREEMENT = STEP_AGREEMENT * DEFAULT_SETTINGS.min_agreement
_MIN_JUMP, _MAX_JUMPS = 10.0, 50  # metres, and how many such steps are checked
_MIN_NARROW_INLIERS = 0.5  # the share of its upright points that the registration of a narrow scan must explain
_MUCH_WORSE = 0.7  # a step is replaced if it has less than this share of the registration's agreement


def repair_odometry(drive: Drive) -> Drive:
    """The drive with each step that its two scans contradict replaced by their registration.

    KISS-ICP starts from the last velocity, so it loses track where scans lie far apart, as at a corner or a gap.
    """
    given, repaired = drive.T_world_lidar, drive.T_world_lidar.copy()
    replaced, unconfirmed = 0, []
    for (first, earlier), (second, later) in pairwise(_prepared_scans(drive)):
        T_given = np.linalg.inv(given[first]) @ given[second]
        if (T_step := _checked_step(earlier, later, T_given)) is None:
            unconfirmed.append(drive.names[second])
        elif T_step is not T_given:
            repaired[second:] = repaired[first] @ T_step @ np.linalg.inv(given[second]) @ given[second:]
            replaced += 1
    if replaced:
        log.info(f"{drive.name}: KISS-ICP lost track in {replaced} steps, which were registered anew.")
    if unconfirmed:
        log.warning(
            f"{drive.name}: the scans do not confirm {len(unconfirmed)} of the odometry's steps, first that to "
            f"{unconfirmed[0]}, so the poses may be wrong from there on. Pass better ones as `poses=`."
        )
    return replace(drive, T_world_lidar=repaired)


def corrected_odometry(drive: Drive) -> Drive:
    """The drive's non-empty frames with their steps repaired and their loops closed, so that revisits meet."""

    def correct() -> np.ndarray:
        closer = find_loops(LoopCloser(), repaired := repair_odometry(drive))
        T_world_lidar = poses_of_all_scans(closer, repaired)
        no_places = np.flatnonzero(~np.isin(drive.names, closer.map.places.names)).tolist()
        T_world_lidar[[index for index in no_places if not len(drive[index].points)]] = np.nan
        return T_world_lidar

    corrected = replace(drive, T_world_lidar=cached_array("corrected_odometry", drive.cache_key(), correct))
    return corrected.select(np.isfinite(corrected.positions[:, 0]))


def require_no_false_jump(drive: Drive) -> None:
    """Refuse poses that jump where the scans go on smoothly, as when odometry restarts at its origin."""
    steps = np.diff(drive.travelled)
    for index in np.flatnonzero(steps > max(_MIN_JUMP, 10 * np.median(steps)))[:_MAX_JUMPS] if len(steps) else ():
        scans = [drive.source.points_or_empty(int(row)) for row in drive.rows[index : index + 2]]
        earlier, later = (prepare(points, choose_voxel(scans)) for points in scans)
        T_given = np.linalg.inv(drive.T_world_lidar[index]) @ drive.T_world_lidar[index + 1]
        if Step.measured(earlier, later, T_given).is_replaced:
            raise DataError(
                f"{drive.name}: its poses jump by {steps[index]:.0f} m at scan {drive.names[index + 1]}, but the scans "
                "show one place. If they are odometry that restarted, pass `close_loops=` to have it repaired."
            )


def _prepared_scans(drive: Drive) -> Iterator[tuple[int, PreparedScan]]:
    voxel, sensor = choose_voxel(samples := sample_scans(drive)), SensorView(samples)
    for index in tqdm(range(len(drive)), "Checking the odometry", unit="scan", leave=False, disable=None):
        if len(points := drive[index].points):
            thinned = ThinnedScan.of(points, voxel)
            yield index, PreparedScan(thinned.levelled(sensor.rough_up(thinned) if sensor.is_narrow else None))


def _checked_step(earlier: PreparedScan, later: PreparedScan, T_earlier_later: np.ndarray) -> np.ndarray | None:
    """The step itself, a far better one, or None if the scans support neither."""
    T_level = between_levels(earlier, later, T_earlier_later)
    (guess,) = guesses_from_above(earlier, later, 1)
    miss = np.linalg.inv(between_levels(earlier, later, guess.T_target_source)) @ T_level
    if np.hypot(*miss[:2, 3]) <= _CLOSE_VOXELS * later.scene.voxel and miss[0, 0] >= np.cos(_CLOSE_TURN):
        return T_earlier_later
    own, other = agreement(earlier.scene, later.scene, T_level), refine(earlier, later, guess)
    if other.agreement >= _MIN_AGREEMENT and own < _MUCH_WORSE * other.agreement:
        return other.T_target_source
    if own >= _MIN_AGREEMENT:
        return T_earlier_later
    # Narrow scans hold too little to agree well, so inliers decide. They show a missed turn, but not a wrong length.
    if later.scene.view and miss[0, 0] < np.cos(_CLOSE_TURN):
        ours, theirs = (overlap(earlier, later, T, strict=True) for T in (T_earlier_later, other.T_target_source))
        if theirs >= _MIN_NARROW_INLIERS and ours < _MUCH_WORSE * theirs:
            return other.T_target_source
    return None
