"""The tracker as a ROS 2 node. Only `node`, `subscriptions` and `publications` import ROS itself."""
