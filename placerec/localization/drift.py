"""How the errors of a drive's odometry build up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from placerec.geometry.twists import adjoint, chi_squared, from_twist, moved_covariance
from placerec.localization.pose_graph import STEP, edges_between
from placerec.localization.steps import MIN_LENGTH, Step
from placerec.localization.storage.disk_array import with_room

# Odometry from a LiDAR errs as our registration does, so the two may agree although both drift. These are the least
# errors that any odometry is taken to have, in radians and metres: a random walk over 1 m, and a bias for each metre.
_MIN_WALK, _MIN_BIAS = np.repeat([1e-3, 0.015], 3), np.repeat([5e-5, 0.002], 3)
_UNMEASURED_WALK = np.repeat([5e-3, 0.05], 3)  # where the scans lie too far apart to tell
_CUT = np.repeat([1.0, 100.0], 3)  # the error of a step that is not known at all
_BIAS_LENGTH = 100.0  # metres over which a bias is traded for a random walk, since a pose graph knows only that
_POOR_ODOMETRY = 12  # a median chi-squared of the residuals, twice what registration alone explains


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
        own, exposures, evidence = _step_errors(steps, lengths)
        walk, bias = _shared_errors(evidence)
        return cls(T_world_lidar, own + exposures[:, None] * walk, bias)

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """…×6×6: the covariance of each second pose relative to its first, as a twist in the second's frame."""
        start, stop = int(min(first.min(), second.min())), int(max(first.max(), second.max()))
        T = np.linalg.inv(self.T_world_lidar[start]) @ self.T_world_lidar[start : stop + 1]
        terms = _drift_terms(T, self.variances[start:stop, None])
        lever, walk = _sums_between(
            np.cumsum(np.concatenate([np.zeros((1, 2, 6, 6)), terms]), axis=0), first - start, second - start
        )
        return _relative_covariance(T[second - start], walk, lever * self.bias)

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


class GrowingDrift:
    """`Drift.of` for a trajectory that grows. It keeps running sums, so that no call costs more on a long one."""

    def __init__(self) -> None:
        self.T_world_lidar = np.empty((0, 4, 4))
        self._T_first_world = np.eye(4)  # UTM coordinates would cost the sums their precision.
        self._evidence = np.zeros((3, 6))
        # Up to each pose: the lever, the steps' own walk, and the walk for a unit of each of the shared variances.
        self._sums = np.zeros((1, 8, 6, 6))

    def extend(self, T_world_lidar: np.ndarray, steps: Sequence[Step]) -> None:
        """Take the whole trajectory so far, and its steps. Those that it already has must not have changed."""
        known, self.T_world_lidar = max(len(self.T_world_lidar) - 1, 0), T_world_lidar
        if not known:
            self._T_first_world = np.linalg.inv(T_world_lidar[0])
        if len(self._sums) < len(T_world_lidar):
            self._sums = with_room(self._sums[: known + 1], len(T_world_lidar) - known)
        T = self._T_first_world @ T_world_lidar[known:]
        own, exposures, evidence = _step_errors(steps[known:], _step_lengths(T))
        terms = _drift_terms(T, np.concatenate([own[:, None], exposures[:, None, None] * np.eye(6)], axis=1))
        self._sums[known + 1 : len(T_world_lidar)] = self._sums[known] + np.cumsum(terms, axis=0)
        self._evidence += evidence

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """As `Drift.between`."""
        sums, (walk, bias) = _sums_between(self._sums, first, second), _shared_errors(self._evidence)
        T_first_second = self._T_first_world @ self.T_world_lidar[second]
        return _relative_covariance(T_first_second, sums[1] + np.einsum("k,k...", walk, sums[2:]), sums[0] * bias)


def _step_errors(steps: Sequence[Step], lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The N×6 variances that steps have by themselves, their N shares of the walk that all have, and its evidence.

    That is 3×6 sums over the measured steps: of their residuals, of the squares, and of their lengths.
    """
    is_measured = np.array([step.residual is not None for step in steps], bool)
    is_cut = np.array([step.is_cut for step in steps], bool)
    residuals = np.array([np.zeros(6) if step.residual is None else step.residual for step in steps]).reshape(-1, 6)
    # Half of the error is spread evenly, and half stays where it was seen, as at a wheel's slip.
    own = (residuals**2 + _MIN_WALK**2 * lengths[:, None]) / 2 + _UNMEASURED_WALK**2 * (lengths * ~is_measured)[:, None]
    own[is_cut] = _CUT**2
    evidence = np.array([residuals.sum(axis=0), (residuals**2).sum(axis=0), np.full(6, lengths @ is_measured)])
    return own, lengths / 2 * ~is_cut, evidence


def _shared_errors(evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a metre of travel: the variance of the random walk, and the standard deviation of the bias."""
    mean, mean_square = evidence[:2] / max(evidence[2, 0], 1)
    return mean_square + _MIN_WALK**2, np.hypot(mean, _MIN_BIAS)


def _drift_terms(T: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """N×(1+K)×6×6, for the steps between N+1 poses: the lever of a bias, then the walk by each of N×K×6 variances."""
    jacobians = adjoint(T[1:])[:, None]
    walks = jacobians * variances[:, :, None] @ jacobians.swapaxes(-1, -2)
    return np.concatenate([jacobians * _step_lengths(T)[:, None, None, None], walks], axis=1)


def _sums_between(sums: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """K×…×6×6 from N×K×6×6 running sums."""
    return np.moveaxis(sums[np.maximum(first, second)] - sums[np.minimum(first, second)], -3, 0)


def _relative_covariance(T_second: np.ndarray, walk: np.ndarray, shared: np.ndarray) -> np.ndarray:
    result = moved_covariance(np.linalg.inv(T_second), walk + shared @ shared.swapaxes(-1, -2))
    # A large turn moves a pose along an arc, which leaves the straight line that this covariance describes.
    turn, shift = (np.trace(result[..., part, part], axis1=-2, axis2=-1) for part in (slice(3), slice(3, 6)))
    result[..., 3:, 3:] += (turn * shift)[..., None, None] * np.eye(3)
    return result


def _step_lengths(T_world_lidar: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.diff(T_world_lidar[:, :3, 3], axis=0), axis=1).clip(min=MIN_LENGTH)
