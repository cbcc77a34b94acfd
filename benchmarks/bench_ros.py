"""The ROS node's time from a full KITTI cloud's arrival to its published pose, against `Tracker.update` alone.

A second process sends the scans at 10 Hz and odometry at 50 Hz. The real scans lie about 6 m apart, so each is also
seen from poses on the way to the next, as at a vehicle's real speed. Run it with `make bench-ros`.
"""

import argparse
import multiprocessing
import threading
import time
from pathlib import Path

import numpy as np
import rclpy
from nav_msgs.msg import Odometry
from sensor_msgs.msg import PointCloud2

from placerec import Map, Tracker
from placerec.datasets.recording import read_recording
from placerec.geometry.motion import interpolate_poses
from placerec.geometry.transforms import transform_points
from placerec.ros.health import SCANS
from placerec.ros.node import TrackerNode
from tests.ros.messages import cloud_message, odometry_message

STEPS, ODOMETRY_STEPS, PERIOD = 7, 5, 0.1  # scans for each real one, odometry messages for each scan, and seconds
SETTLING = 10  # scans at the start, which search
PARAMETERS = "odometry:=topic", "tf_broadcast:=false", "lidar_pose:=[0,0,0,0,0,0]"


def route(folder):
    """Each scan's points, and the poses of the odometry up to it."""
    frames, count = list(read_recording(folder)), STEPS * ODOMETRY_STEPS
    moments = np.arange((len(frames) - 1) * count) / count
    poses = interpolate_poses(np.arange(len(frames)), np.array([frame.T_world_lidar for frame in frames]), moments)
    scans = []
    for step, stretch in enumerate(poses.reshape(-1, ODOMETRY_STEPS, 4, 4)):
        frame = frames[round(step / STEPS)]
        scans.append((transform_points(np.linalg.inv(stretch[-1]) @ frame.T_world_lidar, frame.points), stretch))
    return scans


def play(folder):
    scans = route(folder)
    rclpy.init(args=[])
    node = rclpy.create_node("player")
    points, odometry = node.create_publisher(PointCloud2, "points", 5), node.create_publisher(Odometry, "odom", 100)
    while not (points.get_subscription_count() and odometry.get_subscription_count()):
        time.sleep(PERIOD)
    for scan, poses in scans:
        cloud = cloud_message(scan, 0)
        for T in poses:
            time.sleep(-time.time() % (PERIOD / ODOMETRY_STEPS))
            odometry.publish(message := odometry_message(T, time.time_ns()))
        cloud.header.stamp = message.header.stamp
        points.publish(cloud)
    time.sleep(1)


def clocks():
    """Wall time, and this thread's CPU time, which a busy machine disturbs less."""
    return np.array([time.monotonic(), time.thread_time()])


def alone(built, scans):
    tracker, seconds = Tracker(built), []
    tracker.warm_up()
    for step, (points, poses) in enumerate(scans):
        start = clocks()
        if tracker.update(points, poses[-1], time=step * PERIOD).pose is not None:
            seconds.append(clocks() - start)
    return seconds


def in_the_node(built, folder):
    """For each pose: the seconds since the scan's arrival, the CPU's share, and the seconds since it was sent."""
    rclpy.init(args=["bench", "--ros-args", *(part for each in PARAMETERS for part in ("-p", each))])
    node, seconds, start = TrackerNode(built), [], np.zeros(2)
    take, publish = node.scans.take, node.publications.fix

    def take_and_note(timeout):
        if scan := take(timeout):
            start[:] = scan.arrival, time.thread_time()
        return scan

    def publish_and_time(fix):
        publish(fix)
        seconds.append((*(clocks() - start), (time.time_ns() - fix.stamp) / 1e9))

    node.scans.take, node.publications.fix = take_and_note, publish_and_time
    player, stop = multiprocessing.get_context("spawn").Process(target=play, args=(folder,)), threading.Event()
    player.start()
    threading.Thread(target=lambda: (player.join(), stop.set()), daemon=True).start()
    node.run(stop)
    rclpy.shutdown()
    return seconds, node.health.report()[SCANS][1].get("dropped", 0)


def print_table(title, rows):
    print(title)
    baseline = np.median(next(iter(rows.values())))
    for name, seconds in rows.items():
        median, high = np.percentile(seconds, [50, 95])
        print(f"  {name:<42}{1000 * median:8.1f} ms{median / baseline:7.2f}x   95%: {1000 * high:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drive", type=Path, help="a folder of full KITTI scans, with their poses")
    options = parser.parse_args()
    built, scans = Map(), route(options.drive)
    for frame in read_recording(options.drive):
        built.add(frame.points, frame.T_world_lidar)
    before = alone(built, scans)
    seconds, dropped = in_the_node(built, options.drive)
    wall, cpu = np.transpose(before[SETTLING:] + alone(built, scans)[SETTLING:])
    from_arrival, node_cpu, from_sending = np.transpose(seconds[SETTLING:])

    print(f"\n{len(scans)} scans of {np.mean([len(points) for points, _ in scans]):,.0f} points")
    print(f"The tracker alone gave {len(before)} poses. The node gave {len(seconds)}, and dropped {dropped} scans.")
    rows = {"the node, from the scan's arrival": from_arrival, "the node, from before the scan is sent": from_sending}
    print_table("Median wall time", {"Tracker.update, back to back": wall, **rows})
    print_table("Median CPU time of the tracking thread", {"Tracker.update": cpu, "the node": node_cpu})


if __name__ == "__main__":
    main()
