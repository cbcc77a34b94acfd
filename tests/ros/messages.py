"""The messages that a robot sends, for the tests and the benchmark of the node."""

import numpy as np
from nav_msgs.msg import Odometry
from sensor_msgs.msg import PointCloud2, PointField

from placerec.ros.publications import fill_header, fill_pose


def cloud_message(points, stamp, frame="lidar"):
    message = PointCloud2(height=1, width=len(points), point_step=16, row_step=16 * len(points))
    fill_header(message.header, frame, stamp)
    message.fields = [
        PointField(name=name, offset=4 * column, datatype=PointField.FLOAT32, count=1)
        for column, name in enumerate(("x", "y", "z", "intensity"))
    ]
    message.data.frombytes(points.astype(np.float32).tobytes())
    return message


def odometry_message(T_odom_base, stamp):
    message = Odometry(child_frame_id="base_link")
    fill_header(message.header, "wheels", stamp)
    fill_pose(message.pose.pose.position, message.pose.pose.orientation, T_odom_base)
    return message
