"""Random changes to a scan that imitate another visit to its place."""

from dataclasses import dataclass

import numpy as np

from placerec.errors import ConfigError
from placerec.geometry.transforms import pose, rotation_from_rpy, transform_points


@dataclass(frozen=True)
class Augmentation:
    """Upper bounds of the random changes. All zero means none.

    Attributes:
        yaw: Degrees of turn about z, either way.
        tilt: Degrees of roll and of pitch, either way.
        shift: Metres that the viewpoint moves in the x-y plane.
        dropout: Share of the points that is lost.
        occlusion: Degrees of azimuth that are hidden.
        stretch: Relative change of a whole batch's width and height. It turns known places into new ones.
    """

    yaw: float = 0.0
    tilt: float = 0.0
    shift: float = 0.0
    dropout: float = 0.0
    occlusion: float = 0.0
    stretch: float = 0.0

    def __post_init__(self) -> None:
        if min(vars(self).values()) < 0 or max(self.dropout, self.stretch, self.occlusion / 360) >= 1:
            raise ConfigError(f"{self}: use no negative value, shares under 1 and an occlusion under 360°.")

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def draw_stretch(self, rng: np.random.Generator) -> np.ndarray:
        """A 4×4 scaling. Frames that are compared with each other must share one."""
        width, height = np.exp(rng.uniform(-self.stretch, self.stretch, 2))
        return np.diag([width, width, height, 1])

    def draw_viewpoint(self, rng: np.random.Generator) -> np.ndarray:
        """`T_view_lidar`."""
        angles = np.radians(rng.uniform(-1, 1, 3) * (self.tilt, self.tilt, self.yaw))
        direction, distance = rng.uniform(0, 2 * np.pi), self.shift * np.sqrt(rng.random())
        return pose(rotation_from_rpy(angles), distance * np.array([np.cos(direction), np.sin(direction), 0]))

    def apply(self, points: np.ndarray, T_view_lidar: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The N×4 points that remain, in the view's frame."""
        keep = rng.random(len(points), np.float32) >= rng.uniform(0, self.dropout)
        if self.occlusion:
            start, span = rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(0, self.occlusion))
            keep &= (np.arctan2(points[:, 1], points[:, 0]) - start) % (2 * np.pi) >= span
        return transform_points(T_view_lidar, points.compress(keep, axis=0))
