"""`ros`: track a robot in a map, as a ROS 2 node."""

import argparse
import signal
import threading
from importlib.resources import files
from pathlib import Path

from placerec.errors import ConfigError


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("placerec ros", description="Track a robot in a map, as a ROS 2 node.")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("map", nargs="?", type=Path, metavar="FILE", help="a map written by `map`")
    what.add_argument("--launch-file", action="store_true", help="print the launch file's path, for `ros2 launch`")
    parser.add_argument("--model", type=Path, metavar="CKPT", help="the map's checkpoint, if it has moved")
    parser.add_argument("--ros-args", nargs="*", metavar="ARG", help="the rest is for ROS: -p NAME:=VALUE, -r FROM:=TO")
    split = arguments.index("--ros-args") if "--ros-args" in arguments else len(arguments)
    options = parser.parse_args(arguments[1:split])
    if options.launch_file:
        print(files("placerec.ros") / "localize_launch.py")
    else:
        _run_node(options.map, options.model, arguments[split:])


def _run_node(path: Path, model: Path | None, ros_arguments: list[str]) -> None:
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    from placerec.localization.map import Map
    from placerec.ros.node import TrackerNode

    try:
        # rclpy's own handlers would shut ROS down under a scan that is still being tracked.
        rclpy.init(args=["placerec", *ros_arguments], signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise ConfigError(f"ROS does not start ({error}). Check what follows --ros-args.") from error
    try:
        node, stop = TrackerNode(Map.open(path, model)), threading.Event()
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: stop.set())
        node.run(stop)
        node.destroy_node()
    finally:
        rclpy.shutdown()
