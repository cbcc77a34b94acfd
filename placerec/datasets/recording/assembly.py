"""From scans that are paired with poses to a drive."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from placerec.datasets.alignment.readings import is_rival_better
from placerec.datasets.drive import Drive
from placerec.datasets.pairing import Pairs, Scans, is_timed
from placerec.datasets.recording.recorded_scans import RecordedScans, lie_in_world, sample_clouds
from placerec.datasets.sensor import estimate_sensor
from placerec.geometry.gravity import estimate_up
from placerec.geometry.motion import velocities_at
from placerec.geometry.scene import ThinnedScan, choose_voxel
from placerec.geometry.transforms import transform_points
from placerec.io.bag_copies import unpacked_name
from placerec.io.clouds import Cloud
from placerec.io.poses import Trajectory

_BASELINE, _PROBES = 1.0, 200  # metres between two scans that are compared, and the points that are looked up


def drive_of(root: Path, source: RecordedScans) -> Drive:
    scans, pairs = source.scans, source.pairs
    numbers = pairs.rows if scans.frame_numbers is None else scans.frame_numbers[pairs.rows]
    samples = {index: source.points(index) for index in sample_clouds(scans, pairs.rows)}
    return Drive(
        name=Path(unpacked_name(root)).stem if root.is_file() else root.resolve().name,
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
        scan_origin=scans.origin,
    )


def source_of(scans: Scans, pairs: Pairs, poses: Trajectory, deskew: bool, claims_world: bool = False) -> RecordedScans:
    """`claims_world` says that the scans are labelled with the world's frame. A-LOAM labels local ones so too."""
    clouds = sample_clouds(scans, pairs.rows)
    if lie_in_world(clouds, pairs.T_world_lidar[:, :3, 3]) or (
        claims_world and not _are_local(scans, pairs, list(clouds))
    ):
        return RecordedScans(scans, pairs, in_world=True)
    if not deskew or pairs.times is None or (offsets := sweep_offsets(clouds, pairs.times)) is None:
        return RecordedScans(scans, pairs, is_skewed=deskew)
    if not is_timed(poses):
        poses = Trajectory(pairs.T_world_lidar, pairs.times)
    times, first = np.unique(np.asarray(poses.times), return_index=True)
    if len(times) < 2:
        return RecordedScans(scans, pairs, is_skewed=True)
    velocities = velocities_at(times, poses.T_world_sensor[first], pairs.times + offsets.mean())
    return RecordedScans(scans, pairs, velocities=velocities)


def with_extrinsic(poses: Trajectory, T_body_lidar: np.ndarray | None) -> Trajectory:
    return poses if T_body_lidar is None else replace(poses, T_world_sensor=poses.T_world_sensor @ T_body_lidar)


def sweep_offsets(clouds: dict[int, Cloud], times: np.ndarray | None) -> np.ndarray | None:
    """The point times of a typical scan, counted from its stamp, if the scans have any."""
    offsets = [cloud.offsets(0.0 if times is None else times[index]) for index, cloud in clouds.items()]
    timed = sorted((each for each in offsets if each is not None), key=np.ptp)
    return timed[len(timed) // 2] if timed else None


def _are_local(scans: Scans, pairs: Pairs, samples: list[int]) -> bool:
    """Whether the scans need their poses to line up. Scans in the world's frame line up as they are."""
    drive = drive_of(Path(), RecordedScans(scans, pairs))
    if (fits_unmoved := is_rival_better(drive, np.tile(np.eye(4), (len(drive), 1, 1)))) is not None:
        return not fits_unmoved
    # Few or sparse scans show too little upright structure, so all of their points are compared.
    gaps = []
    for first, second in zip(
        samples, np.searchsorted(drive.travelled, drive.travelled[samples] + _BASELINE), strict=True
    ):
        if second < len(drive) and len(probes := drive.sample_points(second, _PROBES)[:, :3]):
            moved = transform_points(np.linalg.solve(*drive.T_world_lidar[[first, second]]), probes)
            gaps.append(np.median(KDTree(drive[first].points[:, :3]).query([probes, moved])[0], axis=1))
    as_stored, under_poses = np.median(gaps, axis=0) if gaps else (0, 0)
    return bool(under_poses < as_stored)


def _up(samples: dict[int, np.ndarray], T_world_lidar: np.ndarray) -> np.ndarray:
    """The world's up direction, from the ground in a few scans. Neither the world nor the LiDAR need have z up."""
    voxel = choose_voxel(list(samples.values()))
    guesses = [T_world_lidar[index, :3, :3] @ ThinnedScan.of(scan, voxel).guessed_up for index, scan in samples.items()]
    return estimate_up(np.array(guesses), T_world_lidar[:, :3, 3])
