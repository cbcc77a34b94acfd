"""ROS messages to clouds and time stamps. A message may come from a bag or from rclpy."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

import numpy as np

from placerec.io.clouds import Cloud, cloud_from_fields
from placerec.io.limits import check_point_count, parsing

# Livox's three drivers each have their own package name for one layout.
LIVOX_TYPES = tuple(f"{name}/msg/CustomMsg" for name in ("livox_ros_driver", "livox_ros_driver2", "livox_interfaces"))
CLOUD_TYPES = ("sensor_msgs/msg/PointCloud2", *LIVOX_TYPES)

_POINT_FIELD_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 8: "f8", 9: "i8", 10: "u8"}
_LIVOX_POINT = np.dtype([("offset_time", "<u4"), ("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("reflectivity", "u1")])


@dataclass(frozen=True, eq=False)
class LivoxMessage:
    """A CustomMsg whose points are one array. An object for each point would take far longer to build."""

    header: Any
    points: np.ndarray  # (N,) records


def stamp_of(message: Any) -> int:
    """The time stamp in a message's header, in nanoseconds."""
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def cloud_from_message(origin: str, message: Any) -> Cloud:
    """The cloud in a sensor_msgs/PointCloud2 or a Livox CustomMsg. A malformed one raises a DataError."""
    with parsing(origin, "a point cloud", "Check the driver that published it."):
        read = _livox_fields if hasattr(message, "points") else _point_cloud_fields
        return cloud_from_fields(origin, read(origin, message))


def decode_livox(content: bytes, is_ros1: bool, deserialize: Callable[[bytes, str], Any]) -> LivoxMessage:
    """A serialised CustomMsg: a header, 16 bytes of counters, the number of points, and the points."""
    order: Literal["<", ">"] = "<" if is_ros1 or content[1] & 1 else ">"
    # In both encodings the header ends with the frame's name, whose length is at byte 12.
    header_end = 16 + struct.unpack_from(f"{order}I", content, 12)[0]
    # CDR aligns each number to its own size, counted from byte 4. That also pads a point from 19 bytes to 20.
    start, stride = (header_end, 19) if is_ros1 else (header_end + (4 - header_end) % 8, 20)
    (count,) = struct.unpack_from(f"{order}I", content, start + 16)
    if not -1 <= len(content) - (start + 20 + count * stride) <= 3:
        raise ValueError(f"a CustomMsg of {len(content)} bytes cannot hold {count} points")
    points = np.ndarray(count, _LIVOX_POINT.newbyteorder(order), content, start + 20, stride)
    return LivoxMessage(deserialize(content[:header_end], "std_msgs/msg/Header"), points)


def _point_cloud_fields(origin: str, message: Any) -> dict[str, np.ndarray]:
    shape = message.height, message.width
    check_point_count(origin, shape[0] * shape[1])
    if not all(shape):
        return {name: np.empty(0, np.float32) for name in "xyz"}
    order = ">" if message.is_bigendian else "<"
    strides = max(message.row_step if message.height > 1 else 0, message.width * message.point_step), message.point_step
    fields = {}
    for field in message.fields:
        if field.datatype in _POINT_FIELD_TYPES:  # The others, such as booleans, hold nothing that is used.
            kind = np.dtype(order + _POINT_FIELD_TYPES[field.datatype])
            if field.offset + kind.itemsize > message.point_step:
                raise ValueError(f"the field {field.name} ends beyond a point's {message.point_step} bytes")
            fields[field.name] = np.ndarray(shape, kind, message.data, field.offset, strides).reshape(-1)
    return fields


def _livox_fields(origin: str, message: Any) -> dict[str, np.ndarray]:
    records, names = message.points, _LIVOX_POINT.names or ()
    check_point_count(origin, len(records))
    if not isinstance(records, np.ndarray):
        records = np.fromiter(map(attrgetter(*names), records), _LIVOX_POINT, len(records))
    return {name: records[name] for name in names} | {"reflectivity": records["reflectivity"] / np.float32(255)}
