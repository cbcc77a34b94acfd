"""A user's own drive: a bag or a folder of scans, with poses or without."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from placerec.datasets.drive import NO_POSES as NO_POSES
from placerec.datasets.drive import Drive
from placerec.datasets.pairing import Pairs, Scans, pair_rows, pair_with_file
from placerec.datasets.recording.assembly import drive_of, source_of, sweep_offsets, with_extrinsic
from placerec.datasets.recording.bag_poses import with_bag_poses
from placerec.datasets.recording.bag_topics import BagScans
from placerec.datasets.recording.discovery import find_pose_file, find_scans, report_unused_pose_files
from placerec.datasets.recording.file_poses import read_pose_file, with_file_poses, with_listed_times
from placerec.datasets.recording.joined_scans import JoinedScans
from placerec.datasets.recording.odometry import estimate_poses
from placerec.datasets.recording.recorded_scans import RecordedScans, require_around_sensor, sample_clouds
from placerec.datasets.recording.slam_dumps import DumpedScans
from placerec.datasets.sensor import estimate_sensor
from placerec.errors import ConfigError, DataError
from placerec.io.poses import Trajectory, read_extrinsic

ODOMETRY = "KISS-ICP odometry, which drifts"  # a drive's `pose_origin`


def read_recording(
    root: Path,
    poses: Path | None = None,
    *,
    extrinsic: str | None = None,
    topic: str | None = None,
    pose_topic: str | None = None,
    deskew: bool = True,
    odometry_frames: slice = slice(None),
    estimate_poses: bool = True,
) -> Drive:
    """Poses come from `poses` or `pose_topic`, else a pose file in the folder, else the bag, else KISS-ICP.

    `topic` may name several LiDARs, with commas between them. They are joined in the frame of the first.

    KISS-ICP is slow, so it runs only over `odometry_frames`, and its drive `is_cut` to those. So is a drive whose pose
    file has a row for just those frames. Without `estimate_poses`, KISS-ICP does not run: the drive then holds every
    scan, not deskewed, at the identity.
    """
    scans = find_scans(root, topic, deskew)
    deskew = deskew or isinstance(scans, JoinedScans)  # Their stamps differ even if each is deskewed already.
    if pose_topic not in (None, "none") and (poses or not isinstance(scans, BagScans)):
        raise ConfigError("`pose_topic=` takes the poses from a bag. Leave it out with `poses=` or a folder of scans.")
    T_body_lidar = None if extrinsic is None else read_extrinsic(extrinsic)

    source = None
    if pose_file := poses or (None if pose_topic else find_pose_file(root, scans)):
        scans, trajectory, origin = read_pose_file(root, scans, pose_file, T_body_lidar)
        if excerpt := _excerpt(root, scans, trajectory, origin, odometry_frames):
            return replace(drive_of(root, source_of(scans, excerpt, trajectory, deskew)), skipped=0, is_cut=True)
        source = with_file_poses(root, scans, trajectory, origin, deskew)
    elif pose_topic != "none":
        source = _with_own_poses(scans, pose_topic, T_body_lidar, deskew)
    if source is not None:
        return drive_of(root, source)
    if extrinsic is not None:
        raise ConfigError(f"{root}: has no poses for `extrinsic=` to apply to. Pass `poses=`, or leave it out.")
    if pose_topic is None:
        report_unused_pose_files(root)
    scans = with_listed_times(scans, [root])
    if not estimate_poses:
        return drive_of(root, _without_poses(scans, deskew))
    require_chosen_scans(root, len(scans.names), odometry_frames)
    return replace(drive_of(root, _with_odometry(scans, deskew, odometry_frames)), skipped=0, is_cut=True)


def require_chosen_scans(root: Path, count: int, frames: slice) -> None:
    if not range(count)[frames]:
        raise DataError(f"{root}: has {count} scans, and none is left to use. Check it, and `frames=`.")


def _with_own_poses(
    scans: Scans, pose_topic: str | None, T_body_lidar: np.ndarray | None, deskew: bool
) -> RecordedScans | None:
    """The scans under the poses that their bag or their SLAM system's dump holds, if any."""
    if isinstance(scans, DumpedScans):
        poses, rows = with_extrinsic(Trajectory(scans.T_world_lidar, None), T_body_lidar), np.arange(len(scans.names))
        return RecordedScans(scans, pair_rows(scans, poses, rows, rows, scans.pose_origin))
    return with_bag_poses(scans, pose_topic, T_body_lidar, deskew) if isinstance(scans, BagScans) else None


def _excerpt(root: Path, scans: Scans, poses: Trajectory, origin: str, frames: slice) -> Pairs | None:
    """The pairs of a pose file that has a row for just the chosen frames, as `loops` writes it."""
    count, rows = len(poses.T_world_sensor), np.arange(len(scans.names))
    if not count <= len(rows[frames]) < len(rows):
        return None
    chosen = None
    with suppress(DataError):
        chosen = _posed_rows(root, scans, origin)[frames]
    with suppress(DataError):  # A file with times or frame numbers says itself which scans it is for.
        stated = pair_with_file(scans, poses, origin)
        return stated if np.array_equal(stated.rows, rows[frames] if chosen is None else chosen) else None
    if chosen is None or len(chosen) != count:
        return None
    how = f", paired in order with the scans {scans.names[chosen[0]]} to {scans.names[chosen[-1]]}"
    return pair_rows(scans, poses, chosen, np.arange(count), origin + how)


def _posed_rows(root: Path, scans: Scans, given: str) -> np.ndarray:
    """The scans that the drive has without the `given` pose file. A range of frames counts only those."""
    if (path := find_pose_file(root, scans)) and not given.startswith(str(path)):
        return pair_with_file(*read_pose_file(root, scans, path, np.eye(4))).rows
    source = _with_own_poses(scans, None, np.eye(4), deskew=False)
    return np.arange(len(scans.names)) if source is None else source.pairs.rows


def _with_odometry(scans: Scans, deskew: bool, frames: slice) -> RecordedScans:
    rows = np.arange(len(scans.names))[frames]
    clouds = sample_clouds(scans, rows)
    max_range = estimate_sensor([cloud.around_sensor() for cloud in clouds.values()]).projection.max_range
    require_around_sensor(clouds)
    times, offsets = None if scans.stamps is None else scans.stamps[rows], sweep_offsets(clouds, None)
    if times is None and offsets is not None:
        times = rows * np.ptp(offsets)  # Assume that the sweeps follow each other without a gap, as odometry does.
    T_world_lidar = estimate_poses(scans, times if deskew and offsets is not None else None, max_range, frames)
    pairs = Pairs(rows, T_world_lidar, times, ODOMETRY)
    return source_of(scans, pairs, Trajectory(T_world_lidar, times), deskew)


def _without_poses(scans: Scans, deskew: bool) -> RecordedScans:
    rows = np.arange(len(scans.names))
    require_around_sensor(sample_clouds(scans, rows))
    pairs = Pairs(rows, np.tile(np.eye(4), (len(rows), 1, 1)), scans.stamps, NO_POSES)
    return RecordedScans(scans, pairs, is_skewed=deskew)
