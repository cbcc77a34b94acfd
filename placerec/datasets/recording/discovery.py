"""Which scans and which pose file a user's path holds."""

import logging
import re
from pathlib import Path

from placerec.datasets.kitti_files import odometry_pose_files
from placerec.datasets.pairing import Scans
from placerec.datasets.recording.bag_topics import find_bag_scans
from placerec.datasets.recording.joined_scans import join_scans
from placerec.datasets.recording.scan_folder import FolderScans, find_files, require_one_folder, scans_in_folder
from placerec.datasets.recording.slam_dumps import DumpedScans, find_dump
from placerec.errors import ConfigError, DataError
from placerec.io.bag_copies import unpacked_name
from placerec.io.bag_storage import STORAGES
from placerec.io.bags import Bag
from placerec.io.scans import SCAN_SUFFIXES

log = logging.getLogger(__name__)

_POSE_FILES = ("poses.txt", "poses.csv", "poses.tum")
# These hold the poses of key frames, so they do not fit the scans of a bag. The first is SC-PGO's, the second HBA's.
_SLAM_POSE_FILES = ("optimized_poses.txt", "pose.json", "graph.g2o", "pose_graph.g2o")
_LIKELY_POSE_FILE = re.compile(r".*(pose|traj|odom|ground_?truth).*\.(txt|csv|tsv|json)|.*\.(g2o|tum)", re.IGNORECASE)
_LIO_SAM_PATHS = {"trajectory", "transformations"}


def find_scans(root: Path, topic: str | None, deskew: bool) -> Scans:
    if not root.exists():
        raise DataError(f"{root}: does not exist. Pass a drive's folder or bag as `root=`.")
    scan_files, bags = find_files(root, SCAN_SUFFIXES), find_bags(root)
    numbered = [path for path in scan_files if re.search(r"\d", path.stem)]
    # A single scan file beside a bag, or files without numbers, are taken to be maps made from it, and are ignored.
    if bags and (topic or (len(numbered) < 2 and find_dump(root) is None)):
        require_one_folder(root, bags)
        if len({Path(unpacked_name(path)).suffix.lower() for path in bags}) > 1:
            raise DataError(f"{root}: holds separate bags: {', '.join(path.name for path in bags)}. Pass one of them.")
        bag, topics = Bag(root, bags), re.findall(r"[^,\s]+", topic or "")
        parts = [find_bag_scans(bag, name) for name in topics or [None]]
        return parts[0] if len(parts) == 1 else join_scans(parts, deskew)
    if scan_files and topic:
        raise ConfigError(f"{root}: is a folder of scans, which has no topics. Leave out `topic=`.")
    if dump := find_dump(root):
        return dump
    if not numbered and _LIO_SAM_PATHS & {path.stem for path in scan_files}:
        raise DataError(
            f"{root}: holds a SLAM system's merged maps and its path, not scans. Pass the bag that they were made "
            "from, or make a map from one of the merged clouds."
        )
    if scan_files:
        return scans_in_folder(root, numbered or scan_files)  # A map.pcd beside numbered scans is not one of them.
    raise DataError(
        f"{root}: no scans ({', '.join(SCAN_SUFFIXES)}) or bags ({', '.join(STORAGES)}) in it or in a subfolder. "
        "Pass a drive's folder or bag as `root=`."
    )


def find_pose_file(root: Path, scans: Scans) -> Path | None:
    if isinstance(scans, DumpedScans):
        return None
    paths = [root / name for name in _POSE_FILES]
    if isinstance(scans, FolderScans):
        folders, sequence = (root, scans.paths[0].parent), root.resolve()
        paths = [folder / name for names in (_POSE_FILES, _SLAM_POSE_FILES) for folder in folders for name in names]
        if (root / "calib.txt").exists() or sequence.parent.name == "sequences":
            paths = odometry_pose_files(sequence.parent, sequence.name) + paths
    return next((path for path in paths if path.exists()), None)


def report_unused_pose_files(root: Path) -> None:
    if names := sorted(path.name for path in root.glob("*") if _LIKELY_POSE_FILE.fullmatch(path.name)):
        log.warning(f"{root}: {', '.join(names[:5])} may hold its poses. To use such a file, pass it as `poses=`.")


def find_bags(root: Path) -> list[Path]:
    paths = [root] if root.is_file() else find_files(root, (*STORAGES, ".zstd"))
    # Playing a compressed bag may leave its unpacked files beside it.
    plain = {path for path in paths if path.suffix.lower() in STORAGES}
    packed = {path for path in paths if Path(path.stem).suffix.lower() in STORAGES and path.suffix.lower() == ".zstd"}
    return [path for path in paths if path in plain or (path in packed and path.with_suffix("") not in plain)]
