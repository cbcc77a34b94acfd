"""The step from one scan to the next: by the scans where they fix it, and by the robot's odometry elsewhere."""

import math
from dataclasses import dataclass

import numpy as np

from placerec.geometry.twists import to_twist
from placerec.geometry.voxels import lengths
from placerec.localization.registration import Guess, PreparedScan, between_levels, guesses_from_above, refine
from placerec.localization.tracking.belief import BIASES, Belief, isotropic, separation
from placerec.localization.tracking.icp import Alignment, Sample, align
from placerec.localization.tracking.voxel_map import VoxelMap

_PRIOR = isotropic(np.radians(5), 0.5)  # It is wide, so that the scans overrule a wheel that slips.
_KEPT_SCANS = 20  # The map of the latest scans forgets what so many of them have not seen.
_NEW_VIEW = np.radians(3), 0.2  # After this turn or these metres, a scan is added to that map.
_USUAL_OVERLAP, _MEMORY = 0.85, 0.2  # the share of inliers to expect at first, and the weight of each new scan in it
_SUDDEN_DROP = 0.12  # If the overlap falls by this much, the registration is tried from other guesses too.
_CLEARLY_BETTER = 0.1  # by how much the overlap must then rise
_MIN_OVERLAP = 0.35  # Below this, the scans do not show that they follow each other.
_CONTRADICTION = np.radians(10), 1.0  # So far apart, the odometry and the scans are two hypotheses.
_DRIFT = np.radians(0.2), 0.015  # of the scans' own odometry, over 1 m
_ACCELERATION = np.radians(3), 0.05  # how much one step may differ from the last, if nothing measures it
_SPEED_CHANGE = 0.3  # and the share by which the speed may change for good


@dataclass(frozen=True, eq=False)
class Motion:
    steps: list[Belief]  # `T_last_scan`. There is a second if the odometry and the scans contradict each other.
    is_continuous: bool = True  # whether the scan clearly follows the last
    is_sudden: bool = False  # whether it overlaps them much less than usual, as after a jump to a similar place


class ScanOdometry:
    def __init__(self) -> None:
        self.T_odometry_lidar = np.eye(4)
        self._errors = _OdometryErrors()
        self._map: VoxelMap | None = None
        self._key: tuple[PreparedScan, np.ndarray] | None = None  # the scan that was last added to it, and its pose
        self._overlap = _USUAL_OVERLAP

    def add(self, scan: PreparedScan, sample: Sample, T_given: np.ndarray | None, T_usual: np.ndarray) -> Motion:
        """`T_given` is the step by the robot's odometry, if it has any, and `T_usual` that at the last velocity."""
        guess = _unmeasured(T_usual) if T_given is None else self._errors.corrected(T_given)
        if sample.is_blind:
            motion = Motion([guess])
        elif self._key is None:
            motion = Motion([guess], is_continuous=False)
        else:
            motion = self._measure(scan, sample, guess, T_given)
        self.T_odometry_lidar = self.T_odometry_lidar @ motion.steps[0].T
        if not sample.is_blind:
            self._remember(scan, start_anew=not motion.is_continuous)
        return motion

    def _measure(self, scan: PreparedScan, sample: Sample, guess: Belief, T_given: np.ndarray | None) -> Motion:
        assert self._map and self._key
        key, T_last_key = self._key[0], np.linalg.inv(self.T_odometry_lidar) @ self._key[1]
        T_key_scan = np.linalg.inv(T_last_key) @ guess.T
        if T_given is not None and is_lift_ride(key, scan, T_key_scan):
            return Motion([guess])
        found = align(self._map, sample, self.T_odometry_lidar @ guess.T, _PRIOR)
        if found.share < self._overlap - _SUDDEN_DROP:
            other = max(self._from_other_guesses(scan, sample, T_key_scan), key=lambda each: each.share)
            found = other if other.share > max(found.share + _CLEARLY_BETTER, 0.6 * self._overlap) else found
        has_lost_structure = 10 * len(scan.scene.upright) < len(key.scene.upright) and sample.is_open_ground
        if found.share < _MIN_OVERLAP or has_lost_structure:
            return Motion([guess], is_continuous=False, is_sudden=True)
        is_sudden = found.share < self._overlap - _SUDDEN_DROP
        self._overlap += _MEMORY * (found.share - self._overlap)

        T_step = np.linalg.inv(self.T_odometry_lidar) @ found.T_map_scan
        drift = isotropic(*np.multiply(_DRIFT, math.sqrt(_length(T_step))))
        step = guess.corrected(T_step, found.kept, found.noise + drift)
        if T_given is None:
            return Motion([step], is_sudden=is_sudden)
        if (separation(guess.T, T_step) > _CONTRADICTION).any():
            return Motion([step, guess], is_sudden=is_sudden)
        # In a tunnel, a lorry ahead may pass for the world. So the pose is no surer than the two sources agree.
        step.biases[:, 1] = to_twist(np.linalg.inv(guess.T) @ T_step)
        if found.fixed == 6:
            self._errors.learn(T_given, T_step, step.biases[:, 1])
        return Motion([step], is_sudden=is_sudden)

    def _from_other_guesses(self, scan: PreparedScan, sample: Sample, T_key_scan: np.ndarray) -> list[Alignment]:
        """GICP reaches farther than `align`, and the view from above needs no guess at all."""
        assert self._map and self._key
        key, T_odometry_key = self._key
        guesses = [Guess(T_key_scan), Guess(np.eye(4))]
        guesses += guesses_from_above(key, scan, 2) if key.scene.voxel == scan.scene.voxel else []
        starts = [T_odometry_key @ refine(key, scan, guess).T_target_source for guess in guesses]
        return [align(self._map, sample, T, _PRIOR) for T in starts]

    def _remember(self, scan: PreparedScan, start_anew: bool) -> None:
        self._map = self._map or VoxelMap(scan.scene.voxel)
        if start_anew or self._map.voxel != scan.scene.voxel:
            self._map.forget()
            self._map.voxel, self._overlap = scan.scene.voxel, _USUAL_OVERLAP
        elif self._key and (separation(self._key[1], self.T_odometry_lidar) < _NEW_VIEW).all():
            return
        self._map.insert(scan.scene.points, self.T_odometry_lidar @ scan.scene.T_level_lidar.T)
        self._map.forget(keep=_KEPT_SCANS)
        self._key = scan, self.T_odometry_lidar


