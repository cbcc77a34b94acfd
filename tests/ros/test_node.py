"""`placerec ros` in a process of its own, while this one plays a simulated robot through rclpy and DDS.

A busy machine drops scans and delays all else. So the robot drives on until what a test waits for has happened.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree

pytest.importorskip("rclpy", reason="`make test-robot` installs it")

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped, TransformStamped
from nav_msgs.msg import Odometry
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import LaserScan, PointCloud2
from std_srvs.srv import Empty

from placerec.cli import main
from placerec.io.messages import cloud_from_message, stamp_of
from placerec.ros.frames import matrix_of, numbers_of
from placerec.ros.health import ERROR, OK, STALE, WARN
from placerec.ros.publications import fill_header, fill_pose
from placerec.simulation.route import Leg
from tests.localization.worlds import LIDAR, RING, TOWN, at, first_lap, map_of, poses_of, write_drive
from tests.ros.messages import cloud_message, odometry_message
from tests.support.drift import drifted
from tests.support.sensors import pose_error

PERIOD, START, PATIENCE = 10**8, 100_000 * 10**9, 300  # nanoseconds, nanoseconds and seconds
T_BASE_LIDAR = at(0.6, -0.2, 90, 1.8)
T_UTM_TOWN = at(500_000, 5_400_000, 0, 300)
OPTIONS = (
    *("-r", "points:=/front/points", "-r", "odom:=/wheels/odom", "-p", "use_sim_time:=true"),
    *("-p", "odometry:=topic", "-p", "tf_broadcast:=false", "-p", "transform_tolerance:=2"),
    *("-p", f"lidar_pose:=[0.6, -0.2, 1.8, 0.0, 0.0, {np.pi / 2}]"),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A town's map in UTM coordinates, and a map that has the same town twice."""
    folder = tmp_path_factory.mktemp("ros")
    map_of((points, T_UTM_TOWN @ T) for points, T in first_lap()).save(folder / "town.map")
    twins = map_of((points, at(y=y) @ T_UTM_TOWN @ T) for y in (0, 1000) for points, T in first_lap())
    twins.save(folder / "twins.map")
    return folder


@pytest.fixture(scope="module")
def ros():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
        patch.setenv("ROS_DOMAIN_ID", str(1 + os.getpid() % 100))  # Domain 0 may have a real robot.
        rclpy.init()
        yield
        rclpy.shutdown()


@contextmanager
def running(map, name, *options):
    """The node, which must outlive the block and then end cleanly at Ctrl-C."""
    command = sys.executable, "-m", "placerec", "ros", map, "--ros-args", "-r", f"__node:={name}"
    with subprocess.Popen([*command, *options], cwd=Path(__file__).parents[2]) as process:
        try:
            yield process
            assert process.poll() is None
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


