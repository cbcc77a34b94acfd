"""Boreas (Burnett et al., 2023): one route in Toronto through a year of weather."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from placerec.datasets.drive import Drive, Source, WithheldPoses
from placerec.datasets.folders import MICROSECONDS, nearest, stamped_files
from placerec.datasets.sensor import Sensor
from placerec.errors import DataError
from placerec.files import file_stamp
from placerec.geometry.camera import Camera
from placerec.geometry.motion import deskew
from placerec.geometry.range_image import RangeProjection
from placerec.geometry.transforms import pose, rotation_from_rpy, transform_points
from placerec.io.clouds import has_return
from placerec.io.images import ImageFile
from placerec.io.scans import clean_points, read_records
from placerec.io.tables import read_table

TITLE = "Boreas"
DOWNLOAD = "https://www.boreas.utias.utoronto.ca/#/download"
SENSOR = Sensor("Velodyne Alpha Prime", RangeProjection(128, 900, fov_up=15.0, fov_down=-25.0, max_range=120.0))

_POINT = np.dtype(("<f4", 6))  # x, y, z, intensity, laser, seconds after the scan's stamp
_STAMP_TOLERANCE, _MAX_CAMERA_GAP = 1_000, 100_000  # microseconds
_MAX_POINT_OFFSET = 1.0  # seconds; a scan lasts 0.1


@dataclass(frozen=True, eq=False)
class SensorPoses:
    """An `applanix/<sensor>_poses.csv`, in the sensor's own axes."""

    stamps: np.ndarray  # (N,) rising microseconds
    T_world_sensor: np.ndarray  # N×4×4; east, north and up in UTM metres
    velocities: np.ndarray  # N×6 in the sensor's frame: linear (m/s), then angular (rad/s)


def read_sensor_poses(path: Path) -> SensorPoses:
    table = read_table(path)
    table = table[np.isfinite(table).all(axis=1)]
    if table.shape[1] != 13 or not len(table) or table[:, 0].min() < 1e9:
        raise DataError(f"{path}: expected rows of 13 numbers, the first a Unix time. Download it again.")
    table[:, 0] *= 10.0 ** (15 - np.floor(np.log10(table[:, 0])))  # Scale any unit to 16 digits of microseconds.
    stamps, rows = np.unique(np.rint(table[:, 0]).astype(np.int64), return_index=True)
    table = table[rows]
    R_sensor_world = rotation_from_rpy(table[:, 7:10])
    linear, angular = np.einsum("nij,nj->ni", R_sensor_world, table[:, 4:7]), table[:, [12, 11, 10]]
    return SensorPoses(stamps, pose(R_sensor_world.swapaxes(1, 2), table[:, 1:4]), np.hstack([linear, angular]))


@dataclass(frozen=True, eq=False)
class _Sequence(Source):
    """Rows are those of `poses`. `stored` is the frame of the scan files, and `lidar` that frame with x forward."""

    folder: Path
    stems: np.ndarray
    poses: SensorPoses
    T_stored_lidar: np.ndarray

    def points(self, row: int) -> np.ndarray:
        path = self._scan(row)
        records = read_records(path, _POINT)
        # Drop missing returns first, since deskewing would move them off the origin.
        if not (valid := has_return(records) & np.isfinite(records[:, 5])).all():
            records = records[valid]
        if (np.abs(records[:, 5]) > _MAX_POINT_OFFSET).any():
            raise DataError(f"{path}: its points are not x, y, z, intensity, laser and time. Use the original scans.")
        points = deskew(clean_points(path, records[:, :4].copy()), records[:, 5], self.poses.velocities[row])
        return transform_points(self.T_stored_lidar.T, points)

    def recorded(self, row: int) -> np.ndarray:
        return read_records(self._scan(row), _POINT)[:, :3]

    def fingerprint(self, row: int) -> str:
        motion = np.append(self.poses.velocities[row], self.T_stored_lidar[:2, 0])
        return f"boreas:{file_stamp(self._scan(row))}:{motion.tobytes().hex()}"

    def cameras(self, row: int) -> Sequence[Camera]:
        stems, stamps = self._images
        image = nearest(stamps, self.poses.stamps[row], _MAX_CAMERA_GAP)
        if image < 0:
            return ()
        T_camera_lidar = self._T_camera_stored(row, stamps[image]) @ self.T_stored_lidar
        path = self.folder / "camera" / f"{stems[image]}.png"
        return [Camera("camera", self._K, T_camera_lidar, ImageFile(path))]

    def _T_camera_stored(self, row: int, exposure: int) -> np.ndarray:
        """From the scan at its stamp to the camera at `exposure`; the two are not synchronised."""
        camera = self._camera_poses
        if camera and (match := nearest(camera.stamps, np.array(exposure), _STAMP_TOLERANCE)) >= 0:
            return np.linalg.inv(camera.T_world_sensor[match]) @ self.poses.T_world_sensor[row]
        moved, turned = np.split(self.poses.velocities[row] * (exposure - self.poses.stamps[row]) / MICROSECONDS, 2)
        T_scan_exposure = pose(Rotation.from_rotvec(turned).as_matrix(), moved)
        return _calibration(self.folder / "calib" / "T_camera_lidar.txt") @ np.linalg.inv(T_scan_exposure)

    def _scan(self, row: int) -> Path:
        return self.folder / "lidar" / f"{self.stems[row]}.bin"

    @cached_property
    def _images(self) -> tuple[np.ndarray, np.ndarray]:
        return stamped_files(self.folder / "camera", ".png")

    @cached_property
    def _K(self) -> np.ndarray:
        return _calibration(self.folder / "calib" / "P_camera.txt")[:3, :3]

    @cached_property
    def _camera_poses(self) -> SensorPoses | None:
        path = self.folder / "applanix" / "camera_poses.csv"
        return read_sensor_poses(path) if path.is_file() else None


