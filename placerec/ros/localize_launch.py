"""For `ros2 launch`: the tracker in the place of Nav2's AMCL. ROS's own Python runs this, so it imports no placerec."""

from pathlib import Path

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.conditions import IfCondition
from launch_ros.actions import Node

# Each argument's default and description.
ARGUMENTS = {
    "map": (None, "A map written by `placerec map`."),
    "grid": ("", "The map's grid from `placerec export`, to serve to Nav2."),
    "points": ("points", "The topic of the scans."),
    "odometry": ("tf", "Where the odometry comes from: tf, topic or none."),
    "odom": ("odom", "The topic of the odometry, with odometry:=topic."),
    "base_frame_id": ("base_link", "The robot's frame."),
    "params_file": ("", "A YAML file of the node's parameters, which outranks these arguments."),
    "use_sim_time": ("false", "Whether to follow /clock."),
    "rviz": ("false", "Whether to open RViz."),
}


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=_nodes)])


def _nodes(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    clock = {"use_sim_time": IfCondition(given["use_sim_time"]).evaluate(context)}
    chosen = {"odometry": given["odometry"], "base_frame_id": given["base_frame_id"], "two_d_mode": bool(given["grid"])}
    files = [str(Path(given["params_file"]).resolve(strict=True))] if given["params_file"] else []
    topics = [(name, given[name]) for name in ("points", "odom")]
    nodes = [
        Node(
            executable="placerec",  # It is on the PATH, and in no ROS package.
            arguments=["ros", given["map"]],
            parameters=[clock | chosen, *files],
            remappings=topics,
            output="screen",
        ),
        Node(
            package="rviz2",
            executable="rviz2",
            arguments=["-d", str(Path(__file__).with_name("localize.rviz"))],
            parameters=[clock],
            remappings=topics,
            condition=IfCondition(given["rviz"]),
        ),
    ]
    if given["grid"]:
        nodes += [
            Node(
                package="nav2_map_server",
                executable="map_server",
                name="map_server",
                parameters=[clock | {"yaml_filename": given["grid"]}],
                output="screen",
            ),
            Node(
                package="nav2_lifecycle_manager",
                executable="lifecycle_manager",
                name="lifecycle_manager_map",
                parameters=[clock | {"autostart": True, "node_names": ["map_server"]}],
                output="screen",
            ),
        ]
    return nodes
