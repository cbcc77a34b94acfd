"""Which pose belongs to which scan."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from placerec.errors import DataError
from placerec.geometry.motion import interpolate_poses
from placerec.io.clouds import Cloud
from placerec.io.poses import Trajectory

_TIME_TOLERANCE = 0.005  # seconds; stamps are often rounded when they are written as text
_MIN_DROPOUT = 1.0  # seconds; a gap longer than this and than three median steps is not interpolated across
_MIN_SWEEP_SECONDS = 0.02  # Poses that come faster than this cannot be one for each scan.
_SPARE_POSES, _SPARE_SHARE = 2, 0.02  # This many poses beyond the last scan are no sign of another rate.


class Scans(Protocol):
    """The scans of a folder or a bag, in the order of capture."""

    @property
    def origin(self) -> str: ...

    @property
    def names(self) -> np.ndarray: ...

    @property
    def stamps(self) -> np.ndarray | None: ...

    @property
    def frame_numbers(self) -> np.ndarray | None: ...

    def cloud(self, row: int) -> Cloud: ...

    def fingerprint(self, row: int) -> str: ...


@dataclass(frozen=True, eq=False)
class Pairs:
    """The scans that have a pose."""

    rows: np.ndarray  # (M,) rising
    T_world_lidar: np.ndarray  # M×4×4
    times: np.ndarray | None  # (M,) seconds, on the poses' clock where they have one
    origin: str
    unused_poses: int = 0  # the number of poses whose scan is missing
    rival: "Pairs | None" = None  # another way to pair them, which wins if the scans line up better under it
    doubt: str = ""  # why this pairing is refused, unless the scans decide between it and its rival or confirm it


def pair_with_file(scans: Scans, poses: Trajectory, origin: str) -> Pairs:
    """Pair by frame numbers or time stamps if both sides have them, else in order, else scan n with row n."""
    count, rows = len(poses.T_world_sensor), np.arange(len(scans.names))
    in_order = pair_rows(scans, poses, rows, rows, origin) if count == len(rows) else None
    by_number = _by_frame_number(scans, poses, origin)
    by_time = pair_by_time(scans.stamps, poses, origin) if scans.stamps is not None and is_timed(poses) else None
    if by_time and len(by_time.rows):
        if in_order and np.abs(np.asarray(poses.times) - scans.stamps).max() <= _TIME_TOLERANCE:
            return in_order
        if by_number is None:
            return replace(by_time, rival=in_order)
    if in_order and by_number:
        if len(by_number.rows) == count:
            return in_order
        is_renumbered = _looks_renumbered(np.asarray(scans.frame_numbers), poses, len(by_number.rows))
        return replace(in_order, rival=by_number) if is_renumbered else replace(by_number, rival=in_order)
    if pairs := in_order or by_number:
        return pairs
    if by_time:
        return require_pairs(by_time, np.asarray(scans.stamps), np.asarray(poses.times))
    return _by_row(scans, poses, origin)


def pair_rows(scans: Scans, poses: Trajectory, rows: np.ndarray, pose_rows: np.ndarray, origin: str) -> Pairs:
    times = poses.times[pose_rows] if poses.times is not None and is_timed(poses) else None
    if times is None and scans.stamps is not None:
        times = scans.stamps[rows]
    return Pairs(rows, poses.T_world_sensor[pose_rows], times, origin, len(poses.T_world_sensor) - len(rows))


def pair_by_time(stamps: np.ndarray, poses: Trajectory, origin: str) -> Pairs:
    """Poses interpolated to the stamps. Scans before, after or in a dropout of the poses are left out."""
    times, first = np.unique(np.asarray(poses.times), return_index=True)
    if len(times) < 2:
        return Pairs(np.empty(0, int), np.empty((0, 4, 4)), np.empty(0), origin)
    after = np.searchsorted(times, stamps).clip(1, len(times) - 1)
    since, until = stamps - times[after - 1], times[after] - stamps
    is_between = (since >= 0) & (until >= 0) & (since + until <= max(_MIN_DROPOUT, 3 * np.median(np.diff(times))))
    rows = np.flatnonzero(is_between | (np.minimum(np.abs(since), np.abs(until)) <= _TIME_TOLERANCE))
    at = stamps[rows].clip(times[0], times[-1])
    T_world_lidar = interpolate_poses(times, poses.T_world_sensor[first], at) if len(rows) else np.empty((0, 4, 4))
    return Pairs(rows, T_world_lidar, stamps[rows], f"{origin}, interpolated to the scans' times")


def require_pairs(pairs: Pairs, stamps: np.ndarray, pose_times: np.ndarray) -> Pairs:
    if not len(pairs.rows):
        span = f"from {pose_times[0]:.3f} to {pose_times[-1]:.3f} s" if len(pose_times) else "that are valid"
        raise DataError(
            f"{pairs.origin}: {len(pose_times)} poses {span} cover none of {len(stamps)} scans from {stamps[0]:.3f} "
            f"to {stamps[-1]:.3f} s. Give poses of this drive, on the scans' clock."
        )
    return pairs


def is_timed(poses: Trajectory) -> bool:
    """Whether the times tell the poses apart. Those that were printed with too few digits do not."""
    return poses.times is not None and 2 * len(np.unique(poses.times)) > len(poses.times)


def _stated_frames(poses: Trajectory) -> np.ndarray | None:
    """The poses' frame numbers: their own column, or a first column of rising whole numbers."""
    if poses.frames is not None or (times := poses.times) is None:
        return poses.frames
    return times if (np.diff(times) > 0).all() and (times == times.round()).all() else None


