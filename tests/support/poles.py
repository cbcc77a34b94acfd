"""A sensor that weaves between poles, and bags of what it sees. Small enough for tests of the readers."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from placerec.geometry.transforms import pose, rotation_from_rpy

START = 1_700_000_000
_FEET = np.random.default_rng(0).uniform([-15, -20], [35, 20], (60, 2))
POLES = np.array([[x, y, z, 1] for x, y in _FEET for z in np.arange(-1, 2, 0.5)])
_LIVOX_POINT = "uint32 offset_time\nfloat32 x\nfloat32 y\nfloat32 z\nuint8 reflectivity\nuint8 tag\nuint8 line"
_LIVOX_MESSAGE = (
    "std_msgs/Header header\nuint64 timebase\nuint32 point_num\nuint8 lidar_id\nuint8[3] rsvd\nCustomPoint[] points"
)


def placed(x=0.0, y=0.0, z=0.0, roll=0.0, yaw=0.0):
    return pose(rotation_from_rpy(np.array([roll, 0, yaw])), np.array([x, y, z]))


def pose_at(time):
    """About 10 m/s, with a changing speed and turn, so that no shift in time goes unnoticed."""
    return placed(10 * time + np.sin(3 * time), np.sin(2 * time), yaw=0.5 * np.sin(3 * time))


def poses_at(times):
    return np.array([pose_at(time) for time in times])


def seen_from(T_world_lidar):
    """The poles as N×3 points, from one pose or from one for each point."""
    return (np.linalg.inv(T_world_lidar) @ POLES[..., None])[:, :3, 0].astype(np.float32)


def numbers_of(T):
    return [*T[:3, 3], *Rotation.from_matrix(T[:3, :3]).as_quat()]


def text(rows, delimiter=" "):
    return "".join(delimiter.join(map(str, np.ravel(row))) + "\n" for row in rows)


def assert_on_the_poles(drive, times, atol=1e-3):
    """The drive has the sensor's poses at these times, and its points lie on the poles."""
    np.testing.assert_allclose(drive.T_world_lidar, poses_at(times), atol=atol)
    for index in (0, len(drive) // 2, len(drive) - 1):
        np.testing.assert_allclose(drive[index].points[:, :3], seen_from(pose_at(times[index])), atol=30 * atol)


class Recorder:
    """Writes messages through rosbags' own serialiser."""

    def __init__(self, is_ros1=True):
        self.is_ros1, self.rows = is_ros1, []
        self.store = get_typestore(Stores.EMPTY)
        known = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE).fielddefs
        self.store.register(
            {name: fields for name, fields in known.items() if name.startswith(("std_", "geom", "builtin", "nav_"))}
            | {name: known[name] for name in ("sensor_msgs/msg/PointCloud2", "sensor_msgs/msg/PointField")}
            | get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
        )

    def transform(self, topic, time, parent, child, T):
        """On /tf or /tf_static as a TFMessage, and elsewhere as a pose topic."""
        numbers = numbers_of(T)
        parts = self._new("geometry_msgs/Vector3", *numbers[:3]), self._new("geometry_msgs/Quaternion", *numbers[3:])
        transform = self._new("geometry_msgs/Transform", *parts)
        link = self._new("geometry_msgs/TransformStamped", self._header(time, parent), child, transform)
        self.rows.append((time, topic, self._new("tf2_msgs/TFMessage", [link]) if topic.startswith("/tf") else link))

    def cloud(self, topic, time, frame, xyz):
        fields = [self._new("sensor_msgs/PointField", name, 4 * index, 7, 1) for index, name in enumerate("xyz")]
        content = np.frombuffer(xyz.astype("<f4").tobytes(), np.uint8)
        layout = 1, len(xyz), fields, False, 12, len(content), content, True
        self.rows.append((time, topic, self._new("sensor_msgs/PointCloud2", self._header(time, frame), *layout)))

    def livox(self, package, time, frame, xyz, offsets):
        if f"{package}/msg/CustomMsg" not in self.store.types:
            self.store.register(get_types_from_msg(_LIVOX_POINT, f"{package}/msg/CustomPoint"))
            self.store.register(get_types_from_msg(_LIVOX_MESSAGE, f"{package}/msg/CustomMsg"))
        points = [
            self._new(f"{package}/CustomPoint", round(offset * 1e9), *point, 51, 16, 3)
            for point, offset in zip(xyz.tolist(), offsets, strict=True)
        ]
        counters = 7, len(points), 1, np.zeros(3, np.uint8)
        message = self._new(f"{package}/CustomMsg", self._header(time, frame), *counters, points)
        self.rows.append((time, "/livox/lidar", message))

    def save(self, folder):
        path = folder / ("drive.bag" if self.is_ros1 else "drive")
        serialize = self.store.serialize_ros1 if self.is_ros1 else self.store.serialize_cdr
        with rosbag1.Writer(path) if self.is_ros1 else rosbag2.Writer(path, version=9) as writer:
            types = {topic: message.__msgtype__ for _, topic, message in self.rows}
            links = {topic: writer.add_connection(topic, name, typestore=self.store) for topic, name in types.items()}
            for time, topic, message in sorted(self.rows, key=lambda row: row[0]):
                writer.write(links[topic], START * 10**9 + round(time * 1e9), serialize(message, types[topic]))
        return path

    def _new(self, name, *values):
        return self.store.types[name.replace("/", "/msg/")](*values)

    def _header(self, time, frame):
        stamp = self._new("builtin_interfaces/Time", *divmod(START * 10**9 + round(time * 1e9), 10**9))
        return self._new("std_msgs/Header", *[0] * self.is_ros1, stamp, frame)
