"""Scan files to N×4 float32 points: x, y, z in metres and intensity in 0-1."""

import os
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np

from placerec.errors import DataError


def read_scan(path: str | os.PathLike[str]) -> np.ndarray:
    """Read a scan of any supported format. Points without a return (NaN, or at the origin) are dropped."""
    path = Path(path)
    if path.suffix.lower() not in READERS:
        raise DataError(f"{path}: not a scan format that placerec reads. Use one of {', '.join(READERS)}.")
    return READERS[path.suffix.lower()](path)


def read_records(path: Path, record: np.dtype) -> np.ndarray:
    """A headerless binary file as one `record` a point."""
    try:
        size = path.stat().st_size
        if size % record.itemsize:
            raise DataError(
                f"{path}: {size} bytes is not a whole number of {record.itemsize}-byte points. "
                "The file is truncated or has another layout; copy or export it again."
            )
        return np.fromfile(path, record)
    except OSError as error:
        raise DataError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def valid_points(points: np.ndarray) -> np.ndarray:
    """N×4 float32 points without those that mark a missing return."""
    x, y, z = points[:, 0], points[:, 1], points[:, 2]
    with np.errstate(over="ignore", invalid="ignore"):
        extent = np.abs(x) + np.abs(y) + np.abs(z)
    valid = (extent > 0) & (extent < np.inf)
    return points if valid.all() else points[valid]


def read_kitti_bin(path: Path) -> np.ndarray:
    return valid_points(read_records(path, np.dtype(("<f4", 4))))


def _read_pcd(path: Path) -> np.ndarray:
    from pypcd4 import PointCloud

    try:
        cloud = PointCloud.from_path(path)
        records = np.atleast_1d(cloud.pc_data)
        if len(records) != cloud.metadata.points:
            raise ValueError(f"{len(records)} of {cloud.metadata.points} points")
        points = np.zeros((len(records), 4), np.float32)
        for column, name in enumerate(("x", "y", "z", "intensity")):
            if name in cloud.fields or column < 3:
                points[:, column] = records[name]
    except (OSError, ValueError, TypeError, RuntimeError, struct.error) as error:
        raise DataError(f"{path}: truncated or not a PCD file ({error}). Copy or export it again.") from error
    return valid_points(points)


READERS: dict[str, Callable[[Path], np.ndarray]] = {".bin": read_kitti_bin, ".pcd": _read_pcd}
