"""Which loops the odometry allows, at a cost that does not grow with the drive."""

import math

import numpy as np

from placerec.geometry.twists import chi_squared, to_twist
from placerec.localization.candidates import shortlist_of
from placerec.localization.drift import GrowingDrift
from placerec.localization.pose_graph import misfits
from placerec.localization.query import Query
from placerec.localization.registration import guesses_from_above
from placerec.localization.settings import LocalizationSettings
from placerec.localization.storage.places import Places

# How far registration may move a rough pose, which also has no height.
_ROUGH_TURN, _ROUGH_VOXELS = math.radians(15), 10


def fits_odometry(drift: GrowingDrift, edge: np.ndarray, settings: LocalizationSettings) -> bool:
    """Whether an array of one loop asks for no more drift than the odometry builds up between its places."""
    covariance = drift.between(edge["first"], edge["second"]) + edge["covariance"]
    return bool(chi_squared(to_twist(np.linalg.inv(misfits(drift.T_world_lidar, edge))), covariance) <= settings.gate)


def may_fit_odometry(
    drift: GrowingDrift, places: Places, query: Query, ranked: np.ndarray, span: float, settings: LocalizationSettings
) -> bool:
    """Whether a search for the newest place among these ranked rows may end in a loop that fits the odometry.

    Most scans revisit nothing, and a search spends its time on poses that the odometry rules out. This looks only at
    the others. It never picks a pose, since a search must also weigh the rivals that the odometry rules out.
    `span` is the metres by which submaps reach farther than single scans.
    """
    rows, T_world_lidar, voxel = np.array(shortlist_of(places, ranked, settings)), drift.T_world_lidar, places.voxel
    # Each of these ellipsoids holds the errors that pass the gate.
    bounds = settings.gate * drift.between(rows, np.full_like(rows, len(T_world_lidar) - 1))
    T_scan_place = np.linalg.inv(T_world_lidar[-1]) @ T_world_lidar[rows]
    is_near = _is_within(T_scan_place[:, :3, 3], bounds[:, 3:, 3:], settings.reach_voxels * voxel + span)
    least = settings.rival_correlation * settings.min_correlation  # of a hypothesis that a search would try
    for row, T_expected, bound in zip(rows[is_near].tolist(), T_scan_place[is_near], bounds[is_near], strict=True):
        place = places.scan(row)
        scan = query.scan(place.scene.voxel)
        max_turn = math.sqrt(np.trace(bound[:3, :3])) + _ROUGH_TURN
        for guess in guesses_from_above(place, scan, near=(T_expected[:3, :3].T, max_turn)):
            shift = (T_expected @ guess.T_target_source)[:3, 3]
            if guess.correlation >= least and _is_within(shift, bound[3:, 3:], _ROUGH_VOXELS * voxel):
                return True
    return False


def _is_within(offsets: np.ndarray, bounds: np.ndarray, slack: float) -> np.ndarray:
    """Whether …×3 offsets may lie within `slack` metres of their …×3×3 ellipsoids."""
    # For any share, this ellipsoid holds all those points. This share makes it the smallest.
    radii = np.sqrt(np.trace(bounds, axis1=-2, axis2=-1) / 3)[..., None, None] + 1e-9
    share = radii / (radii + slack)
    return chi_squared(offsets, bounds / share + slack**2 / (1 - share) * np.eye(3)) <= 1
