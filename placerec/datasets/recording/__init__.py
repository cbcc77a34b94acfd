"""A user's own drive: a bag or a folder of scans, with poses or without."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from placerec.datasets.alignment.numbering import first_number
from placerec.datasets.drive import Drive
from placerec.datasets.pairing import Pairs, Scans, pair_by_time, pair_with_file, require_pairs
from placerec.datasets.recording import bag_topics
from placerec.datasets.recording.bag_topics import BagScans
from placerec.datasets.recording.odometry import estimate_poses
from placerec.datasets.recording.recorded_scans import RecordedScans, lie_in_world, require_around_sensor, sample_clouds
from placerec.datasets.recording.scan_folder import FolderScans, find_files, require_one_folder, scans_in_folder
from placerec.datasets.sensor import estimate_sensor
from placerec.errors import ConfigError, DataError
from placerec.geometry.gravity import estimate_up
from placerec.geometry.motion import velocities_at
from placerec.geometry.scene import ThinnedScan, choose_voxel
from placerec.io.bag_storage import STORAGES
from placerec.io.bags import Bag
from placerec.io.clouds import Cloud
from placerec.io.poses import Trajectory, read_extrinsic, read_poses, to_seconds
from placerec.io.scans import SCAN_SUFFIXES
from placerec.io.tables import read_table

log = logging.getLogger(__name__)

ODOMETRY = "KISS-ICP odometry, which drifts"  # a drive's `pose_origin`
NO_POSES = "nowhere: the drive has none"  # the `pose_origin` of a drive whose poses are all the identity
_POSE_FILES = ("poses.txt", "poses.csv", "poses.tum")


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

    KISS-ICP is slow, so it runs only over `odometry_frames`, and its drive holds only those.
    Without `estimate_poses` it does not run: the drive then holds every scan, not deskewed, at the identity.
    """
    scans = _find_scans(root, topic)
    if pose_topic not in (None, "none") and (poses or isinstance(scans, FolderScans)):
        raise ConfigError("`pose_topic=` takes the poses from a bag. Leave it out with `poses=` or a folder of scans.")
    T_body_lidar = None if extrinsic is None else read_extrinsic(extrinsic)

    source = None
    if pose_file := poses or (None if pose_topic else _find_pose_file(root, scans)):
        source = _with_pose_file(root, scans, pose_file, T_body_lidar, deskew)
    elif isinstance(scans, BagScans) and pose_topic != "none":
        source = _with_pose_topic(scans, pose_topic, T_body_lidar, deskew)
    if source is None and extrinsic is not None:
        raise ConfigError(f"{root}: has no poses for `extrinsic=` to apply to. Pass `poses=`, or leave it out.")
    if source is not None:
        return _drive(root, source)
    if not estimate_poses:
        return _drive(root, _without_poses(scans, deskew))
    require_chosen_scans(root, len(scans.names), odometry_frames)
    return replace(_drive(root, _with_odometry(scans, deskew, odometry_frames)), skipped=0)


def require_chosen_scans(root: Path, count: int, frames: slice) -> None:
    if not range(count)[frames]:
        raise DataError(f"{root}: has {count} scans, and none is left to use. Check it, and `frames=`.")


def _drive(root: Path, source: RecordedScans) -> Drive:
    scans, pairs = source.scans, source.pairs
    numbers = pairs.rows if scans.frame_numbers is None else scans.frame_numbers[pairs.rows]
    samples = {index: source.points(index) for index in sample_clouds(scans, pairs.rows)}
    return Drive(
        name=root.stem if root.is_file() else root.resolve().name,
        world=str(root.resolve()),
        sensor=estimate_sensor(list(samples.values())),
        source=source,
        rows=np.arange(len(pairs.rows)),
        numbers=numbers,
        names=scans.names[pairs.rows],
        T_world_lidar=pairs.T_world_lidar,
        times=numbers.astype(float) if pairs.times is None else pairs.times,
        pose_origin=pairs.origin,
        skipped=len(scans.names) - len(pairs.rows) + pairs.unused_poses,
        measured_up=_up(samples, pairs.T_world_lidar),
    )


