"""A drive as a made-up second visit would have seen it, for evaluating where there is no real one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from placerec.datasets.drive import Drive, Source
from placerec.geometry.augmentation import Augmentation
from placerec.geometry.camera import Camera

SECOND_VISIT = Augmentation(yaw=180, tilt=3, shift=2.5, dropout=0.3, occlusion=30)


@dataclass(frozen=True, eq=False)
class _Revisited(Source):
    original: Source

    def T_view_lidar(self, row: int) -> np.ndarray:
        return SECOND_VISIT.draw_viewpoint(np.random.default_rng([row, 0]))

    def points(self, row: int) -> np.ndarray:
        rng = np.random.default_rng([row, 1])
        return SECOND_VISIT.apply(self.original.points(row), self.T_view_lidar(row), rng)

    def cameras(self, row: int) -> Sequence[Camera]:
        T_lidar_view = np.linalg.inv(self.T_view_lidar(row))
        return [replace(c, T_camera_lidar=c.T_camera_lidar @ T_lidar_view) for c in self.original.cameras(row)]

    def fingerprint(self, row: int) -> str:
        return f"{SECOND_VISIT}:{row}:{self.original.fingerprint(row)}"


def augmented_drive(drive: Drive) -> Drive:
    """Every frame moved, turned, thinned and partly hidden, always in the same way, with its new pose."""
    source = _Revisited(drive.source)
    T_lidar_view = np.linalg.inv([source.T_view_lidar(int(row)) for row in drive.rows])
    return replace(drive, source=source, T_world_lidar=drive.T_world_lidar @ T_lidar_view)
