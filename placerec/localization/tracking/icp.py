"""Point-to-plane ICP with a prior, which leaves the directions that the scene does not fix to that prior."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit
from scipy.linalg import eigh

from placerec.geometry.scene import Scene
from placerec.geometry.twists import from_twist
from placerec.geometry.voxels import lengths, voxel_labels
from placerec.localization.registration import PreparedScan
from placerec.localization.tracking.voxel_map import Surfaces, VoxelMap

_UPRIGHT, _FLAT = 800, 300  # points of a scan that are registered
_MIN_POINTS = 20  # Fewer upright ones say nothing.
_FLAT_WEIGHT = 0.1  # of a flat point in the share of inliers, since the ground fits almost anywhere
_NARROW = 0.75  # the length of the mean direction of points that fill about 150°
_MIN_OUTLIERS = 0.04  # the share that a scan is taken to have in any case
_MAX_ROUNDS = 10  # of finding correspondences
_KERNEL_VOXELS = 1.5, 0.8, 0.4, 0.4  # the widths of the robust kernel in the iterations of one round
_CONVERGED_VOXELS = 0.15  # A round that moves the points by less is the last.
_NOISE_VOXELS = 0.1  # of a point on a perfect plane
_LINE_VOXELS = 0.2  # Points that spread less than this across their line, as one beam's do, show no plane.
_DEPENDENT_POINTS = 4  # so many weigh as one against the prior
_CLUSTER_VOXELS = 10  # Points this close together err together.
_MAX_LEVERAGE = 0.6
_INFLATION = 1.5  # of the covariance, so that the 95% ellipsoid holds in simulation
_INLIER_VOXELS, _ON_PLANE_VOXELS = 1.5, 0.5  # how far an inlier may lie from a mapped point, and from its plane
# A motion is fixed if it moves this many points off their planes at this cosine or more.
_MIN_CONSTRAINTS, _MIN_COSINE = 8, 0.7


@dataclass(frozen=True, eq=False)
class Sample:
    """The points of a scan that are registered."""

    points: np.ndarray  # N×3 float32 in the LiDAR's frame, the upright ones first
    upright: int  # how many those are
    scan: PreparedScan

    @classmethod
    def of(cls, scene: Scene) -> "Sample":
        upright, flat = _spread(scene.upright, _UPRIGHT), _spread(scene.flat, _FLAT)
        points = np.concatenate([upright, flat]) @ scene.T_level_lidar[:3, :3].astype(np.float32)
        return cls(points, len(upright), PreparedScan(scene))

    @property
    def voxel(self) -> float:
        return self.scan.scene.voxel

    @property
    def is_blind(self) -> bool:
        return self.upright + _FLAT_WEIGHT * (len(self.points) - self.upright) < _MIN_POINTS

    @property
    def is_open_ground(self) -> bool:
        return self.upright < _MIN_POINTS and len(self.points) >= _FLAT

    @cached_property
    def is_narrow(self) -> bool:
        """Whether most of the points lie in one direction."""
        return math.hypot(*(self.points / lengths(self.points)[:, None]).mean(axis=0)) > _NARROW

    @cached_property
    def clusters(self) -> np.ndarray:
        return voxel_labels(self.points, _CLUSTER_VOXELS * self.voxel)[0]


@dataclass(frozen=True, eq=False)
class Alignment:
    """The pose's error is `kept` times the prior's error, plus noise. Errors are twists in the scan's frame."""

    T_map_scan: np.ndarray
    kept: np.ndarray  # 6×6: near 0 where the scene fixes the pose, and 1 where it does not
    noise: np.ndarray  # 6×6 covariance
    share: float  # of the points, the upright ones above all, that lie on a mapped surface
    fixed: int  # how many of the six degrees of freedom the scene fixes
    least_fixed: np.ndarray  # the direction of translation that it fixes least, as a unit vector
    firmness: float  # the mean squared cosine between that direction and the normals


def align(target: VoxelMap, sample: Sample, T_prior: np.ndarray, prior_covariance: np.ndarray) -> Alignment:
    """The likeliest `T_map_scan`, given a prediction and its 6×6 covariance."""
    points, voxel, prior = sample.points, target.voxel, np.linalg.inv(prior_covariance)
    T_map_scan, moved = T_prior, np.zeros(6)
    for _ in range(_MAX_ROUNDS):
        surfaces = target.surfaces(points, T_map_scan)
        is_plane = surfaces.spreads[:, 1] > (_LINE_VOXELS * voxel) ** 2
        jacobian, hessian, metric = _linearise(points, surfaces.normals, _kernel(surfaces.residuals, voxel) * is_plane)
        projection, fixed = _fixed_directions(points, surfaces, is_plane, hessian, metric, voxel)
        weights = np.where(is_plane, 1, 0.2) / ((_NOISE_VOXELS * voxel) ** 2 + surfaces.spreads[:, 0])
        jacobian, step = jacobian @ projection, np.zeros(6)
        for width in _KERNEL_VOXELS:
            residuals = surfaces.residuals + jacobian @ step
            weighted = jacobian.T * (weights * _kernel(residuals, width * voxel) / _DEPENDENT_POINTS)
            posterior = np.linalg.inv(weighted @ jacobian + prior)
            step -= posterior @ (weighted @ residuals + prior @ (moved + step))
        T_map_scan, moved = T_map_scan @ from_twist(step[None])[0], moved + step
        if step @ metric @ step < (_CONVERGED_VOXELS * voxel) ** 2:
            break

    # The sandwich estimator: each cluster's pull on the pose shows how much such a cluster errs.
    residuals = surfaces.residuals + jacobian @ step
    influences = posterior @ weighted
    pulls = np.array([np.bincount(sample.clusters, row) for row in influences * residuals])
    # A cluster with much leverage has drawn the pose towards itself, and so hides its error.
    pulls = pulls / (1 - np.bincount(sample.clusters, (influences.T * jacobian).sum(axis=1)).clip(0, _MAX_LEVERAGE))
    inliers = (surfaces.distances < _INLIER_VOXELS * voxel) & (np.abs(residuals) < _ON_PLANE_VOXELS * voxel)
    inliers &= surfaces.normals.any(axis=1) | (surfaces.distances < voxel)
    share = np.average(inliers, weights=np.where(np.arange(len(points)) < sample.upright, 1, _FLAT_WEIGHT))
    firmnesses, directions = np.linalg.eigh(hessian[3:, 3:])
    noise = _INFLATION * pulls @ pulls.T
    return Alignment(T_map_scan, posterior @ prior, noise, float(share), fixed, directions[:, 0], firmnesses[0])


