"""What a drive's scans show about its sensor: how it is mounted, and whether one scan is enough to show a place."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from placerec.geometry.levelling import Z, level_rotation, usual_direction
from placerec.geometry.scene import ThinnedScan, choose_voxel
from placerec.geometry.voxels import lengths

_MAX_SWAY = math.cos(math.radians(40))  # how far a scan may be tilted from the usual
_SAMPLES = 25  # scans from which a sensor is judged
_ENOUGH = 5  # So many scans from all over a drive settle whether its sensor is narrow.
_DIRECTIONS = 4000  # that are kept of each scan
_SECTORS, _MIN_SECTORS = 24, 13  # A sensor is narrow unless it sees more than half of the horizon.
_HORIZON = math.sin(math.radians(30))  # Steeper beams meet only the ground nearby, or the sky.
_MIN_VOXELS = 600  # A sensor is sparse if its scans fill fewer.


class SensorView:
    """Judges a sensor by `samples` from all over its drive, and then by the drive's scans as they come."""

    def __init__(self, samples: Sequence[np.ndarray] = ()) -> None:
        self.mount = Z  # the usual up vector, in the LiDAR's frame
        self.is_narrow = False  # A sparse sensor counts as narrow too.
        self._ups: list[np.ndarray] = []
        self._views: deque[tuple[np.ndarray, int]] = deque(maxlen=_SAMPLES)  # each scan's beams, and its voxels
        self._is_settled = False
        for scan in samples:
            self._note(scan, ThinnedScan.of(scan, choose_voxel([scan])))
        if samples:
            self.is_narrow, self._is_settled = self._sees_little(), len(samples) >= _ENOUGH

    def see(self, points: np.ndarray, thinned: ThinnedScan) -> None:
        """Take the drive's next N×3 or N×4 valid points, and their downsampled form."""
        self._note(points, thinned)
        if not self._is_settled:
            self.is_narrow = self._sees_little()
            # Walls can make any sensor seem narrow for a while, but nothing makes a narrow one see all around.
            self._is_settled = not self.is_narrow and len(self._views) == _SAMPLES

    def rough_up(self, thinned: ThinnedScan) -> np.ndarray:
        """The scan's own guess, unless that has taken a wall for the ground."""
        return thinned.guessed_up if thinned.guessed_up @ self.mount > _MAX_SWAY else self.mount

    def _note(self, points: np.ndarray, thinned: ThinnedScan) -> None:
        if len(self._ups) < _SAMPLES:
            self._ups.append(thinned.guessed_up)
            self.mount = usual_direction(np.array(self._ups))
        if not self._is_settled:
            # A fixed stride could meet only some of the beams, or of the columns.
            picks = np.arange(min(len(points), _DIRECTIONS)) * (math.sqrt(5) - 1) / 2 % 1
            beams = points[(picks * len(points)).astype(np.intp), :3]
            self._views.append((beams / lengths(beams)[:, None], len(thinned.points)))

    def _sees_little(self) -> bool:
        """The surroundings may hide much from any sensor, so its better scans show what it can see."""
        R_level_lidar = level_rotation(self.mount).astype(np.float32)
        views = [(_horizon_sectors(beams @ R_level_lidar.T), voxels) for beams, voxels in self._views]
        sectors, voxels = np.percentile(views, 75, axis=0, method="higher")
        return bool(sectors < _MIN_SECTORS or voxels < _MIN_VOXELS)


def _horizon_sectors(beams: np.ndarray) -> int:
    """How many sectors of the horizon the beams reach. They are N×3 unit vectors in a level frame."""
    x, y, _ = beams[np.abs(beams[:, 2]) < _HORIZON].T
    counts = np.bincount(np.floor(np.arctan2(y, x) * (_SECTORS / math.tau)).astype(np.intp) % _SECTORS)
    return int(np.count_nonzero(counts > len(x) / (20 * _SECTORS)))  # A few returns may be the carrier's, or noise.
