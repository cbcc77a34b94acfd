"""What the node publishes."""

from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import PoseWithCovarianceStamped, TransformStamped
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from placerec.ros.frames import SECOND
from placerec.ros.health import Status
from placerec.ros.localizer import Correction, Fix
from placerec.ros.parameters import Parameters
from placerec.ros.subscriptions import TF_QOS, message_class

_LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Publications:
    def __init__(self, node: Node, parameters: Parameters) -> None:
        self._node, self._frame, self._tf = node, parameters.global_frame_id, None
        self._pose = node.create_publisher(PoseWithCovarianceStamped, "~/pose", 10)
        self._transform = node.create_publisher(TransformStamped, "~/transform", 10)
        self._cloud = node.create_publisher(PointCloud2, "~/map_cloud", _LATCHED)
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        if parameters.tf_broadcast:
            self._tf = node.create_publisher(message_class("tf2_msgs/msg/TFMessage"), "/tf", TF_QOS)

    def fix(self, fix: Fix) -> None:
        if fix.correction is not None:
            transform = self._stamped(fix.correction)
            if self._tf is not None:
                self._tf.publish(self._tf.msg_type(transforms=[transform]))
            self._transform.publish(transform)
        message = PoseWithCovarianceStamped()
        fill_header(message.header, self._frame, fix.stamp)
        fill_pose(message.pose.pose.position, message.pose.pose.orientation, fix.T_map_base)
        message.pose.covariance = fix.covariance.ravel()
        self._pose.publish(message)

    def map_cloud(self, points: np.ndarray, frame: str, T_map_frame: np.ndarray) -> None:
        """N×3 float32 points in a frame, which goes on /tf_static unless it is the map's own."""
        if frame != self._frame and self._tf is not None:
            static = self._node.create_publisher(self._tf.msg_type, "/tf_static", _LATCHED)
            static.publish(static.msg_type(transforms=[self._stamped(Correction(frame, 0, T_map_frame))]))
        message = PointCloud2(height=1, width=len(points), point_step=12, row_step=12 * len(points), is_dense=True)
        message.header.frame_id = frame  # Its stamp stays 0, which to tf means the latest time.
        message.fields = [
            PointField(name=name, offset=4 * axis, datatype=PointField.FLOAT32, count=1)
            for axis, name in enumerate("xyz")
        ]
        message.data.frombytes(points.astype("<f4").tobytes())  # An assignment would check each byte in Python.
        self._cloud.publish(message)

    def diagnostics(self, report: dict[str, tuple[Status, dict[str, float]]]) -> None:
        message, name = DiagnosticArray(), self._node.get_name()
        message.header.stamp = self._node.get_clock().now().to_msg()
        message.status = [
            DiagnosticStatus(
                level=bytes([status.level]),
                name=f"{name}: {part}",
                message=status.message,
                hardware_id=self._node.get_fully_qualified_name(),
                values=[KeyValue(key=key, value=str(round(value, 3))) for key, value in values.items()],
            )
            for part, (status, values) in report.items()
        ]
        self._diagnostics.publish(message)

    def _stamped(self, correction: Correction) -> TransformStamped:
        message = TransformStamped(child_frame_id=correction.child)
        fill_header(message.header, self._frame, correction.stamp)
        fill_pose(message.transform.translation, message.transform.rotation, correction.T_map_child)
        return message


def fill_header(header: Header, frame: str, stamp: int) -> None:
    header.frame_id, (header.stamp.sec, header.stamp.nanosec) = frame, divmod(stamp, SECOND)


def fill_pose(position: Any, quaternion: Any, T: np.ndarray) -> None:
    position.x, position.y, position.z = T[:3, 3].tolist()
    quaternion.x, quaternion.y, quaternion.z, quaternion.w = Rotation.from_matrix(T[:3, :3]).as_quat().tolist()
