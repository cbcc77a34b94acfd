"""A recording's scans under the poses in a file. Where the file can be read in two ways, the scans decide."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from placerec.datasets.alignment.readings import is_rival_better
from placerec.datasets.alignment.verdict import check_alignment
from placerec.datasets.kitti import find_calibration
from placerec.datasets.kitti_files import read_calibration, sequence_files
from placerec.datasets.pairing import Pairs, Scans, pair_with_file
from placerec.datasets.recording.assembly import drive_of, source_of, with_extrinsic
from placerec.datasets.recording.recorded_scans import RecordedScans
from placerec.datasets.recording.scan_folder import FolderScans
from placerec.errors import DataError
from placerec.geometry.motion import body_velocities
from placerec.geometry.transforms import pose
from placerec.io.poses import Trajectory, read_poses
from placerec.io.times import read_times

log = logging.getLogger(__name__)

_SC_PGO_FILES = ("optimized_poses.txt", "odom_poses.txt")  # Row n is key frame n. The last rows may be missing.


def read_pose_file(
    root: Path, scans: Scans, path: Path, T_body_lidar: np.ndarray | None
) -> tuple[Scans, Trajectory, str]:
    """The scans with any times from a `times.txt`, the LiDAR's poses, and where those came from."""
    poses, origin = read_poses(path), str(path)
    if path.name in _SC_PGO_FILES and poses.times is None and poses.frames is None:
        poses = replace(poses, frames=np.arange(len(poses.T_world_sensor)))
    if poses.times is None and (times := _listed_times([path.parent], len(poses.T_world_sensor))) is not None:
        poses = replace(poses, times=times)
    scans = with_listed_times(scans, [path.parent, root])
    if poses.times is None and scans.stamps is None and (unused := path.with_name("times.txt")).exists():
        log.warning(f"{unused} is not used, as it does not hold one rising time for each pose or for each scan.")
    if T_body_lidar is None and (camera := _kitti_camera(root, scans, poses, origin)):
        calibration_file, T_cam0_lidar = camera
        return scans, _through_camera(poses, T_cam0_lidar), f"{origin}, through Tr in {calibration_file}"
    return scans, with_extrinsic(poses, T_body_lidar), origin


def with_listed_times(scans: Scans, folders: list[Path]) -> Scans:
    """Numbered scans take their stamps from a `times.txt` that has a row for each."""
    if isinstance(scans, FolderScans) and scans.stamps is None:
        return replace(scans, stamps=_listed_times(folders, len(scans.names)))
    return scans


def with_file_poses(root: Path, scans: Scans, poses: Trajectory, origin: str, deskew: bool) -> RecordedScans:
    pairs = pair_with_file(scans, poses, origin)
    source = source_of(scans, pairs, poses, deskew)
    if pairs.rival is None and not pairs.doubt:
        return source
    takes_rival = None
    # Scans stored in world coordinates line up under any poses, so they cannot decide.
    if not source.in_world and pairs.rival is not None:
        takes_rival = _is_rival_better(root, source, pairs.rival)
    elif not source.in_world and check_alignment(drive_of(root, source)).verdict == "aligned":
        takes_rival = False
    if takes_rival is None and pairs.doubt:
        raise DataError(pairs.doubt)
    return source_of(scans, pairs.rival, poses, deskew) if takes_rival and pairs.rival else source


def _is_rival_better(root: Path, source: RecordedScans, rival: Pairs) -> bool | None:
    _, own_rows, rival_rows = np.intersect1d(source.pairs.rows, rival.rows, return_indices=True)
    return is_rival_better(drive_of(root, source).select(own_rows), rival.T_world_lidar[rival_rows])


def _listed_times(folders: list[Path], count: int) -> np.ndarray | None:
    listed = (read_times(path) for folder in folders if (path := folder / "times.txt").exists())
    return next((times for times in listed if len(times) == count and (np.diff(times) > 0).all()), None)


def _kitti_camera(root: Path, scans: Scans, poses: Trajectory, origin: str) -> tuple[Path, np.ndarray] | None:
    """The `calib.txt` of a sequence in KITTI's layout and its `T_cam0_lidar`, if the poses are that camera's."""
    if not isinstance(scans, FolderScans):
        return None
    sequence = scans.paths[0].parent.absolute().parent.resolve()
    calibrations = list(map(read_calibration, sequence_files(sequence.parent, sequence.name, "calib.txt")))
    if not calibrations:
        return None
    # A car drives along its camera's z and its LiDAR's x.
    steps = body_velocities(np.arange(len(poses.T_world_sensor), dtype=float), poses.T_world_sensor)[:, :3]
    is_camera = bool(np.abs(steps[:, 2]).sum() >= np.abs(steps[:, :2]).sum(axis=0).max())
    if not any("Tr" in each or ("P0" in each and is_camera) for each in calibrations):
        return None
    path, calibration = find_calibration(sequence.parent, sequence.name)
    T_cam0_lidar = pose(calibration["Tr"][:, :3], calibration["Tr"][:, 3])
    if np.allclose(T_cam0_lidar, np.eye(4)):
        return None
    own, rival = (pair_with_file(scans, each, origin) for each in (_through_camera(poses, T_cam0_lidar), poses))
    is_lidar = _is_rival_better(root, source_of(scans, own, poses, deskew=False), rival)
    return (path, T_cam0_lidar) if is_lidar is False or (is_lidar is None and is_camera) else None


def _through_camera(poses: Trajectory, T_cam0_lidar: np.ndarray) -> Trajectory:
    """As in the KITTI reader, the world becomes the LiDAR's first frame, so that z points up."""
    return replace(poses, T_world_sensor=np.linalg.inv(T_cam0_lidar) @ poses.T_world_sensor @ T_cam0_lidar)