def _up(samples: dict[int, np.ndarray], T_world_lidar: np.ndarray) -> np.ndarray:
    """The world's up direction, from the ground in a few scans. Neither the world nor the LiDAR need have z up."""
    voxel = choose_voxel(list(samples.values()))
    guesses = [T_world_lidar[index, :3, :3] @ ThinnedScan.of(scan, voxel).guessed_up for index, scan in samples.items()]
    return estimate_up(np.array(guesses), T_world_lidar[:, :3, 3])


def _find_scans(root: Path, topic: str | None) -> FolderScans | BagScans:
    if not root.exists():
        raise DataError(f"{root}: does not exist. Pass a drive's folder or bag as `root=`.")
    scan_files = find_files(root, SCAN_SUFFIXES)
    bags = [root] if root.is_file() and root.suffix.lower() in STORAGES else find_files(root, tuple(STORAGES))
    # A single scan file beside a bag is taken to be a map made from it, and is ignored.
    if bags and (topic or len(scan_files) < 2):
        require_one_folder(root, bags)
        if len({path.suffix.lower() for path in bags}) > 1:
            raise DataError(f"{root}: holds separate bags: {', '.join(path.name for path in bags)}. Pass one of them.")
        return bag_topics.find_bag_scans(Bag(root, bags), topic)
    if scan_files and topic:
        raise ConfigError(f"{root}: is a folder of scans, which has no topics. Leave out `topic=`.")
    if scan_files:
        return scans_in_folder(root, scan_files)
    if root.suffix == ".zstd" or find_files(root, (".zstd",)):
        raise DataError(f"{root}: the bag is compressed as a whole. Unpack its .zstd files with 'zstd -d'.")
    raise DataError(
        f"{root}: no scans ({', '.join(SCAN_SUFFIXES)}) or bags ({', '.join(STORAGES)}) in it or in a subfolder. "
        "Pass a drive's folder or bag as `root=`."
    )


def _find_pose_file(root: Path, scans: FolderScans | BagScans) -> Path | None:
    folders = [root, scans.paths[0].parent] if isinstance(scans, FolderScans) else [root]
    return next((folder / name for folder in folders for name in _POSE_FILES if (folder / name).exists()), None)


def _with_pose_file(
    root: Path, scans: Scans, path: Path, T_body_lidar: np.ndarray | None, deskew: bool
) -> RecordedScans:
    poses = _with_extrinsic(read_poses(path), T_body_lidar)
    if poses.times is None and (times_file := path.with_name("times.txt")).exists():
        times = read_table(times_file)[:, -1]
        if len(times) == len(poses.T_world_sensor) and (np.diff(times) > 0).all():
            poses = replace(poses, times=to_seconds(times))
    pairs = pair_with_file(scans, poses, str(path))
    source = _source(scans, pairs, poses, deskew)
    if pairs.from_1 is None or scans.frame_numbers is None:
        return source
    # Scans stored in world coordinates line up under any poses, so they cannot decide the numbering.
    first = None if source.in_world else first_number(_drive(root, source), pairs.from_1.T_world_lidar)
    if first is None and scans.frame_numbers[0] == 1:
        raise DataError(
            f"{path}: {len(poses.T_world_sensor)} poses for scans {scans.names[0]} to {scans.names[-1]}. Either they "
            "are numbered from 0 and the first is missing, or from 1 and the last is, and the scans do not tell "
            "which. Add the missing scans, or remove their rows."
        )
    return _source(scans, pairs.from_1, poses, deskew) if first == 1 else source


