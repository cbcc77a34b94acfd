"""The tracker as a ROS 2 node. Only `node` and `messages` need ROS itself."""
