"""The 6-DoF pose between two scans: a guess from above, refined by GICP (Segal et al., 2009), and its agreement."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from placerec.geometry.footprint import Footprint
from placerec.geometry.scene import Scene, ThinnedScan, choose_voxel
from placerec.geometry.twists import moved_covariance
from placerec.geometry.voxels import downsample_to
from placerec.localization.agreement import agreement
from placerec.localization.gicp import THINNESS, Discs, align
from placerec.localization.settings import DEFAULT_SETTINGS, LocalizationSettings
from placerec.methods.preprocessing import as_points

_MIN_UPRIGHT = 20  # points, with fewer of which a scan is not registered
_MAX_SOURCE_POINTS = 2500  # GICP's time grows with them
_ROUNDS = (4.0, 10), (1.5, 8)  # coarse, then fine: how many voxels apart partners may lie, and the iterations
_PLANE_WEIGHT = 0.5 / THINNESS  # the weight that GICP gives a distance between two planes
_POINT_NOISE_VOXELS, _INDEPENDENT_POINTS = 0.25, 30  # a scan fixes a pose as well as so many points with that noise


@dataclass(frozen=True, eq=False)
class PreparedScan:
    """A levelled scan. It keeps what registration derives from it, for the next pair."""

    scene: Scene

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint.of_scene(self.scene)

    @cached_property
    def as_target(self) -> Discs:
        return Discs.of(self.scene.points)

    @cached_property
    def as_source(self) -> Discs:
        points = downsample_to(self.scene.points, self.scene.voxel, _MAX_SOURCE_POINTS)
        return self.as_target if points is self.scene.points else Discs.of(points)

    def __getstate__(self) -> dict[str, Scene]:
        return {"scene": self.scene}  # What is derived from it is several times as large.


@dataclass(frozen=True, eq=False)
class Guess:
    """A rough pose between two LiDAR frames. One from odometry or a tracker needs only the pose."""

    T_target_source: np.ndarray
    correlation: float = 1.0  # of the two footprints at this pose
    has_height: bool = True  # a view from above shows none


@dataclass(frozen=True, eq=False)
class Registration:
    T_target_source: np.ndarray  # between the two LiDAR frames
    agreement: float
    min_agreement: float
    covariance: np.ndarray = field(default_factory=lambda: np.eye(6))  # of a twist in the source's frame

    @property
    def confidence(self) -> float:
        """From 0 to 1, and one half at the least agreement that is trusted. It is not a probability."""
        return self.agreement**3 / (self.agreement**3 + self.min_agreement**3)

    @property
    def trusted(self) -> bool:
        return self.agreement >= self.min_agreement


def register(target: np.ndarray, source: np.ndarray, settings: LocalizationSettings = DEFAULT_SETTINGS) -> Registration:
    """The pose between two N×4 or N×3 scans, with no initial guess. Use it only if it is `trusted`."""
    scans = [as_points(scan, allow_empty=True) for scan in (target, source)]
    voxel = choose_voxel(scans)
    fixed, moving = (prepare(scan, voxel) for scan in scans)
    guesses = guesses_from_above(fixed, moving)[: settings.max_tries]
    results = [
        refine(fixed, moving, each, settings) for each in guesses if each.correlation >= settings.min_correlation
    ]
    return max(results, key=lambda each: each.agreement, default=Registration(np.eye(4), 0.0, settings.min_agreement))


def prepare(points: np.ndarray, voxel: float) -> PreparedScan:
    """N×4 valid points, downsampled and levelled by the ground that they show."""
    return PreparedScan(ThinnedScan.of(points, voxel).levelled())


def guesses_from_above(
    target: PreparedScan, source: PreparedScan, count: int | None = None, near: tuple[np.ndarray, float] | None = None
) -> list[Guess]:
    """The likeliest poses by the two footprints, best first.

    `near` is an expected `R_target_source`, and the radians from its yaw beyond which poses are left out.
    """
    T_target_level, T_level_source = target.scene.T_level_lidar.T, source.scene.T_level_lidar
    yaw, max_turn = 0.0, math.inf
    if near:
        R = T_target_level[:3, :3].T @ near[0] @ T_level_source[:3, :3].T
        yaw, max_turn = math.atan2(R[1, 0] - R[0, 1], R[0, 0] + R[1, 1]), near[1]
    return [
        Guess(T_target_level @ planar.matrix() @ T_level_source, planar.score, has_height=False)
        for planar in source.footprint.poses_in(target.footprint, yaw, max_turn)[:count]
    ]


def between_levels(target: PreparedScan, source: PreparedScan, T_target_source: np.ndarray) -> np.ndarray:
    """A pose between two LiDAR frames as one between their level frames."""
    return target.scene.T_level_lidar @ T_target_source @ source.scene.T_level_lidar.T


def refine(
    target: PreparedScan, source: PreparedScan, guess: Guess, settings: LocalizationSettings = DEFAULT_SETTINGS
) -> Registration:
    """GICP from the guess, and how well the scans agree where it ends."""
    fixed, moving = target.scene, source.scene
    if min(len(fixed.upright), len(moving.upright)) < _MIN_UPRIGHT:
        return Registration(np.eye(4), 0.0, settings.min_agreement)
    T_level = between_levels(target, source, guess.T_target_source)
    if not guess.has_height and fixed.ground_height is not None and moving.ground_height is not None:
        T_level[2, 3] = fixed.ground_height - moving.ground_height
    for voxels, iterations in _ROUNDS:
        T_level, hessian = align(target.as_target, source.as_source, T_level, voxels * moving.voxel, iterations)
    T_target_source = fixed.T_level_lidar.T @ T_level @ moving.T_level_lidar
    covariance = moved_covariance(moving.T_level_lidar.T, _covariance(hessian, moving.voxel))
    return Registration(T_target_source, agreement(fixed, moving, T_level), settings.min_agreement, covariance)


def _covariance(hessian: np.ndarray, voxel: float) -> np.ndarray:
    """GICP's Hessian says which directions the geometry fixes. Its scale is ours, since points err together."""
    information = hessian / _PLANE_WEIGHT
    return (_POINT_NOISE_VOXELS * voxel) ** 2 * np.linalg.inv(_INDEPENDENT_POINTS * information + 1e-6 * np.eye(6))
