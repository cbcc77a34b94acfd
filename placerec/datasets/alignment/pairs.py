"""Pairs of neighbouring scans that can tell a right pose from a wrong one, and how well a pose fits them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.spatial import KDTree

from placerec.datasets.alignment.conventions import relative_poses
from placerec.datasets.drive import Drive

MIN_PAIRS = 3  # Fewer pairs give no verdict.

# Lengths are in cells, so that any scene and unit will do. A cell is 1/60 of the scans' range: about 0.4 m on a street.
_RANGE_CELLS, _BASELINE_CELLS, _VEHICLE_CELLS = 60, 12, 6
_MAX_POINTS, _MIN_POINTS, _PROBES, _MAX_FRAMES_APART = 20_000, 30, 200, 1000
_SAME_SPOT_FIT = 0.75  # Two scans that fit this well without any motion were taken at nearly the same spot.


@dataclass(frozen=True, eq=False)
class ScanPair:
    frames: tuple[int, int]
    cell: float  # metres
    first: KDTree  # of the first scan's upright structure
    probes: np.ndarray  # M×3, a sample of the second scan's upright structure

    def fit(self, T_first_second: np.ndarray) -> np.ndarray:
        """For (..., 4, 4) poses, the share of probes that land on the first scan, by a Gaussian of one cell."""
        distances, _ = self.first.query(self._moved(T_first_second), distance_upper_bound=2.5 * self.cell)
        return np.exp(-0.5 * (distances / self.cell) ** 2).mean(axis=-1)

    def tells_apart(self, T_first_second: np.ndarray, T_other: np.ndarray) -> np.ndarray:
        """Whether (..., 4, 4) poses put the probes a cell or more from where `T_other` does, on average."""
        return np.linalg.norm(self._moved(T_first_second - T_other), axis=-1).mean(axis=-1) >= self.cell

    def _moved(self, T: np.ndarray) -> np.ndarray:
        return self.probes @ T[..., :3, :3].swapaxes(-1, -2) + T[..., None, :3, 3]


def sample_pairs(drive: Drive, count: int) -> list[ScanPair]:
    """Up to `count` pairs from all along the drive. Empty, unreadable and featureless scans are passed over."""
    points = cache(lambda frame: drive.sample_points(frame, _MAX_POINTS)[:, :3].astype(float))
    samples = [points(frame) for frame in np.linspace(0, len(drive) - 1, min(5, len(drive)), dtype=int).tolist()]
    ranges = [np.percentile(np.linalg.norm(scan, axis=1), 90) for scan in samples if len(scan) >= _MIN_POINTS]
    if not ranges:
        return []
    cell = float(np.median(ranges)) / _RANGE_CELLS
    structure = cache(lambda frame: _upright_structure(points(frame), cell))

    def pair_of(first: int, second: int) -> ScanPair | None:
        if min(len(structure(first)), len(structure(second))) < _MIN_POINTS:
            return None
        probes = np.random.default_rng(second).permutation(structure(second))[:_PROBES]
        return ScanPair((first, second), cell, KDTree(structure(first)), probes)

    pairs = []
    for first, second in _choose_frames(drive, cell, count).tolist():
        pair = pair_of(first, second)
        for wider in first + (second - first) * np.array([3, 9, 27]):
            if pair is None or wider >= len(drive) or not _is_baseline_too_short(pair, drive):
                break
            pair = pair_of(first, int(wider))
        if pair is not None:
            pairs.append(pair)
    return pairs


def _choose_frames(drive: Drive, cell: float, count: int) -> np.ndarray:
    """P×2 frames about a baseline apart, one pair from each of `count` stretches.

    Many mistakes show only when the sensor rotates. So of every four stretches, two give a pair in a sharp turn, one a
    pair whose tilt changes, and one its middle pair. The sharpest tenth is skipped: even good poses glitch there.
    """
    travelled, baseline = drive.travelled, _BASELINE_CELLS * cell
    first = np.arange(len(drive) - 1)
    second = np.searchsorted(travelled, travelled[first] + baseline)
    # The frames of a stop all share one second frame. Only the last of them is kept.
    frames = np.column_stack([first, second])[(second < len(drive)) & (np.diff(second, append=-1) != 0)]
    frames = _without_gaps(drive, frames, baseline)
    if len(frames) < MIN_PAIRS or np.median(np.diff(frames)) > _MAX_FRAMES_APART:  # The poses hardly move.
        frames = _without_gaps(drive, np.column_stack([first, first + 1]), baseline)
    if not len(frames):
        return frames

    T_first_second = relative_poses(drive.T_world_lidar[frames])
    straightness, levelness = np.trace(T_first_second, axis1=1, axis2=2), T_first_second[:, 2, 2]
    chosen = []
    for number, stretch in enumerate(np.array_split(np.arange(len(frames)), min(count, len(frames)))):
        turn, tilt = (np.argsort(score[stretch])[len(stretch) // 10] for score in (straightness, levelness))
        chosen.append(stretch[(turn, tilt, turn, len(stretch) // 2)[number % 4]])
    return frames[chosen]


def _without_gaps(drive: Drive, frames: np.ndarray, baseline: float) -> np.ndarray:
    """The P×2 frames without the pairs that span many missing scans, or the jump from one scene to the next."""
    if not len(frames):
        return frames
    apart = np.linalg.norm(np.diff(drive.positions[frames], axis=1)[:, 0], axis=1)
    frames_apart = np.diff(drive.numbers[frames])[:, 0]
    usual = (apart <= 3 * np.median(apart)) & (frames_apart <= 3 * frames_apart.min())
    return frames[usual | (apart < 2 * baseline)]


def _is_baseline_too_short(pair: ScanPair, drive: Drive) -> bool:
    """Whether the two scans are nearly the same, because wrong or static poses chose frames too close together."""
    T_first_second = relative_poses(drive.T_world_lidar[np.array([pair.frames])])[0]
    unmoved, as_given = pair.fit(np.stack([np.eye(4), T_first_second]))
    is_static = not pair.tells_apart(T_first_second, np.eye(4))
    return bool(unmoved > _SAME_SPOT_FIT and (unmoved > 3 * as_given or is_static))


def _upright_structure(points: np.ndarray, cell: float) -> np.ndarray:
    """The points on walls, trunks and the like, downsampled to one in each cell.

    The vehicle's body and the rings that beams draw on the ground travel with the sensor, so they would fit best
    under no motion at all.
    """
    ranges = np.linalg.norm(points, axis=1) / cell
    points = points[(ranges > _VEHICLE_CELLS) & (ranges < 4 * _RANGE_CELLS)]
    if len(points) < _MIN_POINTS:
        return points
    points = points[np.unique(_keys(points / cell), return_index=True)[1]]
    up = (points.std(axis=0) * [3, 3, 1]).argmin()  # Up is z, unless the scan is much flatter along another axis.
    keys = _keys(np.roll(points, 2 - up, axis=1) / (cell * np.array([2, 2, 1])))
    stacked = np.isin(keys[:, None] + [-3, -2, 2, 3], keys)  # A neighbour only one cell up may be sloping ground.
    return points[stacked.any(axis=1)]


def _keys(cells: np.ndarray) -> np.ndarray:
    """One integer for each of N×3 cells within ±512, which rises by one along the last axis."""
    return np.floor(cells).astype(np.int64) @ [1 << 20, 1 << 10, 1]