class _OdometryErrors:
    """How the robot's odometry errs, learned where the scans fix the whole step. It starts from poor wheel odometry."""

    _HORIZON = 100.0  # metres over which the evidence fades
    _MIN_SCALE_ERROR = 0.005  # A wheel's radius changes with the ground.

    def __init__(self) -> None:
        self._given = self._measured = 2.0  # metres
        self._squares = self._given * np.array([np.radians(1), 0.06]) ** 2

    def corrected(self, T_given: np.ndarray) -> Belief:
        T_step, walk = T_given.copy(), np.sqrt(self._squares / self._given)  # radians and metres over 1 m
        T_step[:3, 3] *= self._measured / self._given
        biases = np.zeros((6, BIASES))
        biases[3:, 0] = math.hypot(self._MIN_SCALE_ERROR, walk[1] / math.sqrt(self._given)) * _ahead(T_step)
        return Belief(T_step, isotropic(*walk * math.sqrt(_length(T_step))), biases)

    def learn(self, T_given: np.ndarray, T_step: np.ndarray, residual: np.ndarray) -> None:
        length = _length(T_given)
        fading, along = math.exp(-length / self._HORIZON), T_step[:3, 3] @ T_given[:3, 3] / length
        if length > _NEW_VIEW[1] / 10:  # At a stop, the scans' noise would pass for the odometry's.
            self._given, self._measured = fading * self._given + length, fading * self._measured + along
            self._squares = fading * self._squares + lengths(residual.reshape(2, 3)) ** 2


def is_lift_ride(earlier: PreparedScan, later: PreparedScan, T_given: np.ndarray) -> bool:
    *aside, up = between_levels(earlier, later, T_given)[:3, 3]
    return bool(abs(up) > max(1.5, np.hypot(*aside)))


def _unmeasured(T_usual: np.ndarray) -> Belief:
    biases = np.zeros((6, BIASES))
    biases[3:, 0] = _SPEED_CHANGE * _ahead(T_usual)
    return Belief(T_usual, isotropic(*_ACCELERATION), biases)


def _ahead(T_step: np.ndarray) -> np.ndarray:
    """The step's translation in the frame in which it ends."""
    return T_step[:3, 3] @ T_step[:3, :3]


def _length(T_step: np.ndarray) -> float:
    return max(math.hypot(*T_step[:3, 3]), 1e-6)
