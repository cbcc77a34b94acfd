"""Pose files to 4×4 float64 matrices."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from placerec.errors import ConfigError, DataError
from placerec.geometry.transforms import pose, pose_from_rows, rotation_from_rpy
from placerec.io.pose_columns import Column, find_columns
from placerec.io.tables import read_layout, read_table

_ROTATION_TOLERANCE = 0.02  # This accepts rotations that were printed with two decimals.
_TIME_UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}  # units per second
_POSITION, _QUATERNION, _ANGLES = ("x", "y", "z"), ("qx", "qy", "qz", "qw"), ("roll", "pitch", "yaw")
_TUM = ("time", *_POSITION, *_QUATERNION)


@dataclass(frozen=True, eq=False)
class Trajectory:
    T_world_sensor: np.ndarray  # N×4×4
    times: np.ndarray | None  # (N,) seconds, never falling, where the file has them
    frames: np.ndarray | None = None  # (N,) rising, from a column of frame numbers


def read_poses(path: Path) -> Trajectory:
    """Rows in KITTI form (12 numbers), in TUM form (time, xyz, quaternion xyzw), or under a header of known names."""
    layout = read_layout(path)
    header = layout.header
    columns = find_columns(path, header, layout.text_columns)
    if all(name in columns for name in _POSITION) and any(name in columns for name in (*_QUATERNION, *_ANGLES)):
        used = {column.index for column in columns.values()}
        return _from_columns(path, read_table(path, set(range(len(header))) - used), columns)

    table = read_table(path)
    width = table.shape[1]
    if width == 8 and not any(name in columns for name in _TUM[1:]):
        if re.search(r"q_?w\W+q_?x", "".join(layout.preamble), re.IGNORECASE):
            raise DataError(
                f"{path}: has qw first, unlike TUM form, so it needs one name a column right above the numbers."
            )
        return _from_columns(path, table, {name: Column(index) for index, name in enumerate(_TUM)})
    if width in (12, 16):
        return Trajectory(_from_matrices(path, table), None)
    if width in (13, 17):
        first = {name: column for name, column in columns.items() if column.index == 0} or {"time": Column(0)}
        return Trajectory(_from_matrices(path, table[:, 1:]), *_times_and_frames(path, table, first))
    found = f"the columns {', '.join(header)}" if header else f"{width} numbers a row"
    raise DataError(
        f"{path}: has {found}. Give 12 numbers a row (KITTI form), 8 (TUM form: time x y z qx qy qz qw), "
        "or a header that names x, y, z and either qx, qy, qz, qw or roll, pitch, yaw."
    )


def read_extrinsic(text: str) -> np.ndarray:
    """A 4×4 transform from x y z qx qy qz qw or a row-major 3×4 or 4×4 matrix, written out or in a file."""
    try:
        numbers = np.array(re.sub(r"[\[\],;]", " ", text).split(), float)
    except ValueError:
        numbers = read_table(Path(text)).ravel()
    origin = f"`extrinsic={text!r}`"
    if len(numbers) == 7:
        return poses_from_quaternions(origin, numbers[None])[0]
    if len(numbers) in (12, 16):
        return _from_matrices(origin, numbers[None])[0]
    raise ConfigError(f"{origin}: has {len(numbers)} numbers. Give x y z qx qy qz qw, or 12 or 16 of a matrix.")


def poses_from_quaternions(origin: object, rows: np.ndarray) -> np.ndarray:
    """N×7 rows of x y z qx qy qz qw to N×4×4."""
    _require_finite(origin, rows)
    is_unit = np.abs(np.linalg.norm(rows[:, 3:].clip(-2, 2), axis=1) - 1) <= _ROTATION_TOLERANCE
    _require(origin, is_unit, "has a quaternion whose length is not 1. Check the order of the columns.")
    return pose(Rotation.from_quat(rows[:, 3:]).as_matrix(), rows[:, :3])


def to_seconds(stamps: np.ndarray) -> np.ndarray:
    """Convert (N,) stamps to seconds. Their unit (s, ms, us or ns) is inferred from their size and their steps."""
    steps = np.diff(np.unique(stamps))
    step = np.median(steps) if len(steps) else 0
    # Prefer the unit that gives a Unix time between 2001 and 2096, and then one that gives steps of under 5 s.
    as_dates = [unit for unit in _TIME_UNITS.values() if 1e9 < stamps[0] / unit < 4e9 and step / unit < 3600]
    by_step = [unit for unit in _TIME_UNITS.values() if step / unit < 5]
    return stamps / [*as_dates, *by_step, 1e9][0]


def _from_columns(path: Path, table: np.ndarray, columns: dict[str, Column]) -> Trajectory:
    names = _QUATERNION if "qx" in columns or not any(name in columns for name in _ANGLES) else _ANGLES
    if missing := [name for name in names if name not in columns]:
        raise DataError(f"{path}: the header names no column for {', '.join(missing)}. Add or rename it.")
    if empty := [name for name, column in columns.items() if column.index >= table.shape[1]]:
        raise DataError(f"{path}: the rows end before the column of {empty[0]}. Check that the file is whole.")
    rows = table[:, [columns[name].index for name in (*_POSITION, *names)]]
    rows[:, :3] /= [{"cm": 100, "mm": 1000}.get(columns[name].unit, 1) for name in _POSITION]
    if names == _QUATERNION:
        return Trajectory(poses_from_quaternions(path, rows), *_times_and_frames(path, table, columns))
    _require_finite(path, rows)
    units = [columns[name].unit for name in _ANGLES]
    if "rad" not in units and "deg" not in units and np.abs(rows[:, 3:]).max() > 2 * np.pi + 0.01:
        raise DataError(f"{path}: its angles pass 2π but have no unit. Name the columns like yaw_deg or yaw_rad.")
    angles = np.where([unit == "deg" or (not unit and "deg" in units) for unit in units], np.pi / 180, 1) * rows[:, 3:]
    return Trajectory(pose(rotation_from_rpy(angles), rows[:, :3]), *_times_and_frames(path, table, columns))


def _from_matrices(origin: object, rows: np.ndarray) -> np.ndarray:
    _require_finite(origin, rows)
    T = pose_from_rows(rows[:, :12])
    R = T[:, :3, :3].clip(-2, 2)
    error = np.abs(R @ R.swapaxes(1, 2) - np.eye(3)).max(axis=(1, 2))
    is_rigid = (error <= _ROTATION_TOLERANCE) & (np.linalg.det(R) > 0)
    if rows.shape[1] == 16:
        is_rigid &= np.isclose(rows[:, 12:], [0, 0, 0, 1], atol=1e-6).all(axis=1)
    _require(origin, is_rigid, "is not a rotation and a translation. Write each matrix row by row, unscaled.")
    if (rounded := error > 1e-5).any():
        T[rounded, :3, :3] = Rotation.from_matrix(R[rounded]).as_matrix()
    return T


def _times_and_frames(
    path: Path, table: np.ndarray, columns: dict[str, Column]
) -> tuple[np.ndarray | None, np.ndarray | None]:
    times = frames = None
    if "time" in columns:
        times, unit = table[:, columns["time"].index], columns["time"].unit
        _require_finite(path, times[:, None])
        if "nanoseconds" in columns:
            _require_finite(path, table[:, [columns["nanoseconds"].index]])
            times = times + table[:, columns["nanoseconds"].index] / 1e9
        elif unit in _TIME_UNITS:
            times = times / _TIME_UNITS[unit]
        else:
            times = to_seconds(times)
        _require(path, np.diff(times, prepend=times[0]) >= 0, "goes back in time. Sort the rows, or split the drive.")
    if "frame" in columns:
        frames = table[:, columns["frame"].index]
        is_next = (np.diff(frames, prepend=-1) > 0) & (frames == frames.round())
        _require(path, is_next, "has no whole frame number above the last. Sort the rows, or remove that column.")
    return times, frames


def _require_finite(origin: object, rows: np.ndarray) -> None:
    _require(origin, np.isfinite(rows).all(axis=1), "is not finite. Remove it, and its scan if they pair by order.")


def _require(origin: object, is_valid: np.ndarray, fault: str) -> None:
    if not is_valid.all():
        raise DataError(f"{origin}: pose {is_valid.argmin() + 1} {fault}")
