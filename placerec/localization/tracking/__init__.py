"""A pose at every scan. `tracker.Tracker` takes each scan through three steps.

1. `scan_odometry` registers it to the scans before it, starting from the robot's odometry if there is any.
2. `tracks` moves each hypothesis by that step, and registers the scan to the map around it.
3. While no hypothesis is confirmed, `search` looks for the last few metres of scans in the whole map.

Both registrations are `icp.align` to a `voxel_map.VoxelMap`.
"""
