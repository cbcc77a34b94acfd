"""Network inputs that show only a scan's upright voxels, so that they do not depend on the sensor or its mounting."""

from dataclasses import dataclass

import numpy as np

from placerec.datasets.drive import Frame
from placerec.geometry.bev import density_bev, density_rings
from placerec.geometry.scene import OUTDOOR_VOXEL, ThinnedScan
from placerec.methods.preprocessing import FULL_COLUMN, Preprocessor, metres_per_pixel


def upright_voxels(frame: Frame, voxel: float) -> tuple[np.ndarray, np.ndarray]:
    """N×2 float32 level positions in metres, and how many voxels stand at each. A ready-made BEV has no ground."""
    if frame.bev is None:
        xy = ThinnedScan.of(frame.points, voxel).levelled().upright[:, :2]
        voxels = np.ones(len(xy))
    else:
        pixel, (rows, columns) = metres_per_pixel(frame, voxel), np.nonzero(frame.bev[..., 0])
        xy = ((len(frame.bev) - 1) / 2 - np.column_stack([rows, columns])) * pixel
        voxels = frame.bev[rows, columns, 0] * (FULL_COLUMN / 255)
    return np.ascontiguousarray(xy, np.float32), voxels


@dataclass(frozen=True)
class UprightRings(Preprocessor):
    """A frame to a `rings`×`columns` float32 image of its upright voxels, by horizontal range and azimuth.

    The scan is downsampled and levelled, and its ground is removed. A voxel at r voxels from the sensor lies at row
    (rings - 1) * log((r + 15) / 20) / log(165 / 20) and column columns * (1 - atan2(y, x) / pi) / 2, and is shared
    bilinearly among four pixels. A pixel holds the square root of its sum over the mean of all pixels' sums.
    """

    rings: int
    columns: int
    voxel: float

    accepts_bev = True

    def __call__(self, frame: Frame) -> np.ndarray:
        xy, voxels = upright_voxels(frame, self.voxel)
        density = density_rings(xy / np.float32(self.voxel), voxels, self.rings, self.columns)
        return np.sqrt(density / (density.mean() + np.float32(1e-6)))


@dataclass(frozen=True)
class UprightColours(Preprocessor):
    """A frame to a `size`×`size`×3 uint8 BEV of its upright voxels, with x up and y left.

    The scan is downsampled to voxels of 0.4 m and levelled, and its ground is removed. Each voxel is shared bilinearly
    among four pixels. The channels are the square root of the sum: over the voxels more than 1.5 m above the sensor,
    full at 2; over all, full at 3; and over all, full at 1. The image's edges lie `reach` metres from the sensor.
    """

    size: int
    reach: float

    def __call__(self, frame: Frame) -> np.ndarray:
        voxels, cell = ThinnedScan.of(frame.points, OUTDOOR_VOXEL).levelled().upright, 2 * self.reach / self.size
        xy = voxels[:, :2] + np.float32(cell / 2 * (1 - self.size % 2))  # Views turn about the image's very centre.
        high, whole = (density_bev(xy, weights, self.size, cell) for weights in (voxels[:, 2] > 1.5, np.ones(len(xy))))
        channels = np.sqrt(np.stack([high, whole, whole], axis=2)) / [2, 3, 1]
        return np.rint(255 * channels.clip(max=1)).astype(np.uint8)