class Robot:
    """Drives up and down a street and around a corner at 10 Hz, with odometry that drifts, and notes what it hears."""

    def __init__(self, process):
        self.process, self.node = process, rclpy.create_node("robot")
        self.scans = LIDAR.drive(TOWN, [Leg(RING[:3], 1)], 0.7, np.random.default_rng(4))[20:120]
        self.T_map_base = T_UTM_TOWN @ poses_of(self.scans) @ np.linalg.inv(T_BASE_LIDAR)
        self.T_odom_base = at(3, 4, 50) @ drifted(np.linalg.inv(self.T_map_base[0]) @ self.T_map_base, 0.05)
        self.tick, self.poses, self.transforms, self.statuses = 0, {}, {}, []
        self.points = self.node.create_publisher(PointCloud2, "/front/points", qos_profile_sensor_data)
        self.odometry = self.node.create_publisher(Odometry, "/wheels/odom", 100)
        self.clock = self.node.create_publisher(Clock, "/clock", 1)
        for kind, topic, heard in [
            (PoseWithCovarianceStamped, "/tracker/pose", self.poses),
            (TransformStamped, "/tracker/transform", self.transforms),
        ]:
            self.node.create_subscription(kind, topic, lambda m, heard=heard: heard.update({stamp_of(m): m}), 1000)
        self.node.create_subscription(DiagnosticArray, "/diagnostics", lambda m: self.statuses.extend(m.status), 1000)

    def frame_at(self, stamp):
        last = len(self.scans) - 1
        return last - abs((stamp - START) // PERIOD % (2 * last) - last)

    def send(self, edit_cloud=lambda _: None, edit_odometry=lambda _: None):
        frame = self.frame_at(stamp := START + self.tick * PERIOD)
        cloud, odometry = cloud_message(self.scans[frame][0], stamp), odometry_message(self.T_odom_base[frame], stamp)
        edit_cloud(cloud)
        edit_odometry(odometry)
        self.clock.publish(Clock(clock=cloud.header.stamp))
        self.points.publish(cloud)
        self.odometry.publish(odometry)  # after its scan, as a LiDAR odometry's is
        self.tick += 1

    def until(self, condition, act=None):
        start = time.monotonic()
        for step in count(1):
            if condition():
                return
            assert self.process.poll() is None and time.monotonic() < start + PATIENCE, self.statuses[-3:]
            (act or self.send)()
            while (left := start + step * PERIOD / 1e9 - time.monotonic()) > 0:
                rclpy.spin_once(self.node, timeout_sec=left)
            rclpy.spin_once(self.node, timeout_sec=0)

    def until_status(self, name, level, text, act=None):
        """Returns the values that come with that status."""

        def found():
            wanted = [each for each in self.statuses if (each.name, each.level[0]) == (name, level)]
            return [each for each in wanted if text in each.message]

        self.statuses.clear()
        self.until(found, act)
        return {each.key: float(each.value) for each in found()[0].values}

    def until_tracking(self, poses=5):
        """Returns the stamps of so many poses, of scans that are sent from now on. Each is right."""

        def new():
            return [stamp for stamp in self.poses if stamp >= first]

        first = START + self.tick * PERIOD
        self.until(lambda: len(new()) >= poses)
        for stamp in new():
            assert (pose_error(self.T_map_base[self.frame_at(stamp)], self.pose_at(stamp)) < (0.2, 1)).all()
        return new()

    def pose_at(self, stamp):
        found = self.poses[stamp].pose.pose
        return matrix_of(numbers_of("", found.position, found.orientation))

    def stand_blind(self):
        """Scans without a point keep a node that searches from finding itself."""
        self.send(edit_cloud=lambda cloud: setattr(cloud, "width", 0))


@pytest.fixture(scope="module")
def robot(ros, folder):
    with running(folder / "town.map", "tracker", *OPTIONS) as process:
        robot = Robot(process)
        robot.until_tracking()
        yield robot
        robot.node.destroy_node()


def test_the_poses_agree_with_those_of_track(robot, folder):
    write_drive(folder / "drive", robot.scans, robot.T_odom_base @ T_BASE_LIDAR)
    main(["track", str(folder / "town.map"), str(folder / "drive"), "--out", str(folder / "track.tum")])
    rows = np.loadtxt(folder / "track.tum")
    tracked = {int(row[0]): matrix_of(row[1:]) for row in rows}  # A drive without times is timed by its frames.
    assert len(tracked) > 90

    stamps = [stamp for stamp in robot.until_tracking(80) if robot.frame_at(stamp) in tracked]
    errors = [pose_error(tracked[robot.frame_at(stamp)], robot.pose_at(stamp) @ T_BASE_LIDAR) for stamp in stamps]
    print(f"Against `track`, in metres and degrees: median {np.median(errors, axis=0)}, worst {np.max(errors, axis=0)}")
    assert (np.median(errors, axis=0) < (0.03, 0.1)).all() and (np.max(errors, axis=0) < (0.15, 0.5)).all()

    message = robot.poses[stamps[-1]]
    sigmas = np.sqrt(np.linalg.eigvalsh(message.pose.covariance.reshape(6, 6)))
    assert message.header.frame_id == "map" and sigmas.min() > 0 and sigmas.max() < 0.5
    robot.until_status("tracker: localization", OK, "tracking")
    assert robot.until_status("tracker: scans", OK, "")["used"] >= 80


def test_the_transform_takes_the_odometry_to_the_pose_and_is_dated_ahead(robot):
    def paired():
        return [stamp for stamp in robot.poses if stamp + 2 * 10**9 in robot.transforms]

    robot.until(lambda: len(paired()) >= 10)
    errors = []
    for stamp in paired():
        message = robot.transforms[stamp + 2 * 10**9]
        assert (message.header.frame_id, message.child_frame_id) == ("map", "wheels")
        T_map_odom = matrix_of(numbers_of("", message.transform.translation, message.transform.rotation))
        T_map_base = T_map_odom @ robot.T_odom_base[robot.frame_at(stamp)]
        errors.append(pose_error(robot.pose_at(stamp), T_map_base))
    assert (np.median(errors, axis=0) < 1e-5).all()  # Where DDS has lost an odometry message, the node interpolates.


def test_a_late_listener_gets_the_maps_cloud_unrounded(robot):
    heard, latched = [], QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    robot.node.create_subscription(PointCloud2, "/tracker/map_cloud", heard.append, latched)
    robot.until(lambda: heard)
    assert heard[0].header.frame_id == "map_local"
    origin = (T_UTM_TOWN @ poses_of(first_lap()))[:, :3, 3].mean(axis=0).round()
    scan, T_map_lidar = first_lap()[5][0][:, :3], T_UTM_TOWN @ first_lap()[5][1]
    tree = KDTree(cloud_from_message("", heard[0]).points[:, :3] + origin)
    assert np.median(tree.query(scan @ T_map_lidar[:3, :3].T + T_map_lidar[:3, 3])[0]) < 0.3


def test_the_service_starts_the_search_anew(robot):
    robot.until_tracking()
    client = robot.node.create_client(Empty, "/reinitialize_global_localization")
    robot.until(client.service_is_ready)
    replies = []  # A reply is lost if DDS has not yet matched the way back.
    robot.until(
        lambda: any(each.done() for each in replies), lambda: replies.append(client.call_async(Empty.Request()))
    )
    robot.until_status("tracker: localization", WARN, "searching", robot.stand_blind)
    robot.until_tracking()


def test_an_initial_pose_decides_between_two_towns_that_look_alike(robot, folder):
    def propose():
        """Once in three seconds, since each makes the node start over."""
        if robot.tick % 30 == 0:
            T_rough = robot.T_map_base[robot.frame_at(START + robot.tick * PERIOD)] @ at(1, 0.5, 10)
            fill_pose(message.pose.pose.position, message.pose.pose.orientation, at(y=1000) @ T_rough)
            publisher.publish(message)
        robot.send()

    heard, message = [], PoseWithCovarianceStamped()
    publisher = robot.node.create_publisher(PoseWithCovarianceStamped, "/twins/initialpose", 1)
    robot.node.create_subscription(PoseWithCovarianceStamped, "/twins/chooser/pose", heard.append, 100)
    with running(folder / "twins.map", "chooser", "-r", "__ns:=/twins", *OPTIONS):
        message.header.frame_id = "wheels"
        robot.until_status("chooser: localization", ERROR, "Give it in map or map_local", propose)
        robot.until(lambda: robot.until_status("chooser: scans", OK, "").get("used", 0) >= 5)
        assert not heard
        message.header.frame_id = "map"
        robot.until(lambda: heard, propose)
    found, T_map_base = heard[0].pose.pose, robot.T_map_base[robot.frame_at(stamp_of(heard[0]))]
    assert (
        pose_error(at(y=1000) @ T_map_base, matrix_of(numbers_of("", found.position, found.orientation))) < 0.5
    ).all()


def test_a_stalled_topic_shows_though_simulated_time_stands_still(robot):
    robot.until_tracking()
    robot.until_status("tracker: scans", ERROR, "/front/points: stalled", lambda: None)
    robot.until_status("tracker: localization", STALE, "No scan", lambda: None)
    robot.until_tracking()


def test_scans_are_received_as_reliably_as_each_new_publisher_sends_them(robot):
    def reliabilities():
        return [each.qos_profile.reliability for each in robot.node.get_subscriptions_info_by_topic("/front/points")]

    for qos in (QoSProfile(depth=5), qos_profile_sensor_data):
        robot.node.destroy_publisher(robot.points)
        robot.points = robot.node.create_publisher(PointCloud2, "/front/points", qos)
        robot.until(lambda qos=qos: reliabilities() == [qos.reliability], lambda: None)
        robot.until_tracking()


@pytest.mark.parametrize(
    ("field", "value", "text"), [("data", b"short", "truncated"), ("fields", [], "not x, y and z")], ids=str
)
def test_a_malformed_scan_shows(robot, field, value, text):
    robot.until_status("tracker: scans", ERROR, text, lambda: robot.send(lambda cloud: setattr(cloud, field, value)))
    robot.until_tracking()


def test_malformed_odometry_shows_and_stops_the_transform_alone(robot):
    def send():
        robot.send(edit_odometry=lambda odometry: setattr(odometry.pose.pose.position, "x", np.nan))

    first = START + robot.tick * PERIOD
    robot.until_status("tracker: odometry", ERROR, "not finite", send)
    robot.until(lambda: max(robot.poses) > first + 20 * PERIOD, send)
    assert max(robot.transforms) < first + 2 * 10**9
    robot.until_status("tracker: odometry", OK, "")


def test_scans_that_come_too_fast_are_dropped(robot):
    def burst():
        for _ in range(10):
            robot.send()

    def dropped():
        return robot.until_status("tracker: scans", OK, "", burst).get("dropped", 0)

    before = dropped()
    robot.until(lambda: dropped() > before)
    robot.until_tracking()


def test_tracking_goes_on_when_time_jumps_back(robot):
    robot.tick = -100_000
    robot.until(lambda: any(stamp < START for stamp in robot.poses))
    for heard in robot.poses, robot.transforms:
        heard.clear()
    robot.until_tracking()
    robot.until(lambda: robot.transforms)


def test_a_livox_robot_on_tf_where_ros_has_those_messages(robot, folder):
    TFMessage = pytest.importorskip("tf2_msgs.msg").TFMessage
    livox = pytest.importorskip("livox_ros_driver2.msg")

    def link(parent, child, T, stamp=0):
        message = TransformStamped(child_frame_id=child)
        fill_header(message.header, parent, stamp)
        fill_pose(message.transform.translation, message.transform.rotation, T)
        return message

    def send():
        frame = robot.frame_at(stamp := START + robot.tick * PERIOD)
        points = [livox.CustomPoint(x=x, y=y, z=z) for x, y, z, _ in robot.scans[frame][0][::2].tolist()]
        fill_header((message := livox.CustomMsg(points=points, point_num=len(points))).header, "livox", stamp)
        scans.publish(message)
        tf.publish(TFMessage(transforms=[link("odom", "base_link", robot.T_odom_base[frame], stamp)]))
        robot.tick += 1

    def sent_by_the_node(child):
        return [each for message in heard for each in message.transforms if each.child_frame_id == child]

    heard, latched = [], QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    scans, tf = (
        robot.node.create_publisher(livox.CustomMsg, "/livox", 5),
        robot.node.create_publisher(TFMessage, "/tf", 100),
    )
    mounts = [link("base_link", "mast", at(z=1)), link("mast", "livox", at(z=-1) @ T_BASE_LIDAR)]
    robot.node.create_publisher(TFMessage, "/tf_static", latched).publish(TFMessage(transforms=mounts))
    robot.node.create_subscription(TFMessage, "/tf", heard.append, 100)
    robot.node.create_subscription(TFMessage, "/tf_static", heard.append, latched)
    with running(folder / "town.map", "on_tf", "-r", "points:=/livox"):
        robot.until(lambda: len(sent_by_the_node("odom")) >= 10 and sent_by_the_node("map_local"), send)
    for each in sent_by_the_node("odom"):
        frame = robot.frame_at(stamp_of(each) - 10**9)
        T_map_odom = matrix_of(numbers_of("", each.transform.translation, each.transform.rotation))
        assert (pose_error(robot.T_map_base[frame], T_map_odom @ robot.T_odom_base[frame]) < (0.2, 1)).all()
    assert sent_by_the_node("map_local")[0].transform.translation.y == pytest.approx(5_400_000, abs=200)


def test_a_topic_of_another_type_shows(robot, folder):
    publisher = robot.node.create_publisher(LaserScan, "/scan", 1)
    options = (
        "-r",
        "points:=/scan",
        "-p",
        "odometry:=none",
        "-p",
        "tf_broadcast:=false",
        "-p",
        "lidar_pose:=[0,0,1,0,0,0]",
    )
    with running(folder / "town.map", "second", *options):
        robot.until_status("second: scans", ERROR, "It carries sensor_msgs/msg/LaserScan", lambda: None)
    robot.node.destroy_publisher(publisher)


@pytest.mark.parametrize(
    ("option", "text"),
    [(("-p", "odometry:=wheels"), "must be tf, topic or none"), (("--absent",), "Check what follows --ros-args")],
    ids=["parameter", "argument"],
)
def test_a_slip_gets_one_message(ros, folder, option, text):
    command = sys.executable, "-m", "placerec", "ros", folder / "town.map", "--ros-args", *option
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1 and text in result.stderr and "Traceback" not in result.stderr
