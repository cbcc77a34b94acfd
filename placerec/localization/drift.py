"""How good a drive's odometry is, judged by registering successive scans, and how its errors build up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from placerec.geometry.transforms import transform_points
from placerec.geometry.twists import adjoint, chi_squared, from_twist, moved_covariance, to_twist
from placerec.localization.pose_graph import STEP, edges_between
from placerec.localization.registration import Guess, PreparedScan, between_levels, guesses_from_above, refine
from placerec.localization.settings import DEFAULT_SETTINGS, LocalizationSettings
from placerec.localization.submap import are_inliers

# Odometry from a LiDAR errs as our registration does, so the two may agree although both drift. These are the least
# errors that any odometry is taken to have, in radians and metres: a random walk over 1 m, and a bias for each metre.
_MIN_WALK, _MIN_BIAS = np.repeat([1e-3, 0.015], 3), np.repeat([5e-5, 0.002], 3)
_UNMEASURED_WALK = np.repeat([5e-3, 0.05], 3)  # where the scans lie too far apart to tell
_CUT = np.repeat([1.0, 100.0], 3)  # the error of a step that is not known at all
_MIN_LENGTH = 0.05  # metres; without a floor, a turn on the spot would have no uncertainty
_BIAS_LENGTH = 100.0  # metres over which a bias is traded for a random walk, since a pose graph knows only that
_SAME_VIEW = 0.1  # Successive scans see the same sides of things, and register with this share of the usual variance.
_POOR_ODOMETRY = 12  # a median chi-squared of the residuals, twice what registration alone explains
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
        if (not near.trusted or was_reset) and earlier.scene.voxel == later.scene.voxel:
            (guess,) = guesses_from_above(earlier, later, 1)
            far = refine(earlier, later, guess, settings)
            # Among trees no pose agrees well, so the given step must also have far fewer inliers.
            ours, theirs = (overlap(earlier, later, each.T_target_source, strict=True) for each in (near, far))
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
            along = np.outer(ahead, ahead) / max(ahead @ ahead, _MIN_LENGTH**2)
            residual[3:] -= along @ residual[3:]
            covariance[3:, 3:] += along
        tilt = residual[:3] - (residual[:3] @ later.scene.up) * later.scene.up
        return cls(T_given, residual, covariance, np.append(tilt, np.zeros(3)))


def yaw_bias(steps: Sequence[Step]) -> np.ndarray:
    """The rotation vector by which the odometry errs for each metre, if nearly all these steps show it, else zero."""
    rates = [
        (step.residual - step.tilt)[:3] / max(np.linalg.norm(step.T_earlier_later[:3, 3]), _MIN_LENGTH)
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


@dataclass(frozen=True, eq=False)
class Drift:
    """The uncertainty of a trajectory of N poses. Registration's own errors count too, so it is an upper bound."""

    T_world_lidar: np.ndarray  # N×4×4
    variances: np.ndarray  # N-1×6: of each step's own error
    bias: np.ndarray  # (6,) the standard deviation of an error that all steps share, for each metre

    @classmethod
    def of(cls, T_world_lidar: np.ndarray, steps: Sequence[Step] | None = None) -> Self:
        """Without `steps`, the poses are taken to be as good as odometry gets."""
        lengths = _step_lengths(T_world_lidar)
        if steps is None:
            return cls(T_world_lidar, _MIN_WALK**2 * lengths[:, None], _MIN_BIAS)
        is_measured = np.array([step.residual is not None for step in steps], bool)
        residuals = np.array([np.zeros(6) if step.residual is None else step.residual for step in steps]).reshape(-1, 6)
        length = max(lengths[is_measured].sum(), 1)
        walk = np.sum(residuals**2, axis=0) / length + _MIN_WALK**2
        # Half of the error is spread evenly, and half stays where it was seen, as at a wheel's slip.
        variances = (walk * lengths[:, None] + residuals**2 + _MIN_WALK**2 * lengths[:, None]) / 2
        variances[~is_measured] += _UNMEASURED_WALK**2 * lengths[~is_measured, None]
        variances[[step.is_cut for step in steps]] = _CUT**2
        return cls(T_world_lidar, variances, np.hypot(residuals.sum(axis=0) / length, _MIN_BIAS))

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """…×6×6: the covariance of each second pose relative to its first, as a twist in the second's frame."""
        start, stop = int(min(first.min(), second.min())), int(max(first.max(), second.max()))
        T = np.linalg.inv(self.T_world_lidar[start]) @ self.T_world_lidar[start : stop + 1]
        jacobians, none = adjoint(T[1:]), np.zeros((1, 6, 6))
        walk = np.concatenate(
            [none, np.cumsum(jacobians * self.variances[start:stop, None] @ jacobians.swapaxes(-1, -2), axis=0)]
        )
        lever = np.concatenate([none, np.cumsum(jacobians * _step_lengths(T)[:, None, None], axis=0)]) * self.bias
        low, high = np.minimum(first, second) - start, np.maximum(first, second) - start
        shared = lever[high] - lever[low]
        result = moved_covariance(
            np.linalg.inv(T[second - start]), walk[high] - walk[low] + shared @ shared.swapaxes(-1, -2)
        )
        # A large turn moves a pose along an arc, which leaves the straight line that this covariance describes.
        turn, shift = (np.trace(result[..., part, part], axis1=-2, axis2=-1) for part in (slice(3), slice(3, 6)))
        result[..., 3:, 3:] += (turn * shift)[..., None, None] * np.eye(3)
        return result

    def edges(self, steps: Sequence[Step], share: float) -> np.ndarray:
        """The steps for a pose graph, if the odometry has that `share` of this variance.

        Each is a weighted mean of the odometry and the registration. So good odometry stays as it is, and poor
        odometry is mostly replaced. A tilt that all registrations share comes from the pattern of the beams on the
        ground, and is left out.
        """
        lengths = _step_lengths(self.T_world_lidar)
        misses = [chi_squared(step.residual, step.covariance) for step in steps if step.residual is not None]
        if misses and np.median(misses) > _POOR_ODOMETRY:  # Its errors may cancel over a loop, and still blur the map.
            share = 1.0
        variances = share * (self.variances + self.bias**2 * _BIAS_LENGTH * lengths[:, None])
        variances[[step.is_cut for step in steps]] = _CUT**2
        covariances, corrections = variances[:, None] * np.eye(6), np.zeros((len(steps), 6))
        tilt_bias = np.sum([step.tilt for step in steps], axis=0) / lengths.sum() if steps else 0
        for index, step in enumerate(steps):
            if step.is_replaced:
                covariances[index] = step.covariance
            elif step.residual is not None:
                gain = covariances[index] @ np.linalg.inv(covariances[index] + step.covariance)
                corrections[index] = gain @ (step.residual - tilt_bias * lengths[index])
                covariances[index] -= gain @ covariances[index]
        T_steps = np.array([step.T_earlier_later for step in steps]).reshape(-1, 4, 4) @ from_twist(corrections)
        rows = np.arange(len(steps))
        return edges_between(rows, rows + 1, STEP, T_steps, (covariances + covariances.swapaxes(-1, -2)) / 2)


def _step_lengths(T_world_lidar: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.diff(T_world_lidar[:, :3, 3], axis=0), axis=1).clip(min=_MIN_LENGTH)