def _with_pose_topic(
    scans: BagScans, chosen: str | None, T_body_lidar: np.ndarray | None, deskew: bool
) -> RecordedScans | None:
    bag = scans.bag
    if (topic := bag_topics.choose_topic(bag, bag_topics.POSE_TYPES, chosen, "pose_topic")) is None:
        return None
    poses, origin = bag_topics.read_pose_topic(bag, topic), f"{topic} in {bag.root}"
    pairs = pair_by_time(scans.stamps, poses, origin)
    if chosen is None and not len(pairs.rows):
        log.warning(f"{origin} has no pose at the time of any scan, so it is not used.")
        return None
    require_pairs(pairs, scans.stamps, np.asarray(poses.times))
    world, body = bag_topics.pose_frames(bag, topic)
    in_world = bool(world) and scans.frame == world
    if T_body_lidar is None and not in_world:
        T_body_lidar = bag_topics.find_extrinsic(bag, topic, body, scans.frame)
    poses = _with_extrinsic(poses, T_body_lidar)
    pairs = pair_by_time(scans.stamps, poses, origin)
    return RecordedScans(scans, pairs, in_world=True) if in_world else _source(scans, pairs, poses, deskew)


def _with_odometry(scans: Scans, deskew: bool, frames: slice) -> RecordedScans:
    rows = np.arange(len(scans.names))[frames]
    clouds = sample_clouds(scans, rows)
    max_range = estimate_sensor([cloud.around_sensor() for cloud in clouds.values()]).projection.max_range
    require_around_sensor(clouds)
    times, offsets = None if scans.stamps is None else scans.stamps[rows], _sweep_offsets(clouds, None)
    if times is None and offsets is not None:
        times = rows * np.ptp(offsets)  # Assume that the sweeps follow each other without a gap, as odometry does.
    T_world_lidar = estimate_poses(scans, times if deskew and offsets is not None else None, max_range, frames)
    pairs = Pairs(rows, T_world_lidar, times, ODOMETRY)
    return _source(scans, pairs, Trajectory(T_world_lidar, times), deskew)


def _without_poses(scans: Scans, deskew: bool) -> RecordedScans:
    rows = np.arange(len(scans.names))
    require_around_sensor(sample_clouds(scans, rows))
    pairs = Pairs(rows, np.tile(np.eye(4), (len(rows), 1, 1)), scans.stamps, NO_POSES)
    return RecordedScans(scans, pairs, is_skewed=deskew)


def _with_extrinsic(poses: Trajectory, T_body_lidar: np.ndarray | None) -> Trajectory:
    return poses if T_body_lidar is None else replace(poses, T_world_sensor=poses.T_world_sensor @ T_body_lidar)


def _source(scans: Scans, pairs: Pairs, poses: Trajectory, deskew: bool) -> RecordedScans:
    clouds = sample_clouds(scans, pairs.rows)
    if lie_in_world(clouds, pairs.T_world_lidar[:, :3, 3]):
        return RecordedScans(scans, pairs, in_world=True)
    if not deskew or pairs.times is None or (offsets := _sweep_offsets(clouds, pairs.times)) is None:
        return RecordedScans(scans, pairs, is_skewed=deskew)
    if poses.times is None:
        poses = Trajectory(pairs.T_world_lidar, pairs.times)
    times, first = np.unique(np.asarray(poses.times), return_index=True)
    if len(times) < 2:
        return RecordedScans(scans, pairs, is_skewed=True)
    velocities = velocities_at(times, poses.T_world_sensor[first], pairs.times + offsets.mean())
    return RecordedScans(scans, pairs, velocities=velocities)


def _sweep_offsets(clouds: dict[int, Cloud], times: np.ndarray | None) -> np.ndarray | None:
    """The point times of a typical scan, counted from its stamp, if the scans have any."""
    offsets = [cloud.offsets(0.0 if times is None else times[index]) for index, cloud in clouds.items()]
    timed = sorted((each for each in offsets if each is not None), key=np.ptp)
    return timed[len(timed) // 2] if timed else None
