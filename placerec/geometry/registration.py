"""The 6-DoF pose between two scenes: GICP from a pose found from above, and how far to trust it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import small_gicp

from placerec.geometry.agreement import agreement
from placerec.geometry.footprint import Footprint, PlanarPose
from placerec.geometry.scene import Scene
from placerec.geometry.voxels import thinned_to

TRUSTED_AGREEMENT = 0.18
WORTH_REFINING = 0.22  # a footprint's correlation
_NEIGHBOURS, _MOST_MOVING = 10, 2500
_ROUNDS = (4.0, 10), (1.5, 8)  # how many voxels apart a pair of points may lie, and iterations


@dataclass(frozen=True, eq=False)
class Registration:
    T_target_source: np.ndarray  # between the two LiDAR frames
    agreement: float

    @property
    def confidence(self) -> float:
        """From 0 to 1, and one half at the least agreement that is trusted. It is not a probability."""
        return self.agreement**3 / (self.agreement**3 + TRUSTED_AGREEMENT**3)

    @property
    def trusted(self) -> bool:
        return self.agreement >= TRUSTED_AGREEMENT


@dataclass(frozen=True, eq=False)
class Surface:
    """A scene, with what registration derives from it kept for the next pair."""

    scene: Scene

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint.of_scene(self.scene)

    @cached_property
    def _fixed(self) -> tuple[small_gicp.PointCloud, small_gicp.KdTree]:
        return _with_covariances(self.scene.points)

    @cached_property
    def _moving(self) -> small_gicp.PointCloud:
        return _with_covariances(thinned_to(self.scene.points, self.scene.voxel, _MOST_MOVING))[0]

    def refine(self, target: "Surface", guess: PlanarPose) -> Registration:
        """This surface's pose in the target, from one of its footprint's `poses_in`."""
        own, other = self.scene, target.scene
        if min(len(own.upright), len(other.upright)) < 2 * _NEIGHBOURS:
            return Registration(np.eye(4), 0.0)
        rise = 0.0
        if own.ground_height is not None and other.ground_height is not None:
            rise = other.ground_height - own.ground_height
        T_level = guess.matrix(rise)
        cloud, tree = target._fixed
        for voxels, iterations in _ROUNDS:
            T_level = small_gicp.align(
                cloud,
                self._moving,
                tree,
                T_level,
                max_correspondence_distance=voxels * own.voxel,
                max_iterations=iterations,
                translation_epsilon=0.01 * voxels * own.voxel,
            ).T_target_source
        return Registration(other.T_level_lidar.T @ T_level @ own.T_level_lidar, agreement(other, own, T_level))


def _with_covariances(points: np.ndarray) -> tuple[small_gicp.PointCloud, small_gicp.KdTree]:
    cloud = small_gicp.PointCloud(points.astype(np.float64))
    tree = small_gicp.KdTree(cloud)
    small_gicp.estimate_covariances(cloud, tree, _NEIGHBOURS)
    return cloud, tree
