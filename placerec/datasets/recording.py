"""A user's own drive: a folder of scans with their poses."""

import argparse
import re
from pathlib import Path
from typing import Any

import numpy as np

from placerec.datasets.drive import Drive, ScanFiles
from placerec.datasets.sensor import estimate_sensor
from placerec.errors import DataError
from placerec.io.poses import read_poses
from placerec.io.scans import READERS, read_scan


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    """The flags of every command that reads a user's drive. `recording_options` collects them."""
    group = parser.add_argument_group("reading a drive")
    group.add_argument("--poses", type=Path, metavar="FILE", help="KITTI, TUM or CSV poses (default: poses.txt).")
    group.add_argument(
        "--extrinsic",
        metavar="T_BODY_LIDAR",
        help="The LiDAR's pose on the body whose poses are given: 'x y z qx qy qz qw', a matrix, or a file of either.",
    )
    group.add_argument("--topic", help="A bag's point cloud topic, if it has several.")
    group.add_argument("--pose-topic", help="A bag's pose topic, if it has several; 'none' runs KISS-ICP instead.")
    group.add_argument("--no-deskew", dest="deskew", action="store_false", help="The scans are deskewed already.")


def recording_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments for `read_recording`."""
    return {name: getattr(arguments, name) for name in ("poses", "extrinsic", "topic", "pose_topic", "deskew")}


def read_recording(
    root: Path,
    poses: Path | None = None,
    *,
    extrinsic: str | None = None,
    topic: str | None = None,
    pose_topic: str | None = None,
    deskew: bool = True,
) -> Drive:
    paths = [path for path in [*root.glob("*"), *root.glob("*/*")] if path.suffix.lower() in READERS]
    if not paths:
        raise DataError(f"{root}: no scans in it or in a subfolder. Pass the drive's folder as --data.root.")
    paths.sort(key=lambda path: [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)])
    pose_file = poses or root / "poses.txt"
    trajectory = read_poses(pose_file)
    if len(trajectory.T_world_sensor) != len(paths):
        raise DataError(f"{pose_file}: {len(trajectory.T_world_sensor)} poses for {len(paths)} scans.")
    rows = np.arange(len(paths))
    return Drive(
        name=root.resolve().name,
        world=str(root.resolve()),
        sensor=estimate_sensor([read_scan(path) for path in paths[:: max(1, len(paths) // 12)]]),
        source=ScanFiles(paths, read_scan),
        rows=rows,
        numbers=rows,
        names=np.array([path.stem for path in paths]),
        T_world_lidar=trajectory.T_world_sensor,
        times=rows.astype(float) if trajectory.times is None else trajectory.times,
        pose_origin=str(pose_file),
    )
