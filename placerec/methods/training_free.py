"""The training-free method's descriptor. It needs neither torch nor Lightning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from placerec.datasets.drive import Frame
from placerec.errors import require_positive
from placerec.geometry.camera import Camera
from placerec.geometry.footprint import CELL_VOXELS, Footprint
from placerec.geometry.ring_descriptor import LENGTH, ring_descriptor
from placerec.geometry.scene import OUTDOOR_VOXEL, ThinnedScan
from placerec.methods.preprocessing import Preprocessor, UnusableFrame, as_points, checked_scans


def footprint_of(frame: Frame, voxel: float) -> tuple[Footprint, np.ndarray]:
    """The BEV spectrum of the frame's gravity-aligned points, or of its ready-made BEV, and `T_level_lidar`."""
    if frame.bev is None:
        scene = ThinnedScan.of(frame.points, voxel).levelled()
        return Footprint.of_scene(scene), scene.T_level_lidar
    reach = frame.sensor.projection.max_range if frame.sensor else voxel * len(frame.bev) / 2
    return Footprint.of_image(frame.bev, 2 * reach / len(frame.bev)), np.eye(4)


@dataclass(frozen=True)
class FourierDescriptor(Preprocessor):
    """What a scan's BEV and its spectrum show on rings, in a form that is invariant to yaw."""

    voxel: float = OUTDOOR_VOXEL

    name = "training_free"
    accepts_bev = True
    cacheable = False  # computing it costs about as much as reading it back

    def __post_init__(self) -> None:
        require_positive(self, "voxel")

    def __call__(self, frame: Frame) -> np.ndarray:
        if not (descriptor := self._descriptor(frame)).any():
            raise UnusableFrame("shows nothing but flat ground")
        return descriptor

    def blank(self) -> np.ndarray:
        return np.zeros(LENGTH, np.float32)

    def describe(self, points: np.ndarray, cameras: Sequence[Camera] = (), *, exact: bool = False) -> np.ndarray:
        """One N×4 or N×3 scan's descriptor: 1-D float32 of unit length, or zero if it has no upright points."""
        return self._descriptor(Frame(as_points(points)))

    def describe_batch(self, scans: Iterable[np.ndarray], cameras: object = None, *, exact: bool = False) -> np.ndarray:
        """`describe` for each of one or more scans: B×D."""
        return np.stack([self.describe(scan) for scan in checked_scans(scans)])

    def _descriptor(self, frame: Frame) -> np.ndarray:
        if frame.bev is not None:
            image, _ = footprint_of(frame, self.voxel)
            return ring_descriptor(image.points, image.cell / CELL_VOXELS, image.weights)
        scene = ThinnedScan.of(frame.points, self.voxel).levelled()
        if not len(scene.upright):
            return self.blank()
        # In a sparse scan, far crowns and roofs are lone points. Those above the sensor are seldom the ground.
        lone = scene.flat.compress(scene.flat[:, 2] > 0, axis=0)
        return ring_descriptor(np.concatenate([scene.upright, lone]), self.voxel)
