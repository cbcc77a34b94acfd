"""The step from one scan to the next: by the scans where they fix it, and by the robot's odometry elsewhere."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from placerec.geometry.transforms import pose, separation
from placerec.geometry.twists import to_twist
from placerec.localization.registration import Guess, PreparedScan, guesses_from_above, refine
from placerec.localization.steps import is_lift_ride
from placerec.localization.tracking.belief import Belief, isotropic
from placerec.localization.tracking.icp import Alignment, Sample, align, lag_behind
from placerec.localization.tracking.step_models import ConstantVelocity, GivenOdometry, length_of
from placerec.localization.tracking.voxel_map import VoxelMap

_PRIOR = isotropic(np.radians(5), 0.5)  # It is wide, so that the scans overrule a wheel that slips.
_BASIN = np.array([np.radians(5), 0.5])  # From farther away, `align` may end in a wrong minimum.
_SHIFTS = -2.0, -1.0, 1.0, 2.0  # metres along the least fixed direction, from which it then starts too
_FIRM = 0.06  # In a scene that is less firm, as in a corridor, a wrong minimum fits the map too.
_KEPT_SCANS = 20  # The map of the latest scans forgets what so many of them have not seen.
_NEW_VIEW = np.radians(3), 0.2  # After this turn or these metres, a scan is added to that map.
_USUAL_OVERLAP, _MEMORY = 0.85, 0.2  # the share of inliers to expect at first, and the weight of each new scan in it
_SUDDEN_LAG = 0.25  # behind that usual overlap, as after a jump to a similar place
_SUDDEN_DROP = 0.12  # in the overlap, as after a failed registration
_CLEARLY_BETTER = 0.1  # A step whose overlap is within this of the best one's is a hypothesis too.
_CONFIRMING_OVERLAP = 0.45  # This will do if the odometry agrees.
_MIN_OVERLAP = 0.35  # Below this, the scans do not show that they follow each other.
_SLACK = np.array([np.radians(3), 0.5])  # by which a step may lie outside the uncertainty of the odometry
_AS_PREDICTED = np.radians(0.7), 0.12  # Most steps of good odometry are this close to the truth.
_DRIFT = np.array([np.radians(0.2), 0.015])  # of the scans' own odometry, over 1 m


@dataclass(frozen=True, eq=False)
class Motion:
    steps: list[Belief]  # `T_last_scan`, the likeliest first. The map must decide if there are several.
    is_continuous: bool = True  # whether the scan clearly follows the last
    is_sudden: bool = False  # whether it overlaps them much less than usual, as after a jump to a similar place
    is_measured: bool = False  # whether the scans fix all of the first step
    guess: Belief | None = None  # the step that was predicted, if the scan was registered to earlier ones
    has_odometry: bool = False  # whether the robot's odometry predicted it

    def is_corroborated(self, T_step: np.ndarray) -> bool:
        """Whether the robot's odometry agrees with a step, and the scans propose no other."""
        return self.has_odometry and len(self.steps) == 1 and not self.is_surprising(T_step)

    def is_surprising(self, T_step: np.ndarray) -> bool:
        """Whether the robot's odometry rules the step out, so that one of the two is at fault."""
        return self.has_odometry and self.guess is not None and not self.guess.allows(T_step, _SLACK)

    def is_as_predicted(self, T_step: np.ndarray) -> bool:
        """A vehicle that was carried to a similar place is hardly ever set down so exactly."""
        return (
            self.is_continuous
            and self.guess is not None
            and bool((separation(self.guess.T, T_step) < _AS_PREDICTED).all())
        )


