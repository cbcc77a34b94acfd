"""What a LiDAR sees, as stated by a dataset or worked out from a user's scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from placerec.geometry.range_image import RangeProjection

# An estimated range image has one of these sizes, and most of its filled pixels must have a filled neighbour.
_HEIGHTS = (8, 12, 16, 24, 32, 48, 64, 96, 128)
_WIDTHS = (60, 90, 120, 180, 240, 360, 450, 600, 900, 1024, 1440, 1800)
_MIN_CONTINUITY = 0.7


@dataclass(frozen=True)
class Sensor:
    """A LiDAR, described by the finest range image that its scans fill."""

    name: str
    projection: RangeProjection


def estimate_sensor(scans: Sequence[np.ndarray]) -> Sensor:
    """The field of view, range and resolution of a few non-empty N×4 scans.

    The resolution is the finest at which the range image has few holes. Unlike counting rings, that works for
    thinned, deskewed and non-spinning scans too.
    """
    x, y, z = np.concatenate(scans)[:, :3].T
    fov_down, fov_up = np.percentile(np.degrees(np.arctan2(z, np.hypot(x, y))), [0.2, 99.8])
    fov_down, fov_up = float(np.floor(fov_down - 0.01)), float(np.ceil(fov_up + 0.01))
    max_range = float(np.ceil(np.percentile(np.sqrt(x * x + y * y + z * z), 99.5) / 10) * 10)

    grids = [RangeProjection(*size, fov_up, fov_down, max_range) for size in product(_HEIGHTS, _WIDTHS)]
    grids.sort(key=lambda grid: (grid.height * grid.width, grid.height), reverse=True)
    finest = next((grid for grid in grids if _continuity(grid, scans) >= _MIN_CONTINUITY), grids[-1])
    return Sensor("estimated from the scans", finest)


def _continuity(grid: RangeProjection, scans: Sequence[np.ndarray]) -> float:
    """How often a filled pixel's neighbour is filled too, in the worse of the two directions."""
    filled = np.stack([grid(scan) > 0 for scan in scans])
    count = np.count_nonzero  # It is many times as fast as a mask's sum, and up to 108 grids are tried.
    below = count(filled[:, :-1] & filled[:, 1:]) / (count(filled[:, :-1]) or 1)
    beside = count(filled & np.roll(filled, 1, axis=2)) / (count(filled) or 1)
    return float(min(below, beside))
