"""The key frames that hdl_graph_slam and GLIM dump: one numbered folder each, with a cloud and a text file."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from placerec.io.clouds import Cloud, cloud_from_fields
from placerec.io.limits import parsing
from placerec.io.poses import poses_from_matrices
from placerec.io.scans import read_records
from placerec.io.tables import open_text

_MAX_TEXT_BYTES = 2**24
_GLIM_IMU_FRAME = 2  # the `frame_id` of a submap whose origin is an IMU pose; the LiDAR's is 1


@dataclass(frozen=True, eq=False)
class KeyFrame:
    number: int  # its id in the pose graph
    stamp: float  # seconds
    T_world_lidar: np.ndarray  # after optimisation
    T_lidar_stored: np.ndarray | None = None  # from the frame of the stored points, if that is another


def read_hdl_key_frame(path: Path) -> KeyFrame:
    """A `data` file. Its `estimate` is the optimised pose, and its `odom` the odometry."""
    with parsing(path, "a key frame of hdl_graph_slam", "Dump the graph again."):
        entries = _entries(path)
        seconds, nanoseconds = entries["stamp"][0]
        return KeyFrame(int(entries["id"][0][0]), seconds + nanoseconds / 1e9, _transform(path, entries["estimate"][0]))


def read_glim_submap(path: Path) -> KeyFrame:
    """A `data.txt`. The submap's origin is its middle frame. Only the origin's pose is globally optimised."""
    with parsing(path, "a submap of GLIM", "Save the map again."):
        entries = _entries(path)
        stamps, T_world_origin = entries["stamp"], _transform(path, entries["T_world_origin"][0])
        is_imu = entries["frame_id"][0] == [_GLIM_IMU_FRAME]
        T_lidar_origin = _transform(path, entries["T_lidar_imu"][0]) if is_imu else np.eye(4)
        T_world_lidar = T_world_origin @ np.linalg.inv(T_lidar_origin)
        return KeyFrame(int(entries["id"][0][0]), stamps[len(stamps) // 2][0], T_world_lidar, T_lidar_origin)


def read_glim_cloud(path: Path) -> Cloud:
    """A `points_compact.bin`, with the intensities beside it if it has any."""
    fields = dict(zip("xyz", read_records(path, np.dtype(("<f4", 3))).T, strict=True))
    if (beside := path.with_name("intensities_compact.bin")).exists():
        fields["intensity"] = read_records(beside, np.dtype("<f4"))
    with parsing(path, "a submap of GLIM", "Save the map again."):
        return cloud_from_fields(path, fields)


def _entries(path: Path) -> dict[str, list[list[float]]]:
    """For each label in the file, the numbers that follow each of its occurrences."""
    entries: dict[str, list[list[float]]] = {}
    numbers: list[float] = []
    with open_text(path, _MAX_TEXT_BYTES) as file:
        for word in file.read().split():
            if re.match(r"(?!nan$|inf$)[a-zA-Z]", word):
                entries.setdefault(word.rstrip(":"), []).append(numbers := [])
            else:
                numbers.append(float(word))
    return entries


def _transform(path: Path, numbers: list[float]) -> np.ndarray:
    return poses_from_matrices(path, np.reshape(numbers, (1, 16)))[0]
