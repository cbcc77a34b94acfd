"""nuScenes (Caesar et al., 2020). A drive is all the key frames of one map."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from placerec.datasets.drive import Drive, Source
from placerec.datasets.folders import MICROSECONDS, names_in
from placerec.datasets.nuscenes_tables import CAMERAS, LIDAR, key_frames, locations
from placerec.datasets.sensor import Sensor
from placerec.errors import DataError
from placerec.files import file_stamp
from placerec.geometry.camera import Camera
from placerec.geometry.range_image import RangeProjection
from placerec.geometry.transforms import pose, transform_points
from placerec.io.images import ImageFile
from placerec.io.scans import clean_points, read_records

TITLE = "nuScenes"
DOWNLOAD = "https://www.nuscenes.org/nuscenes#download"
SENSOR = Sensor("nuScenes 32-beam LiDAR", RangeProjection(32, 1056, fov_up=10.0, fov_down=-30.0, max_range=80.0))
MAPS = {
    "BS": "boston-seaport",
    "SON": "singapore-onenorth",
    "SQ": "singapore-queenstown",
    "SHV": "singapore-hollandvillage",
}
FULL_RELEASE = ("v1.0-trainval", "v1.0-test")

# The files have x to the right and y forward.
T_stored_lidar = pose(np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]), np.zeros(3))

_POINT = np.dtype(("<f4", 5))  # x, y, z, intensity, ring
_EGO_HALF_WIDTH = 2.0  # metres along x and y, within which returns come from the car itself


def read_scan(path: Path) -> np.ndarray:
    """A `LIDAR_TOP` file as N×4 points with x forward, without the returns from the car's own roof."""
    records = read_records(path, _POINT)
    is_outside_car = np.maximum(np.abs(records[:, 0]), np.abs(records[:, 1])) >= _EGO_HALF_WIDTH
    points = clean_points(path, records[is_outside_car, :4])
    return transform_points(T_stored_lidar.T, points)


@dataclass(frozen=True, eq=False)
class _MapSource(Source):
    """The scans and images of one map. It has a row for each of the `frames`, even if its scan was not downloaded."""

    frames: np.ndarray  # see `key_frames`
    sample_folders: Sequence[Path]

    @cached_property
    def scan_folders(self) -> dict[bytes, Path]:
        """Where each downloaded scan lies, by its file name."""
        folders = [samples / LIDAR for samples in self.sample_folders if (samples / LIDAR).is_dir()]
        return {name: folder for folder in folders for name in os.listdir(os.fsencode(folder))}  # noqa: PTH208

    def points(self, row: int) -> np.ndarray:
        return read_scan(self._scan(row))

    def fingerprint(self, row: int) -> str:
        return f"nuscenes:{file_stamp(self._scan(row))}"

    def cameras(self, row: int) -> Sequence[Camera]:
        frame, cameras = self.frames[row], []
        T_world_lidar = frame["T_world_sensor"][0] @ T_stored_lidar
        for channel, name in enumerate(CAMERAS, start=1):
            file, folders = frame["file"][channel].decode(), (samples / name for samples in self.sample_folders)
            if path := next((folder / file for folder in folders if file in self._images[folder]), None):
                T_camera_lidar = np.linalg.inv(frame["T_world_sensor"][channel]) @ T_world_lidar
                cameras.append(Camera(name, frame["K"][channel].copy(), T_camera_lidar, ImageFile(path)))
        return cameras

    @cached_property
    def _images(self) -> dict[Path, frozenset[str]]:
        return {samples / name: names_in(samples / name) for samples in self.sample_folders for name in CAMERAS}

    def _scan(self, row: int) -> Path:
        name = self.frames["file"][row, 0]
        return self.scan_folders[name] / name.decode()


def table_folders(root: Path) -> list[Path]:
    """The `v1.0-*` folders to read. Mini repeats scenes of trainval, so it is read only if trainval is absent."""
    found = {path.parent.name: path.parent for path in _in_archives(root, "v1.0-*/sample_data.json")}
    versions = ("v1.0-trainval" if "v1.0-trainval" in found else "v1.0-mini", "v1.0-test")
    return [found[version] for version in versions if version in found]


def list_drives(root: Path) -> list[str]:
    """The maps that the tables under `root` cover."""
    try:
        return sorted({location for folder in table_folders(root) for location in locations(folder)})
    except DataError:
        return sorted(MAPS.values())  # The folder is still nuScenes. Reading a map will name the broken table.


def read_drive(root: Path, location: str) -> Drive:
    listed = _listed_frames(root, location)
    source = _MapSource(listed[np.argsort(listed["stamp"], kind="stable")], _in_archives(root, "samples"))
    files = source.frames["file"][:, 0].tolist()
    rows = np.flatnonzero([name in source.scan_folders for name in files])
    return Drive(
        name=f"nuscenes/{location}",
        world=f"nuscenes/{location}",
        sensor=SENSOR,
        source=source,
        rows=rows,
        numbers=rows,
        names=np.array([files[row].decode().removesuffix(".pcd.bin") for row in rows.tolist()], str),
        T_world_lidar=source.frames["T_world_sensor"][rows, 0] @ T_stored_lidar,
        times=source.frames["stamp"][rows] / MICROSECONDS,
        pose_origin=", ".join(str(folder / "ego_pose.json") for folder in table_folders(root)),
        skipped=len(files) - len(rows),
    )


def lcpr_roles(root: Path, location: str, database_spacing: float = 1.0, first_test_day: float = 105.0) -> np.ndarray:
    """Each key frame's role in LCPR's split, by `Drive.numbers`: database, train, validation or test.

    Roles follow from the tables alone, so they do not shift with the scans that were downloaded.
    """
    frames = _listed_frames(root, location)
    roles = np.full(len(frames), "test", "U10")
    tree, covered = KDTree(frames["ego_xy"]), np.zeros(len(frames), bool)
    for frame, position in enumerate(frames["ego_xy"]):
        if not covered[frame]:
            roles[frame] = "database"
            covered[tree.query_ball_point(position, database_spacing)] = True

    def reassign(share: float, role: str) -> None:
        # A hash in place of a random draw picks the same frames with any version of Python or NumPy.
        queries = np.flatnonzero(roles == "test").tolist()
        queries.sort(key=lambda query: hashlib.sha256(frames["file"][query, 0]).digest())
        roles[queries[: int(share * len(queries))]] = role

    if location == MAPS["BS"]:
        days = (frames["stamp"] - frames["stamp"].min()) / (24 * 3600 * MICROSECONDS)
        roles[(roles == "test") & (days < first_test_day)] = "train"
        reassign(0.25, "validation")
    if location == MAPS["SQ"]:
        reassign(0.10, "train")
    return roles[np.argsort(frames["stamp"], kind="stable")]


def _listed_frames(root: Path, location: str) -> np.ndarray:
    """The map's key frames in the order of the tables."""
    parts = [frames[frames["location"] == location] for frames in map(key_frames, table_folders(root))]
    if not any(map(len, parts)):
        raise DataError(f"{root}: no v1.0-* table lists a scene of {location}. Download the metadata from {DOWNLOAD}.")
    return np.concatenate(parts)


def _in_archives(root: Path, pattern: str) -> list[Path]:
    """Matches in `root`, and in archives that were each unpacked into a folder of their own name."""
    return [*root.glob(pattern), *sorted(root.glob(f"v1.0-*/{pattern}"))]
