"""The node. One thread takes in messages and reports, while another tracks the newest scan."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from std_srvs.srv import Empty

from placerec.datasets.recording.bag_topics import frame_name
from placerec.errors import ConfigError, DataError
from placerec.geometry.transforms import pose
from placerec.localization.map import Map
from placerec.localization.map_frame import up_in_map
from placerec.localization.tracking.tracker import Tracker
from placerec.ros.frames import SECOND, FrameTree, matrix_of, numbers_of
from placerec.ros.health import LOCALIZATION, OK, SCANS, WARN, Health, Status
from placerec.ros.localizer import Localizer, in_plane
from placerec.ros.map_cloud import map_cloud
from placerec.ros.parameters import Parameters
from placerec.ros.publications import Publications
from placerec.ros.subscriptions import RawScan, ScanSubscription, subscribe_to_odometry, subscribe_to_tf

_POLL, _REPORT = 0.1, 0.5  # seconds between looks at the scans' topic, and between diagnostics
_MAX_CLOCK_GAP = 5.0  # seconds between a scan's stamp and the node's clock, beyond which they are two clocks
_MIN_UP = np.cos(np.radians(10))


class TrackerNode(Node):
    """It is warm once it is made, and subscribes to nothing before that."""

    def __init__(self, map: Map) -> None:
        super().__init__("placerec")
        self.parameters = parameters = self._declare_parameters()
        if parameters.two_d_mode and up_in_map(map.places)[2] < _MIN_UP:
            raise ConfigError(f"{map.places.origin}: its z axis is not up. Map with level poses, or unset two_d_mode.")
        self.health, self.frames = Health(parameters.scan_timeout), FrameTree()
        self.publications = Publications(self, parameters)
        self.localizer = Localizer(Tracker(map), parameters, self.frames, self.health)
        self.get_logger().info("Warming up. After an install, that takes a minute.")
        self.localizer.tracker.warm_up()
        self._publish_map(map)

        if parameters.odometry == "topic":
            subscribe_to_odometry(
                self, self.frames, self.health, lambda name: setattr(self.localizer, "odom_frame", name)
            )
        if parameters.odometry == "tf":
            subscribe_to_tf(self, self.frames, self.health, is_static=False)
        if parameters.odometry == "tf" or parameters.T_base_lidar is None:
            subscribe_to_tf(self, self.frames, self.health, is_static=True)
        self.scans = ScanSubscription(self, self.health, parameters.scan_timeout)
        self.create_subscription(PoseWithCovarianceStamped, "initialpose", self._on_initial_pose, 1)
        self.create_service(Empty, "reinitialize_global_localization", self._on_reinitialize)
        # Simulated time stands still when its bag does, and that is when the diagnostics are needed.
        steady, self._logged = Clock(clock_type=ClockType.STEADY_TIME), dict[str, Status]()
        self.create_timer(_POLL, self.scans.watch, clock=steady)
        self.create_timer(_REPORT, self._report, clock=steady)
        self.get_logger().info(f"Ready to track {self.scans.topic} in {len(map)} places.")

    def run(self, stop: threading.Event) -> None:
        """Until `stop` is set. An unforeseen error in either thread ends both, so the node never idles in silence."""
        executor = SingleThreadedExecutor(context=self.context)
        executor.add_node(self)
        with ThreadPoolExecutor(1) as pool:
            tracking = pool.submit(self._track_until, stop)
            try:
                while not tracking.done():
                    executor.spin_once()
            finally:
                stop.set()
            tracking.result()

    def _track_until(self, stop: threading.Event) -> None:
        while not stop.is_set():
            if (scan := self.scans.take(_POLL)) is not None:
                try:
                    self._track(scan)
                except DataError as error:
                    self.health.fault(SCANS, str(error))

    def _track(self, scan: RawScan) -> None:
        cloud, frame, stamp = scan.decoded()
        age = (self.get_clock().now().nanoseconds - stamp) / SECOND
        if (fix := self.localizer.update(cloud, frame, stamp)) is not None:
            self.publications.fix(fix)
        level, message = OK, "Arriving."
        if abs(age) > _MAX_CLOCK_GAP:
            level, message = WARN, f"{scan.topic}: is stamped by another clock. Set use_sim_time, or sync the LiDAR."
        latency = 1000 * (time.monotonic() - scan.arrival)
        self.health.set(SCANS, level, message, points=len(cloud.points), age_s=age, latency_ms=latency)
        self.health.count(SCANS, "used")

    def _declare_parameters(self) -> Parameters:
        values: dict[str, Any] = {}
        for each in fields(Parameters):
            about = ParameterDescriptor(description=each.metadata["description"], read_only=True, dynamic_typing=True)
            value = self.declare_parameter(each.name, None if each.default == () else each.default, about).value
            values[each.name] = each.default if value is None else value
        return Parameters(**values)

    def _publish_map(self, map: Map) -> None:
        points, origin = map_cloud(map.places)
        frame = self.parameters.global_frame_id
        cloud_frame, T_map_cloud = f"{frame}_local" if origin.any() else frame, pose(np.eye(3), origin)
        self._T_map_frames = {frame_name(frame): np.eye(4), frame_name(cloud_frame): T_map_cloud}
        self.publications.map_cloud(points, cloud_frame, T_map_cloud)

    def _on_initial_pose(self, message: PoseWithCovarianceStamped) -> None:
        frame, given = frame_name(message.header.frame_id), message.pose.pose
        if frame not in self._T_map_frames:
            wanted = " or ".join(self._T_map_frames)
            return self.health.fault(LOCALIZATION, f"The initial pose is in the frame {frame!r}. Give it in {wanted}.")
        try:
            T_frame_base = matrix_of(numbers_of("The initial pose", given.position, given.orientation))
        except DataError as error:
            return self.health.fault(LOCALIZATION, str(error))
        x, y, yaw = start = in_plane(self._T_map_frames[frame] @ T_frame_base)
        self.localizer.restart(start)
        self.get_logger().info(f"Searching anew, near x {x:.1f} m, y {y:.1f} m, yaw {np.degrees(yaw):.0f} deg.")

    def _on_reinitialize(self, request: Empty.Request, response: Empty.Response) -> Empty.Response:
        self.localizer.restart()
        self.get_logger().info("Searching anew, in the whole map.")
        return response

    def _report(self) -> None:
        """Publish the diagnostics, and log what has changed in them."""
        self.publications.diagnostics(report := self.health.report())
        for part, (status, _) in report.items():
            if status == self._logged.get(part):
                continue
            self._logged[part] = status
            # rclpy ties a severity to the line that first logs with it, so these cannot be one call.
            if status.level == OK:
                self.get_logger().info(f"{part}: {status.message}")
            else:
                self.get_logger().warning(f"{part}: {status.message}")