class ScanOdometry:
    """For each scan, `measure` proposes steps, and `advance` takes the one that turns out to be right."""

    def __init__(self) -> None:
        self.T_odometry_lidar = np.eye(4)
        self._given, self._usual = GivenOdometry(), ConstantVelocity()
        self._map = VoxelMap(math.nan)
        self._key: tuple[PreparedScan, np.ndarray] | None = None  # the scan that was last added to it, and its pose
        self._overlap = _USUAL_OVERLAP

    def measure(
        self, sample: Sample, T_given: np.ndarray | None, T_usual: np.ndarray, fits_map: Callable[[Belief], bool]
    ) -> Motion:
        """`T_given` is the step by the robot's odometry, if it has any, and `T_usual` that at the last velocity.

        `fits_map` says whether the map bears a step out, which spares the search for others.
        """
        guess = self._usual.predict(T_usual) if T_given is None else self._given.predict(T_given)
        if sample.is_blind or self._key is None:
            return Motion([guess], is_continuous=sample.is_blind)
        key, T_key_scan = self._key[0], np.linalg.inv(self._key[1]) @ self.T_odometry_lidar @ guess.T
        if T_given is not None and is_lift_ride(key, sample.scan, T_key_scan):
            self._key = None  # The scans of two like storeys would claim that nothing has happened.
            return Motion([guess])

        found = [first := align(self._map, sample, self.T_odometry_lidar @ guess.T, _PRIOR)]
        is_suspect = self._is_suspect(first, guess, is_given=T_given is not None)
        if is_suspect and not (first.firmness > _FIRM and fits_map(self._step(guess, first))):
            found = self._with_alternatives(first, sample, T_key_scan)
        has_lost_structure = sample.is_open_ground and 10 * sample.upright < len(key.scene.upright)
        if found[0].share < _MIN_OVERLAP or has_lost_structure:
            return Motion([guess], is_continuous=False, is_sudden=True, guess=guess, has_odometry=T_given is not None)
        is_sudden = lag_behind(self._overlap, found[0].share) > _SUDDEN_LAG
        self._overlap += _MEMORY * (found[0].share - self._overlap)
        steps = [self._step(guess, each) for each in found]
        if all((separation(guess.T, step.T) > 2 * _BASIN).any() for step in steps):
            steps.append(guess)
        elif T_given is not None and len(steps) == 1:
            # In a tunnel, a lorry ahead may pass for the world. So the pose is no surer than the two sources agree.
            steps[0].biases[:, 1] = to_twist(np.linalg.inv(guess.T) @ steps[0].T)
        return Motion(steps, True, is_sudden, found[0].fixed == 6, guess, T_given is not None)

    def advance(
        self, sample: Sample, motion: Motion, T_step: np.ndarray, T_given: np.ndarray | None, T_usual: np.ndarray
    ) -> None:
        if motion.is_measured and T_given is None:
            self._usual.learn(T_usual, T_step)
        elif motion.is_measured and T_given is not None and len(motion.steps) == 1:
            self._given.learn(T_given, T_step)
        self.T_odometry_lidar, scene = self.T_odometry_lidar @ T_step, sample.scan.scene
        if sample.is_blind:
            return
        if self._key is None or not motion.is_continuous or self._map.voxel != scene.voxel:
            self._map.forget()
            self._map.voxel, self._overlap = scene.voxel, _USUAL_OVERLAP
        elif (separation(self._key[1], self.T_odometry_lidar) < _NEW_VIEW).all():
            return
        self._map.insert(scene.points, self.T_odometry_lidar @ scene.T_level_lidar.T)
        self._map.forget(keep=_KEPT_SCANS)
        self._key = sample.scan, self.T_odometry_lidar

    def _is_suspect(self, found: Alignment, guess: Belief, is_given: bool) -> bool:
        """Whether the registration may have ended in a wrong minimum."""
        surprise = (separation(self.T_odometry_lidar @ guess.T, found.T_map_scan) / _BASIN).max()
        # The beams' own pattern fits best if the sensor has not moved. So a step that the odometry confirms stands.
        if is_given and surprise < 2 and found.share > _CONFIRMING_OVERLAP:
            return False
        is_vague = math.sqrt(guess.noise[3, 3]) > _BASIN[1] / 2
        return found.share < self._overlap - _SUDDEN_DROP or (found.fixed == 6 and (surprise > 1 or is_vague))

    def _with_alternatives(self, first: Alignment, sample: Sample, T_key_scan: np.ndarray) -> list[Alignment]:
        """The distinct poses that fit about equally well, best first."""
        starts = self._far_starts(sample.scan, T_key_scan) if first.share < self._overlap - _SUDDEN_DROP else []
        found = [first, *(align(self._map, sample, T, _PRIOR) for T in starts)]
        best = max(found, key=lambda each: each.share)
        if best.fixed == 6:
            starts = [best.T_map_scan @ pose(np.eye(3), shift * best.least_fixed) for shift in _SHIFTS]
            found += [align(self._map, sample, T, _PRIOR) for T in starts]
        found.sort(key=lambda each: -each.share - (each is first) * _CLEARLY_BETTER / 3)
        # Along a corridor, the beams' pattern favours a step that is too short, so the overlap says less.
        least = found[0].share - _CLEARLY_BETTER * (1 if best.firmness > _FIRM else 3)
        distinct: list[Alignment] = []
        for each in found:
            is_new = all((separation(each.T_map_scan, other.T_map_scan) > _BASIN).any() for other in distinct)
            if is_new and (each.share > least or (each is first and first.share > _MIN_OVERLAP)):
                distinct.append(each)
        return distinct

    def _far_starts(self, scan: PreparedScan, T_key_scan: np.ndarray) -> list[np.ndarray]:
        """GICP reaches farther than `align`, and the view from above needs no guess at all."""
        assert self._key
        key, T_odometry_key = self._key
        guesses = [Guess(T_key_scan), Guess(np.eye(4))]
        guesses += guesses_from_above(key, scan, 2) if key.scene.voxel == scan.scene.voxel else []
        return [T_odometry_key @ refine(key, scan, guess).T_target_source for guess in guesses]

    def _step(self, guess: Belief, found: Alignment) -> Belief:
        T_step = np.linalg.inv(self.T_odometry_lidar) @ found.T_map_scan
        return guess.corrected(T_step, found.kept, found.noise + isotropic(*_DRIFT * math.sqrt(length_of(T_step))))
