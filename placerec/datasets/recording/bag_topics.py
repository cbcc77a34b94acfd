"""The scans and poses in a bag's topics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from placerec.cache import cached_array
from placerec.errors import DataError
from placerec.io.bag_copies import bag_stamp
from placerec.io.bags import Bag
from placerec.io.clouds import Cloud
from placerec.io.messages import CLOUD_TYPES, cloud_from_message, stamp_of
from placerec.io.poses import Trajectory, poses_from_quaternions

POSE_TYPES = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
)
_MAX_DISORDER = 1.0  # seconds; a stamp that goes back further means that the clock jumped
_MAX_PAUSE_BETWEEN_FILES = 10.0  # seconds; a longer pause means that the files are separate recordings


@dataclass(frozen=True, eq=False)
class BagScans:
    """The clouds of one topic, in the order of their stamps."""

    bag: Bag
    topic: str
    addresses: np.ndarray  # N×3, for `Bag.message`
    nanoseconds: np.ndarray  # (N,) rising
    frame_numbers = None

    @cached_property
    def stamps(self) -> np.ndarray:
        return self.nanoseconds / 1e9

    @cached_property
    def names(self) -> np.ndarray:
        return np.array([f"{stamp // 10**9}.{stamp % 10**9:09d}" for stamp in self.nanoseconds.tolist()])

    @property
    def origin(self) -> str:
        return f"{self.topic} in {self.bag.root}"

    @property
    def frame(self) -> str:
        return frame_name(self.bag.message(self.topic, self.addresses[0]).header.frame_id)

    def cloud(self, row: int) -> Cloud:
        origin = f"{self.bag.root}, {self.topic} at {self.names[row]}"
        return cloud_from_message(origin, self.bag.message(self.topic, self.addresses[row]))

    def fingerprint(self, row: int) -> str:
        return f"{bag_stamp(self.bag.files[self.addresses[row, 0]])}:{self.topic}:{self.addresses[row]}"


def choose_topic(bag: Bag, types: Sequence[str], chosen: str | None, argument: str) -> str | None:
    """The topic that the user chose through `argument`, or else the only one of these types."""
    choices = sorted(topic for topic, name in bag.types.items() if name in types)
    matches = [topic for topic in choices if chosen is None or topic.lstrip("/") == chosen.lstrip("/")]
    options = " or ".join(f"`{argument}={topic!r}`" for topic in choices)
    if chosen is not None and not matches:
        kinds = dict.fromkeys(name.rpartition("/")[2] for name in types)
        others = options or "another bag: this one has no such topic"
        raise DataError(f"{bag.root}: {chosen} holds no {' or '.join(kinds)} messages. Pass {others}.")
    if len(matches) > 1:
        join = " To join several LiDARs, name their topics with commas between them." if argument == "topic" else ""
        raise DataError(f"{bag.root}: several topics fit. Pass {options}.{join}")
    return matches[0] if matches else None


def find_bag_scans(bag: Bag, chosen: str | None) -> BagScans:
    topic = choose_topic(bag, CLOUD_TYPES, chosen, "topic")
    if topic is None:
        found = ", ".join(f"{topic} ({name})" for topic, name in bag.types.items()) or "no ROS messages"
        raise DataError(
            f"{bag.root}: has no PointCloud2 or CustomMsg topic, only {found}. Record the LiDAR driver's point clouds."
        )
    index = cached_array(
        "bag_scans",
        [*bag.cache_key(), topic],
        lambda: np.array([(*address, stamp_of(message)) for address, message in bag.messages(topic)], np.int64),
    ).reshape(-1, 4)
    seconds = index[:, 3] / 1e9
    if (np.abs(np.diff(seconds))[np.diff(index[:, 0]) != 0] > _MAX_PAUSE_BETWEEN_FILES).any():
        raise DataError(f"{bag.root}: its bags are separate recordings, not parts of one. Pass one of the files.")
    index = index[_in_time_order(f"{bag.root}, {topic}", seconds)]
    return BagScans(bag, topic, index[:, :3], index[:, 3])


def read_pose_topic(bag: Bag, topic: str) -> Trajectory:
    rows = cached_array(
        "bag_poses",
        [*bag.cache_key(), topic],
        lambda: np.array([(stamp_of(message) / 1e9, *pose_row(message)) for _, message in bag.messages(topic)]),
    ).reshape(-1, 8)
    return trajectory_of(f"{bag.root}, {topic}", rows)


def trajectory_of(origin: str, rows: np.ndarray) -> Trajectory:
    """From N×8 rows of seconds and x y z qx qy qz qw, in the order of recording."""
    rows = rows[_in_time_order(origin, rows[:, 0])]
    # Before its first fix, an estimator publishes NaN or a quaternion of zeros.
    rows = rows[np.isfinite(rows).all(axis=1) & rows[:, 4:].any(axis=1)]
    return Trajectory(poses_from_quaternions(origin, rows[:, 1:]), rows[:, 0])


def pose_frames(bag: Bag, topic: str) -> tuple[str, str]:
    """The names of a pose topic's world frame and body frame. A PoseStamped has no body frame to name."""
    _, message = next(bag.messages(topic))
    return frame_name(message.header.frame_id), frame_name(getattr(message, "child_frame_id", ""))


def _in_time_order(origin: str, seconds: np.ndarray) -> np.ndarray:
    """Indices that sort the stamps and drop repeats."""
    unique, order = np.unique(seconds, return_index=True)
    if len(unique) <= len(seconds) // 3 or (np.diff(seconds) < -_MAX_DISORDER).any():
        raise DataError(
            f"{origin}: the stamps in its headers stand still or go back in time. "
            "Cut the bag where the clock jumps, or record it with stamped messages."
        )
    return order


def pose_row(message: Any) -> tuple[float, ...]:
    """The x y z qx qy qz qw of a message of any of the POSE_TYPES."""
    if hasattr(message, "transform"):
        position, rotation = message.transform.translation, message.transform.rotation
    else:
        pose = getattr(message.pose, "pose", message.pose)
        position, rotation = pose.position, pose.orientation
    return position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w


def frame_name(name: str) -> str:
    return name.lstrip("/")
