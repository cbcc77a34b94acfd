"""Finding and parsing the files of KITTI's odometry layout, however its archives were unpacked."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from placerec.datasets.folders import has_numbered_files
from placerec.errors import DataError
from placerec.io.tables import labelled_rows

_MAX_CALIBRATION_BYTES = 2**20


def scan_folders(root: Path) -> dict[str, Path]:
    """The folder of scans of each sequence that has any."""
    root = root.resolve()
    wanted = root.name if root.parent.name == "sequences" else "[0-9][0-9]"
    folders: dict[str, Path] = {}
    for tree in _trees(root):
        # Without the `sequences` level, only calib.txt distinguishes KITTI from a user's numbered drives.
        bare = [path.parent for path in tree.glob("[0-9][0-9]/calib.txt")] if tree == root else []
        for folder in [*tree.glob("sequences/[0-9][0-9]"), *bare]:
            if folder.match(wanted) and has_numbered_files(folder / "velodyne", ".bin"):
                folders.setdefault(folder.name, folder / "velodyne")
    return dict(sorted(folders.items()))


def sequence_files(root: Path, sequence: str, name: str) -> list[Path]:
    """Every copy of a sequence's file or folder, such as `calib.txt`."""
    folders = [tree / "sequences" / sequence for tree in _trees(root)] + [root / sequence]
    return [folder / name for folder in folders if (folder / name).exists()]


def odometry_pose_files(root: Path, sequence: str) -> list[Path]:
    return [path for tree in _trees(root) if (path := tree / "poses" / f"{sequence}.txt").is_file()]


def _trees(root: Path) -> Iterator[Path]:
    """The folders that may hold `sequences` or `poses`, nearest to `root` first."""
    root = root.resolve()
    if root.parent.name == "sequences":
        root = root.parent
    if root.name == "sequences":
        root = root.parent
    archive = root.parent if root.name == "dataset" else root
    downloads = archive.parent if archive.name.startswith("data_odometry_") else archive
    for folder in dict.fromkeys([root, *sorted(downloads.glob("data_odometry_*"))]):
        yield from (folder, folder / "dataset")


def read_calibration(path: Path) -> dict[str, np.ndarray]:
    """Those of the 3×4 matrices P0 to P3 and Tr that the file has."""
    matrices = {}
    for line_number, key, values in labelled_rows(path, "P[0-3]|Tr", _MAX_CALIBRATION_BYTES):
        try:
            matrices[key] = np.asarray_chkfinite(values, float).reshape(3, 4)
        except ValueError as error:
            raise DataError(
                f"{path}, line {line_number}: {key} must be 12 numbers with decimal points. Restore the original file."
            ) from error
    return matrices