def list_drives(root: Path) -> list[str]:
    """The sequences under `root` that have scans or LiDAR poses."""
    return sorted(_sequence_folders(root))


def read_drive(root: Path, sequence: str) -> Drive:
    folder = _sequence_folders(root).get(sequence, root / sequence)
    pose_file = folder / "applanix" / "lidar_poses.csv"
    if not pose_file.is_file():
        raise WithheldPoses(
            f"{pose_file}: not found. Download the sequence's applanix folder from {DOWNLOAD}, or use another "
            "sequence: the poses of Boreas's test sequences are not public."
        )
    poses = read_sensor_poses(pose_file)
    stems, stamps = stamped_files(folder / "lidar", ".bin")
    scans = nearest(stamps, poses.stamps, _STAMP_TOLERANCE)
    rows = np.flatnonzero(scans >= 0)
    if len(stamps) and not len(rows):
        raise DataError(f"{pose_file}: its times match none of the scans' names. Download it again.")
    stem_of_row = np.append(stems, "")[scans]
    T_stored_lidar = pose(rotation_from_rpy(np.array([0, 0, _forward_azimuth(folder, poses)])), np.zeros(3))
    return Drive(
        name=f"boreas/{sequence}",
        world="boreas",
        sensor=SENSOR,
        source=_Sequence(folder, stem_of_row, poses, T_stored_lidar),
        rows=rows,
        numbers=rows,
        names=stem_of_row[rows],
        T_world_lidar=poses.T_world_sensor[rows] @ T_stored_lidar,
        times=poses.stamps[rows] / MICROSECONDS,
        pose_origin=str(pose_file),
        skipped=len(poses.stamps) + len(stamps) - 2 * len(rows),
    )


def _sequence_folders(root: Path) -> dict[str, Path]:
    named = {folder.name: folder for folder in (root.resolve(), *root.glob("boreas-*"))}
    return {
        name: folder
        for name, folder in named.items()
        if (folder / "applanix" / "lidar_poses.csv").is_file()
        or (name.startswith(("boreas-20", "boreas-objects")) and (folder / "lidar").is_dir())
    }


def _forward_azimuth(folder: Path, poses: SensorPoses) -> float:
    """Radians from the scans' x axis to the car's front: by calibration, or else the direction of travel."""
    path = folder / "calib" / "T_applanix_lidar.txt"
    # The Applanix frame has y forward.
    x, y = _calibration(path)[1, :2] if path.is_file() else poses.velocities[:, :2].sum(axis=0)
    return float(np.arctan2(y, x))


def _calibration(path: Path) -> np.ndarray:
    if not path.is_file() or (matrix := read_table(path)).shape != (4, 4) or not np.isfinite(matrix).all():
        raise DataError(f"{path}: missing or not a 4×4 matrix. Download the sequence's calib folder from {DOWNLOAD}.")
    return matrix