def lag_behind(better: float, share: float) -> float:
    """The logarithm of how many times as many outliers `share` leaves. So 0.95 is further from 1 than 0.7 from 0.8."""
    return math.log((1 - share + _MIN_OUTLIERS) / (1 - better + _MIN_OUTLIERS))


def _fixed_directions(
    points: np.ndarray, surfaces: Surfaces, is_plane: np.ndarray, hessian: np.ndarray, metric: np.ndarray, voxel: float
) -> tuple[np.ndarray, int]:
    """The 6×6 projection onto the motions that the scene fixes, and how many those are.

    The noise in the normals of a corridor's walls adds up to a false constraint along it. So only points that a
    motion moves clearly off their plane count, as in X-ICP (Tuna et al., 2024).
    """
    metric = metric + 1e-9 * np.eye(6)
    motions = eigh(hessian, metric, check_finite=False)[1]  # Each moves the points by 1 m, as a root mean square.
    on_plane = is_plane & (np.abs(surfaces.residuals) < 2 * voxel)
    fixed = motions[:, _constraints(points, surfaces.normals, on_plane, motions.T.copy()) >= _MIN_CONSTRAINTS]
    return fixed @ fixed.T @ metric, fixed.shape[1]


def _kernel(residuals: np.ndarray, width: float) -> np.ndarray:
    """The weights of the Geman-McClure kernel."""
    return (width**2 / (width**2 + residuals**2)) ** 2


def _spread(points: np.ndarray, count: int) -> np.ndarray:
    return points if len(points) <= count else points[np.arange(count) * len(points) // count]


@njit(cache=True, nogil=True)
def _linearise(
    points: np.ndarray, normals: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The residuals' N×6 Jacobian, and two 6×6 mean squares of how far a twist moves points: off plane, and in all."""
    jacobian, hessian, moments = np.empty((len(points), 6)), np.zeros((6, 6)), np.zeros((4, 4))
    for index in range(len(points)):
        x, y, z = np.float64(points[index, 0]), np.float64(points[index, 1]), np.float64(points[index, 2])
        a, b, c = normals[index, 0], normals[index, 1], normals[index, 2]
        row, point = (y * c - z * b, z * a - x * c, x * b - y * a, a, b, c), (x, y, z, 1.0)
        for i in range(6):
            jacobian[index, i] = row[i]
            for j in range(6):
                hessian[i, j] += weights[index] * row[i] * row[j]
        for i in range(4):
            for j in range(4):
                moments[i, j] += weights[index] * point[i] * point[j]
    total, metric = moments[3, 3] + 1e-9, np.zeros((6, 6))
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        metric[i, i], metric[3 + i, 3 + i] = (moments[j, j] + moments[k, k]) / total, 1
        metric[i, j] = metric[j, i] = -moments[i, j] / total
        metric[i, 3 + j] = metric[3 + j, i] = -moments[k, 3] / total
        metric[j, 3 + i] = metric[3 + i, j] = moments[k, 3] / total
    return jacobian, hessian / total, metric


@njit(cache=True, nogil=True)
def _constraints(points: np.ndarray, normals: np.ndarray, on_plane: np.ndarray, motions: np.ndarray) -> np.ndarray:
    """For each of M twists, how many points it moves clearly off their planes."""
    counts = np.zeros(len(motions), np.int64)
    for index in range(len(points)):
        if on_plane[index]:
            x, y, z = points[index, 0], points[index, 1], points[index, 2]
            for m in range(len(motions)):
                dx = motions[m, 1] * z - motions[m, 2] * y + motions[m, 3]
                dy = motions[m, 2] * x - motions[m, 0] * z + motions[m, 4]
                dz = motions[m, 0] * y - motions[m, 1] * x + motions[m, 5]
                off = normals[index, 0] * dx + normals[index, 1] * dy + normals[index, 2] * dz
                counts[m] += off * off > _MIN_COSINE**2 * max(dx * dx + dy * dy + dz * dz, 0.25)
    return counts
