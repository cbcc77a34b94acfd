"""Pose files to 4×4 float64 matrices."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from placerec.errors import ConfigError, DataError
from placerec.geometry.transforms import path_lengths, pose, pose_from_rows, rotation_from_rpy
from placerec.io.g2o import is_g2o, read_vertices
from placerec.io.pose_columns import Column, contradicts_tum, find_columns
from placerec.io.tables import read_layout, read_table
from placerec.io.times import TIME_UNITS, to_seconds

_ROTATION_TOLERANCE = 0.02  # This accepts rotations that were printed with two decimals.
_MAX_SPEED = 100.0  # metres a second
_POSITION, _QUATERNION, _ANGLES = ("x", "y", "z"), ("qx", "qy", "qz", "qw"), ("roll", "pitch", "yaw")
_TUM = ("time", *_POSITION, *_QUATERNION)
_W_FIRST = re.compile(r"q_?w\W+q_?x|(\b|_)w[\s,;]+[\w.]*x[\s,;]+[\w.]*y[\s,;]+[\w.]*z\b", re.IGNORECASE)
_HBA = (*_POSITION, "qw", "qx", "qy", "qz")
_R_enu_ned, _R_frd_flu = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]]), np.diag([1, -1, -1])


@dataclass(frozen=True, eq=False)
class Trajectory:
    T_world_sensor: np.ndarray  # N×4×4
    times: np.ndarray | None  # (N,) seconds, never falling, where the file has them
    frames: np.ndarray | None = None  # (N,) rising, from a column of frame numbers


def read_poses(path: Path) -> Trajectory:
    """Rows in KITTI's, TUM's or HBA's form, rows under a header of known names, or the vertices of a g2o file."""
    if is_g2o(path):
        numbers, rows = read_vertices(path)
        return Trajectory(poses_from_quaternions(path, rows), None, numbers)
    layout = read_layout(path)
    header = layout.header
    columns = find_columns(path, header, layout.text_columns)
    tum = {name: Column(index) for index, name in enumerate(_TUM)}
    if all(name in columns for name in _POSITION) and any(name in columns for name in (*_QUATERNION, *_ANGLES)):
        used = {column.index for column in columns.values()}
        table = read_table(path, set(range(len(header))) - used)
        return _from_columns(path, table, columns, expect_seconds=columns == tum and layout.delimiter is None)

    table = read_table(path)
    width = table.shape[1]
    if width == 8 and not any(name in columns for name in _TUM[1:]) and not contradicts_tum(header):
        if _W_FIRST.search("".join(layout.preamble)):
            raise DataError(
                f"{path}: has qw first, unlike TUM form, so it needs one name a column right above the numbers."
            )
        return _from_columns(path, table, tum, expect_seconds=True)
    if width == 7 and path.suffix.lower() == ".json":  # HBA's pose.json is a table, and its row n is scan n.
        poses = _from_columns(path, table, {name: Column(index) for index, name in enumerate(_HBA)})
        return Trajectory(poses.T_world_sensor, None, np.arange(len(table)))
    if width in (12, 16):
        return Trajectory(poses_from_matrices(path, table), None)
    if width in (13, 17):
        first = {name: column for name, column in columns.items() if column.index == 0} or {"time": Column(0)}
        return _stamped(path, poses_from_matrices(path, table[:, 1:]), table, first, expect_seconds=True)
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
        return poses_from_matrices(origin, numbers[None])[0]
    raise ConfigError(f"{origin}: has {len(numbers)} numbers. Give x y z qx qy qz qw, or 12 or 16 of a matrix.")


def poses_from_quaternions(origin: object, rows: np.ndarray) -> np.ndarray:
    """N×7 rows of x y z qx qy qz qw to N×4×4."""
    _require_finite(origin, rows)
    is_unit = np.abs(np.linalg.norm(rows[:, 3:].clip(-2, 2), axis=1) - 1) <= _ROTATION_TOLERANCE
    _require(origin, is_unit, "has a quaternion whose length is not 1. Check the order of the columns.")
    return pose(Rotation.from_quat(rows[:, 3:]).as_matrix(), rows[:, :3])


