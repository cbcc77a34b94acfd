"""Checking our own odometry, step by step. Loops undo its drift, but not a missed turn."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from tqdm import tqdm

from placerec.cache import cached_array
from placerec.datasets.drive import Drive
from placerec.geometry.agreement import agreement
from placerec.geometry.registration import TRUSTED_AGREEMENT, Surface
from placerec.geometry.scene import ThinnedScan, choose_voxel
from placerec.localization.drives import find_loops, sample_scans
from placerec.localization.loops import LoopCloser

log = logging.getLogger(__name__)

_CLOSE_VOXELS, _CLOSE_TURN = 2.5, np.radians(3)  # a pose from above is no finer
_LEAST_AGREEMENT = TRUSTED_AGREEMENT / 2  # successive scans are known to show one place
_MUCH_WORSE = 0.7  # a step's agreement, against that of the registration that replaces it


def mend_odometry(drive: Drive) -> Drive:
    """The drive with each step that its two scans contradict replaced by their registration.

    KISS-ICP starts from the last velocity, so it loses track where scans lie far apart, as at a corner or a gap.
    """
    given, mended = drive.T_world_lidar, drive.T_world_lidar.copy()
    replaced, unconfirmed = 0, []
    for (first, earlier), (second, later) in pairwise(_surfaces(drive)):
        T_given = np.linalg.inv(given[first]) @ given[second]
        if (T_step := _checked_step(earlier, later, T_given)) is None:
            unconfirmed.append(drive.names[second])
        elif T_step is not T_given:
            mended[second:] = mended[first] @ T_step @ np.linalg.inv(given[second]) @ given[second:]
            replaced += 1
    if replaced:
        log.info(f"{drive.name}: KISS-ICP lost track in {replaced} steps, which were registered anew.")
    if unconfirmed:
        log.warning(
            f"{drive.name}: the scans do not confirm {len(unconfirmed)} of the odometry's steps, first that to "
            f"{unconfirmed[0]}, so the poses may be wrong from there on. If you have better ones, pass --poses."
        )
    return replace(drive, T_world_lidar=mended)


def corrected_odometry(drive: Drive) -> Drive:
    """The drive's non-empty frames with their steps mended and their loops closed, so that revisits meet."""

    def correct() -> np.ndarray:
        closer = find_loops(LoopCloser(), mend_odometry(drive))
        T_world_lidar = np.full_like(drive.T_world_lidar, np.nan)
        T_world_lidar[np.isin(drive.names, closer.map.places.names)] = closer.optimised_poses()
        return T_world_lidar

    corrected = replace(drive, T_world_lidar=cached_array("corrected_odometry", drive.cache_key(), correct))
    return corrected.select(np.isfinite(corrected.positions[:, 0]))


def _surfaces(drive: Drive) -> Iterator[tuple[int, Surface]]:
    voxel = choose_voxel(sample_scans(drive))
    for index in tqdm(range(len(drive)), "Checking the odometry", unit="scan", leave=False, disable=None):
        if len(points := drive[index].points):
            yield index, Surface(ThinnedScan.of(points, voxel).levelled())


def _checked_step(earlier: Surface, later: Surface, T_earlier_later: np.ndarray) -> np.ndarray | None:
    """The step itself, a far better one, or None if the scans support neither."""
    T_level = earlier.scene.T_level_lidar @ T_earlier_later @ later.scene.T_level_lidar.T
    guess = later.footprint.poses_in(earlier.footprint)[0]
    miss = np.linalg.inv(guess.matrix()) @ T_level
    if np.hypot(*miss[:2, 3]) <= _CLOSE_VOXELS * later.scene.voxel and miss[0, 0] >= np.cos(_CLOSE_TURN):
        return T_earlier_later
    own, other = agreement(earlier.scene, later.scene, T_level), later.refine(earlier, guess)
    if other.agreement >= _LEAST_AGREEMENT and own < _MUCH_WORSE * other.agreement:
        return other.T_target_source
    return T_earlier_later if own >= _LEAST_AGREEMENT else None