def _by_frame_number(scans: Scans, poses: Trajectory, origin: str) -> Pairs | None:
    if scans.frame_numbers is None or (frames := _stated_frames(poses)) is None:
        return None
    _, rows, pose_rows = np.intersect1d(scans.frame_numbers, frames, return_indices=True)
    return pair_rows(scans, poses, rows, pose_rows, f"{origin}, paired by frame number") if len(rows) else None


def _looks_renumbered(numbers: np.ndarray, poses: Trajectory, shared: int) -> bool:
    """Whether as many scans as poses carry other numbers only because one side was counted anew."""
    frames = np.asarray(_stated_frames(poses))
    offsets = np.unique(frames - numbers)
    if len(offsets) == 1 and (abs(offsets[0]) == 1 or poses.frames is None):  # It counts from 1, or is a time.
        return True
    return bool(2 * shared < len(numbers) or np.median(np.diff(frames)) != np.median(np.diff(numbers)))


def _by_row(scans: Scans, poses: Trajectory, origin: str) -> Pairs:
    """Scan number n takes row n, counted from 0 or from 1."""
    count, numbers, rows = len(poses.T_world_sensor), scans.frame_numbers, np.arange(len(scans.names))
    misfit = f"{origin}: {count} poses do not fit {len(rows)} scans named {scans.names[0]} to {scans.names[-1]}."
    is_too_fast = poses.times is not None and count > 1 and 0 < np.median(np.diff(poses.times)) < _MIN_SWEEP_SECONDS
    if numbers is None or poses.frames is not None or is_too_fast or numbers[-1] >= count + (numbers[0] == 1):
        raise DataError(
            f"{misfit} Check that the file is whole and of this drive. It needs a pose for every scan, or a row for "
            "every frame number from 0, or times that match time stamps in the scans' names or in a times.txt."
        )
    from_1 = pair_rows(scans, poses, rows, numbers - 1, f"{origin}, paired by frame number from 1")
    if numbers[-1] == count:
        return from_1
    from_0 = pair_rows(scans, poses, rows, numbers, f"{origin}, paired by frame number from 0")
    doubt = ""
    if numbers[0] == 1:
        doubt = (
            f"{origin}: {count} poses for scans {scans.names[0]} to {scans.names[-1]}. Either they are numbered from 0 "
            "and the first is missing, or from 1 and the last is, and the scans do not tell which. "
            "Add the missing scans, or remove their rows."
        )
    elif numbers[0] == 0 and poses.times is not None and count - 1 - numbers[-1] > _SPARE_POSES + _SPARE_SHARE * count:
        doubt = (
            f"{misfit} The poses may come at another rate, and the scans do not confirm that row n is scan n. "
            "List each scan's time in a times.txt beside the poses, or keep one pose for each scan."
        )
    return replace(from_0, rival=from_1 if numbers[0] else None, doubt=doubt)