def _from_columns(
    path: Path, table: np.ndarray, columns: dict[str, Column], expect_seconds: bool = False
) -> Trajectory:
    names = _QUATERNION if "qx" in columns or not any(name in columns for name in _ANGLES) else _ANGLES
    if missing := [name for name in names if name not in columns]:
        raise DataError(f"{path}: the header names no column for {', '.join(missing)}. Add or rename it.")
    if empty := [name for name, column in columns.items() if column.index >= table.shape[1]]:
        raise DataError(f"{path}: the rows end before the column of {empty[0]}. Check that the file is whole.")
    rows = table[:, [columns[name].index for name in (*_POSITION, *names)]]
    rows[:, :3] /= [{"cm": 100, "mm": 1000}.get(columns[name].unit, 1) for name in _POSITION]
    if names == _QUATERNION:
        T = poses_from_quaternions(path, rows)
    else:
        T = _from_angles(path, rows, [columns[name].unit for name in _ANGLES])
    if "down" in columns:  # An INS gives the attitude of a forward-right-down body in a north-east-down world.
        T = pose(_R_enu_ned @ T[:, :3, :3] @ _R_frd_flu, T[:, :3, 3] * [1, 1, -1])
    return _stamped(path, T, table, columns, expect_seconds)


def _from_angles(path: Path, rows: np.ndarray, units: list[str]) -> np.ndarray:
    _require_finite(path, rows)
    if "rad" not in units and "deg" not in units and np.abs(rows[:, 3:]).max() > 2 * np.pi + 0.01:
        raise DataError(f"{path}: its angles pass 2π but have no unit. Name the columns like yaw_deg or yaw_rad.")
    angles = np.where([unit == "deg" or (not unit and "deg" in units) for unit in units], np.pi / 180, 1) * rows[:, 3:]
    return pose(rotation_from_rpy(angles), rows[:, :3])


def poses_from_matrices(origin: object, rows: np.ndarray) -> np.ndarray:
    """N×12 or N×16 row-major matrices to N×4×4."""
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


def _stamped(
    path: Path, T: np.ndarray, table: np.ndarray, columns: dict[str, Column], expect_seconds: bool
) -> Trajectory:
    """The poses with the times and the frame numbers in the table."""
    times = frames = None
    if "time" in columns:
        stamps = table[:, columns["time"].index]
        _require_finite(path, stamps[:, None])
        is_too_fast_for_ms = path_lengths(T[:, :3, 3])[-1] > _MAX_SPEED * np.ptp(stamps) / 1e3
        times = _seconds(path, table, columns, expect_seconds or is_too_fast_for_ms)
        _require(path, np.diff(times, prepend=times[0]) >= 0, "goes back in time. Sort the rows, or split the drive.")
    if "frame" in columns:
        frames = table[:, columns["frame"].index]
        is_next = (np.diff(frames, prepend=-1) > 0) & (frames == frames.round())
        _require(path, is_next, "has no whole frame number above the last. Sort the rows, or remove that column.")
    return Trajectory(T, times, frames)


def _seconds(path: Path, table: np.ndarray, columns: dict[str, Column], expect_seconds: bool) -> np.ndarray:
    times, unit = table[:, columns["time"].index], columns["time"].unit
    if "fine_time" in columns and (times == times.round()).all():
        fine = table[:, columns["fine_time"].index] / TIME_UNITS[columns["fine_time"].unit]
        _require_finite(path, fine[:, None])
        return times + fine if fine.max() <= 1 else fine
    return times / TIME_UNITS[unit] if unit in TIME_UNITS else to_seconds(times, expect_seconds)


def _require_finite(origin: object, rows: np.ndarray) -> None:
    _require(origin, np.isfinite(rows).all(axis=1), "is not finite. Remove it, and its scan if they pair by order.")


def _require(origin: object, is_valid: np.ndarray, fault: str) -> None:
    if not is_valid.all():
        raise DataError(f"{origin}: pose {is_valid.argmin() + 1} {fault}")
