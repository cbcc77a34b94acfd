"""The scans, poses and extrinsic in a bag's topics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from placerec.cache import cached_array
from placerec.errors import DataError
from placerec.files import file_stamp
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
_TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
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
    def frame(self) -> str:
        return _frame(self.bag.message(self.topic, self.addresses[0]).header.frame_id)

    def cloud(self, row: int) -> Cloud:
        origin = f"{self.bag.root}, {self.topic} at {self.names[row]}"
        return cloud_from_message(origin, self.bag.message(self.topic, self.addresses[row]))

    def fingerprint(self, row: int) -> str:
        return f"{file_stamp(self.bag.files[self.addresses[row, 0]])}:{self.topic}:{self.addresses[row]}"


def choose_topic(bag: Bag, types: Sequence[str], chosen: str | None, argument: str) -> str | None:
    """The topic that the user chose through `argument`, or else the only one of these types."""
    choices = sorted(topic for topic, name in bag.types.items() if name in types)
    matches = [topic for topic in choices if chosen is None or topic.lstrip("/") == chosen.lstrip("/")]
    options = " or ".join(f"`{argument}={topic!r}`" for topic in choices)
    if chosen is not None and not matches:
        others = options or "another bag: this one has no such topic"
        raise DataError(f"{bag.root}: {chosen} holds no {' or '.join(types)} messages. Pass {others}.")
    if len(matches) > 1:
        raise DataError(f"{bag.root}: several topics fit. Pass {options}.")
    return matches[0] if matches else None


def find_bag_scans(bag: Bag, chosen: str | None) -> BagScans:
    topic = choose_topic(bag, CLOUD_TYPES, chosen, "topic")
    if topic is None:
        found = ", ".join(f"{topic} ({name})" for topic, name in bag.types.items()) or "no ROS messages"
        raise DataError(f"{bag.root}: has no PointCloud2 topic, only {found}. Record the LiDAR driver's point clouds.")
    index = cached_array(
        "bag_scans",
        [*map(file_stamp, bag.files), topic],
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
        [*map(file_stamp, bag.files), topic],
        lambda: np.array([(stamp_of(message) / 1e9, *_pose_row(message)) for _, message in bag.messages(topic)]),
    ).reshape(-1, 8)
    origin = f"{bag.root}, {topic}"
    rows = rows[_in_time_order(origin, rows[:, 0])]
    # Before its first fix, an estimator publishes NaN or a quaternion of zeros.
    rows = rows[np.isfinite(rows).all(axis=1) & rows[:, 4:].any(axis=1)]
    return Trajectory(poses_from_quaternions(origin, rows[:, 1:]), rows[:, 0])


def pose_frames(bag: Bag, topic: str) -> tuple[str, str]:
    """The names of a pose topic's world frame and body frame. A PoseStamped has no body frame to name."""
    _, message = next(bag.messages(topic))
    return _frame(message.header.frame_id), _frame(getattr(message, "child_frame_id", ""))


def find_extrinsic(bag: Bag, topic: str, body: str, lidar: str) -> np.ndarray:
    """`T_body_lidar`, through the transforms on /tf_static, or else those on /tf that never change."""
    if body and body == lidar:
        return np.eye(4)
    for tf_name in ("tf_static", "tf"):
        topics = [topic for topic, name in bag.types.items() if name in _TF_TYPES and topic.endswith(tf_name)]
        if body and (T_body_lidar := _chain(_fixed_transforms(bag, topics), body, lidar)) is not None:
            return T_body_lidar
    raise DataError(
        f"{bag.root}: {topic} gives the pose of {repr(body) if body else 'an unnamed frame'}, the scans are in "
        f"{lidar!r}, and /tf_static does not link the two. Pass the LiDAR's pose on that body as "
        "`extrinsic='x y z qx qy qz qw'` ('0 0 0 0 0 0 1' if they coincide), or `pose_topic='none'` for KISS-ICP."
    )


def _fixed_transforms(bag: Bag, topics: list[str]) -> dict[tuple[str, str], np.ndarray]:
    """`T_parent_child` by (parent, child), for the pairs that keep one value throughout."""
    values: dict[tuple[str, str], set[tuple[float, ...]]] = {}
    for topic in topics:
        for _, message in bag.messages(topic):
            for link in message.transforms:
                seen = values.setdefault((_frame(link.header.frame_id), _frame(link.child_frame_id)), set())
                if len(seen) < 2:
                    seen.add(_pose_row(link))
    return {
        frames: poses_from_quaternions(f"{bag.root}, transform {frames}", np.array(list(seen)))[0]
        for frames, seen in values.items()
        if len(seen) == 1
    }


def _chain(links: dict[tuple[str, str], np.ndarray], start: str, end: str) -> np.ndarray | None:
    """`T_start_end`, following links in either direction."""
    links = links | {(child, parent): np.linalg.inv(T) for (parent, child), T in links.items()}
    T_start_frame, reached = {start: np.eye(4)}, [start]
    for frame in reached:
        for (near, far), T_near_far in links.items():
            if near == frame and far not in T_start_frame:
                T_start_frame[far] = T_start_frame[near] @ T_near_far
                reached.append(far)
    return T_start_frame.get(end)


def _in_time_order(origin: str, seconds: np.ndarray) -> np.ndarray:
    """Indices that sort the stamps and drop repeats."""
    unique, order = np.unique(seconds, return_index=True)
    if len(unique) <= len(seconds) // 3 or (np.diff(seconds) < -_MAX_DISORDER).any():
        raise DataError(
            f"{origin}: the stamps in its headers stand still or go back in time. "
            "Cut the bag where the clock jumps, or record it with stamped messages."
        )
    return order


def _pose_row(message: Any) -> tuple[float, ...]:
    """The x y z qx qy qz qw of a message of any of the POSE_TYPES."""
    if hasattr(message, "transform"):
        position, rotation = message.transform.translation, message.transform.rotation
    else:
        pose = getattr(message.pose, "pose", message.pose)
        position, rotation = pose.position, pose.orientation
    return position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w


def _frame(name: str) -> str:
    return name.lstrip("/")
