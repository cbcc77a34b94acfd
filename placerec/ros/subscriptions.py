"""What the node listens to: scans, and the transforms between the robot's frames."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import serialize_message
from rosbags.typesys import Stores, get_typestore
from sensor_msgs.msg import PointCloud2

from placerec.errors import DataError
from placerec.io.clouds import Cloud
from placerec.io.limits import parsing
from placerec.io.messages import CLOUD_TYPES, LIVOX_TYPES, cloud_from_message, decode_livox, stamp_of
from placerec.ros.frames import FrameTree, matrix_of, numbers_of
from placerec.ros.health import ERROR, ODOMETRY, SCANS, Health

_ODOMETRY_QOS = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)  # sensor data, with more depth
TF_QOS = QoSProfile(depth=100)  # These two are tf2's.
_TF_STATIC_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)

# rosbags leaves a cloud's points in the message's buffer. rclpy takes milliseconds to copy them.
_decode: Callable[[bytes, str], Any] = get_typestore(Stores.ROS2_JAZZY).deserialize_cdr


def message_class(name: str) -> Any:
    """That of a name like "sensor_msgs/msg/PointCloud2"."""
    module, _, kind = name.replace("/", ".").rpartition(".")
    return getattr(import_module(module), kind)


@dataclass(frozen=True, eq=False)
class RawScan:
    """A message that is still serialised, so that one which is dropped has cost nothing."""

    topic: str
    kind: str
    content: bytes
    arrival: float  # by `time.monotonic`

    def decoded(self) -> tuple[Cloud, str, int]:
        """The cloud, its frame, and its stamp in nanoseconds."""
        with parsing(self.topic, f"a {self.kind}", "Check the driver that published it."):
            is_livox = self.kind in LIVOX_TYPES
            message = decode_livox(self.content, False, _decode) if is_livox else _decode(self.content, self.kind)
        return cloud_from_message(self.topic, message), message.header.frame_id, stamp_of(message)


class ScanSubscription:
    """Holds the newest scan for another thread. It subscribes once a publisher shows the topic's type."""

    def __init__(self, node: Node, health: Health, timeout: float) -> None:
        self.topic = node.resolve_topic_name("points")
        self._node, self._health, self._timeout = node, health, timeout
        self._subscription, self._last_arrival = None, time.monotonic()
        self._terms: tuple[str, bool] | None = None  # the subscription's type, and whether it is reliable
        self._newest: RawScan | None = None
        self._arrived = threading.Condition()
        _decode(serialize_message(PointCloud2()), "sensor_msgs/msg/PointCloud2")  # The first call generates its code.

    def watch(self) -> None:
        """Call this often. It subscribes when it can, and reports a topic that has stalled."""
        obstacle = "Check the driver, the network, and that the publisher's QoS suits."
        if self._subscription is None or self._has_stalled:  # A new publisher may offer other terms.
            obstacle = self._subscribe() or obstacle
        if self._has_stalled:
            self._health.set(SCANS, ERROR, f"{self.topic}: stalled, with no scan for {self._timeout:g} s. {obstacle}")

    @property
    def _has_stalled(self) -> bool:
        return time.monotonic() - self._last_arrival > self._timeout

    def take(self, timeout: float) -> RawScan | None:
        with self._arrived:
            self._arrived.wait_for(lambda: self._newest, timeout)
            scan, self._newest = self._newest, None
        return scan

    def receive(self, kind: str, content: bytes) -> None:
        self._last_arrival = time.monotonic()
        with self._arrived:
            if self._newest is not None:
                self._health.count(SCANS, "dropped")
            self._newest = RawScan(self.topic, kind, content, self._last_arrival)
            self._arrived.notify()

    def _subscribe(self) -> str | None:
        """Returns None once it has subscribed, and otherwise the reason why it cannot."""
        publishers = self._node.get_publishers_info_by_topic(self.topic)
        kinds = sorted({each.topic_type for each in publishers})
        if not kinds:
            return "Nothing publishes it. Start the driver, or remap `points` to its topic."
        if (kind := next((each for each in kinds if each in CLOUD_TYPES), None)) is None:
            return f"It carries {kinds[0]}. Remap `points` to a PointCloud2 or a Livox CustomMsg."
        try:
            subscribed = message_class(kind)
        except ImportError:
            return (
                f"It carries {kind}, which is not installed. Source the driver's workspace, and start the node again."
            )
        # Best effort suits any publisher, but Fast DDS then loses most clouds of a few megabytes.
        is_reliable = all(each.qos_profile.reliability == ReliabilityPolicy.RELIABLE for each in publishers)
        if self._terms == (kind, is_reliable):
            return None
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        reliability = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
        qos = QoSProfile(depth=1, reliability=reliability)  # Only the newest scan is of use.
        self._subscription = self._node.create_subscription(
            subscribed, "points", partial(self.receive, kind), qos, raw=True
        )
        self._terms, self._last_arrival = (kind, is_reliable), time.monotonic()
        return None


def subscribe_to_odometry(node: Node, frames: FrameTree, health: Health, on_frame: Callable[[str], None]) -> None:
    """`on_frame` is told the odometry's own frame."""
    topic = node.resolve_topic_name("odom")

    def receive(message: Odometry) -> None:
        try:
            numbers = numbers_of(topic, message.pose.pose.position, message.pose.pose.orientation)
        except DataError as error:
            return health.fault(ODOMETRY, str(error))
        frames.add(message.header.frame_id, message.child_frame_id, stamp_of(message), numbers)
        on_frame(message.header.frame_id)

    node.create_subscription(Odometry, "odom", receive, _ODOMETRY_QOS)


def subscribe_to_tf(node: Node, frames: FrameTree, health: Health, is_static: bool) -> None:
    topic = "/tf_static" if is_static else "/tf"

    def receive(message: Any) -> None:
        for each in message.transforms:
            parent, child = each.header.frame_id, each.child_frame_id
            try:
                numbers = numbers_of(f"{topic}, frame {child}", each.transform.translation, each.transform.rotation)
            except DataError as error:
                health.fault(ODOMETRY, str(error))
                continue
            if is_static:
                frames.fix(parent, child, matrix_of(numbers))
            else:
                frames.add(parent, child, stamp_of(each), numbers)

    kind = message_class("tf2_msgs/msg/TFMessage")
    node.create_subscription(kind, topic, receive, _TF_STATIC_QOS if is_static else TF_QOS)
