"""The tracker as a ROS 2 node. `node`, `subscriptions`, `publications` and the launch file import ROS itself."""
