"""The node's ROS parameters. Those that AMCL has too are named as there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from placerec.errors import ConfigError
from placerec.geometry.transforms import pose, rotation_from_rpy

_ODOMETRY_SOURCES = "tf", "topic", "none"


def _parameter(default: object, description: str) -> Any:
    return field(default=default, metadata={"description": description})


@dataclass(frozen=True)
class Parameters:
    odometry: str = _parameter("tf", "Where the odometry comes from: tf, topic or none.")
    global_frame_id: str = _parameter("map", "The map's frame.")
    odom_frame_id: str = _parameter("odom", "The odometry's frame on /tf. On a topic, each message names its own.")
    base_frame_id: str = _parameter("base_link", "The robot's frame, whose pose is published.")
    lidar_pose: Sequence[float] = _parameter((), "x, y, z, roll, pitch and yaw of the LiDAR on the base.")
    initial_pose: Sequence[float] = _parameter((), "x, y and yaw of the base at the start, roughly.")
    tf_broadcast: bool = _parameter(True, "Whether to publish on /tf and /tf_static.")
    two_d_mode: bool = _parameter(False, "Whether the transform corrects only x, y and yaw.")
    transform_tolerance: float = _parameter(1.0, "The seconds by which the transform is dated ahead of its scan.")
    scan_timeout: float = _parameter(1.0, "The seconds without a scan after which the topic counts as stalled.")

    def __post_init__(self) -> None:
        for each in fields(self):
            if not _is_like(value := getattr(self, each.name), each.default):
                raise ConfigError(f"The parameter {each.name} cannot be {value!r}. {each.metadata['description']}")
        if self.odometry not in _ODOMETRY_SOURCES:
            raise ConfigError(f"The parameter odometry must be tf, topic or none, not {self.odometry!r}.")
        for name, count in ("lidar_pose", 6), ("initial_pose", 3):
            if len(getattr(self, name)) not in (0, count):
                raise ConfigError(f"The parameter {name} needs {count} numbers, not {len(getattr(self, name))}.")
        if self.transform_tolerance < 0 or self.scan_timeout <= 0:
            raise ConfigError("The parameter transform_tolerance must be 0 or more, and scan_timeout above 0.")

    @property
    def T_base_lidar(self) -> np.ndarray | None:
        if not len(self.lidar_pose):
            return None
        position, angles = np.array(self.lidar_pose, float).reshape(2, 3)
        return pose(rotation_from_rpy(angles), position)


def _is_like(value: Any, default: object) -> bool:
    """ROS tells 1 from 1.0, and a user should not have to."""
    if isinstance(default, tuple):
        return isinstance(value, Sequence) and all(_is_like(each, 0.0) for each in value) and value != ""
    if isinstance(default, float):
        return type(value) in (int, float) and math.isfinite(value)
    return type(value) is type(default) and value != ""
