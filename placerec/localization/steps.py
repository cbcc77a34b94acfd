"""Judging each step of a drive's odometry, by registering successive scans."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from placerec.geometry.transforms import transform_points
from placerec.geometry.twists import to_twist
from placerec.localization.registration import Guess, PreparedScan, between_levels, guesses_from_above, refine
from placerec.localization.settings import DEFAULT_SETTINGS, LocalizationSettings
from placerec.localization.submap import are_inliers

MIN_LENGTH = 0.05  # metres; without a floor, a turn on the spot would have no uncertainty
_SAME_VIEW = 0.1  # Successive scans see the same sides of things, and register with this share of the usual variance.
_MIN_OVERLAP = 0.2  # the share of inliers below which two scans are not registered
STEP_AGREEMENT = 0.5  # This share of the least trusted agreement will do, since successive scans show one place.
_FAR_VOXELS, _FAR_TURN = 5, np.radians(10)  # a step that is so far from the scans' own is a fault, not noise
_MIN_BIAS_STEPS, _SAME_SIGN = 5, 0.85  # An error is a bias if this share of at least so many steps has it.
_MIN_LIFT = 1.5  # metres of height in one step
_MUCH_WORSE = 0.4  # a step is contradicted if it has less than this share of the registration's inliers


@dataclass(frozen=True, eq=False)
class Step:
    """The motion from one place to the next."""

    T_earlier_later: np.ndarray  # as given, unless the scans contradict that
    residual: np.ndarray | None = None  # the twist from there to the registration, if there is one
    covariance: np.ndarray = field(default_factory=lambda: np.eye(6))  # of the registration
    tilt: np.ndarray = field(default_factory=lambda: np.zeros(6))  # the residual's roll and pitch
    is_replaced: bool = False
    is_cut: bool = False  # the odometry was reset, and the scans do not say what happened instead

    @classmethod
    def measured(
        cls,
        earlier: PreparedScan,
        later: PreparedScan,
        T_given: np.ndarray,
        was_reset: bool = False,
        settings: LocalizationSettings = DEFAULT_SETTINGS,
    ) -> Self:
        """`was_reset` says that the odometry has jumped back to its origin."""
        if is_lift_ride(earlier, later, T_given) and not was_reset:
            return cls(T_given)  # After a ride in a lift, the scans of two like storeys claim that nothing happened.
        least = STEP_AGREEMENT * settings.min_agreement
        near = refine(earlier, later, Guess(T_given), settings)
        # Among trees no pose agrees well, so a step is replaced only if it also has far fewer inliers than another.
        is_doubted = (not near.trusted or was_reset) and earlier.scene.voxel == later.scene.voxel
        ours = overlap(earlier, later, near.T_target_source, strict=True) if is_doubted else 1.0
        if is_doubted and (was_reset or ours < _MUCH_WORSE):
            (guess,) = guesses_from_above(earlier, later, 1)
            far = refine(earlier, later, guess, settings)
            theirs = overlap(earlier, later, far.T_target_source, strict=True)
            is_better = ours < _MUCH_WORSE * theirs and (far.trusted or (was_reset and far.agreement >= least))
            if is_better and _differ_from_above(earlier, later, T_given, far.T_target_source):
                return cls(far.T_target_source, np.zeros(6), _SAME_VIEW * far.covariance, is_replaced=True)
            if was_reset and near.agreement < least:
                return cls(np.eye(4), is_cut=True)
        if overlap(earlier, later, near.T_target_source) < _MIN_OVERLAP:
            return cls(T_given)
        residual, covariance = to_twist(np.linalg.inv(T_given) @ near.T_target_source), _SAME_VIEW * near.covariance
        if not near.trusted and _differ_from_above(earlier, later, T_given, near.T_target_source):
            return cls(T_given)  # The registration is no better founded than the odometry.
        if near.agreement < least:  # As in a corridor, the scans do not show how far the sensor has gone.
            ahead = np.linalg.inv(T_given)[:3, 3]
            along = np.outer(ahead, ahead) / max(ahead @ ahead, MIN_LENGTH**2)
            residual[3:] -= along @ residual[3:]
            covariance[3:, 3:] += along
        tilt = residual[:3] - (residual[:3] @ later.scene.up) * later.scene.up
        return cls(T_given, residual, covariance, np.append(tilt, np.zeros(3)))


def yaw_bias(steps: Sequence[Step]) -> np.ndarray:
    """The rotation vector by which the odometry errs for each metre, if nearly all these steps show it, else zero."""
    rates = [
        (step.residual - step.tilt)[:3] / max(np.linalg.norm(step.T_earlier_later[:3, 3]), MIN_LENGTH)
        for step in steps
        if step.residual is not None
    ]
    if len(rates) < _MIN_BIAS_STEPS:
        return np.zeros(3)
    usual = np.median(rates, axis=0)
    return usual if np.mean(np.array(rates) @ usual > 0) >= _SAME_SIGN else np.zeros(3)


def is_lift_ride(earlier: PreparedScan, later: PreparedScan, T_earlier_later: np.ndarray) -> bool:
    *aside, up = between_levels(earlier, later, T_earlier_later)[:3, 3]
    return bool(abs(up) > max(_MIN_LIFT, np.hypot(*aside)))


def overlap(earlier: PreparedScan, later: PreparedScan, T_earlier_later: np.ndarray, strict: bool = False) -> float:
    """The share of inliers among the later scan's points. `strict` takes only upright ones, at half the distance."""
    scene = later.scene
    points, voxel = (scene.upright, scene.voxel) if strict else (scene.points, 2 * scene.voxel)
    moved = transform_points(between_levels(earlier, later, T_earlier_later), points)
    return float(are_inliers(moved, earlier.scene.points, voxel).sum() / max(len(moved), 1))


def _differ_from_above(earlier: PreparedScan, later: PreparedScan, T_a: np.ndarray, T_b: np.ndarray) -> bool:
    miss = np.linalg.inv(between_levels(earlier, later, T_a)) @ between_levels(earlier, later, T_b)
    return bool(np.hypot(*miss[:2, 3]) > _FAR_VOXELS * later.scene.voxel or miss[0, 0] < np.cos(_FAR_TURN))
