"""What the node makes of a tracker's estimates. None of it needs ROS."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from placerec.errors import ConfigError, DataError
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.io.clouds import Cloud
from placerec.localization.tracking.tracker import Estimate
from placerec.ros.frames import SECOND, FrameTree
from placerec.ros.health import ERROR, LOCALIZATION, ODOMETRY, Health
from placerec.ros.localizer import Localizer
from placerec.ros.parameters import Parameters
from tests.localization.worlds import at

STAMP = 1_800_000_000 * SECOND + 123_456_789
CLOUD = Cloud("/points", np.ones((2, 4), np.float32), STAMP / SECOND + np.array([0, 0.1]))
T_MAP_BASE = pose(rotation_from_rpy(np.array([0.05, -0.1, 2.0])), np.array([500_000.0, 5_400_000, 300]))
T_BASE_LIDAR, T_ODOM_BASE = at(2, 0, 90, 1.5), at(3, 4, 0, 0.1)


class Scripted:
    """A tracker that gives one estimate, and notes what it is told."""

    def __init__(self):
        self.estimate, self.starts = Estimate("tracking", T_MAP_BASE @ T_BASE_LIDAR, np.diag([1, 1, 1, 0, 0, 0.25])), []
        self.meanwhile = lambda: None

    def restart(self, start):
        self.starts.append(start)

    def update(self, points, T_odometry_lidar, *, time, offsets):
        self.given = T_odometry_lidar, time, offsets
        self.meanwhile()
        return self.estimate


def localizer_with(**parameters):
    frames = FrameTree()
    frames.fix("base_link", "lidar", T_BASE_LIDAR)
    frames.add("odom", "base_link", STAMP, (*T_ODOM_BASE[:3, 3], 0, 0, 0, 1))
    return Localizer(Scripted(), Parameters(**parameters), frames, Health(1000))


def test_the_correction_takes_the_odometry_to_the_pose_and_is_dated_ahead():
    fix = (localizer := localizer_with(transform_tolerance=0.3)).update(CLOUD, "lidar", STAMP)
    np.testing.assert_allclose(fix.T_map_base, T_MAP_BASE, rtol=0, atol=1e-6)
    np.testing.assert_allclose(fix.correction.T_map_child @ T_ODOM_BASE, T_MAP_BASE, rtol=0, atol=1e-6)
    assert (fix.stamp, fix.correction.stamp, fix.correction.child) == (STAMP, STAMP + 300_000_000, "odom")

    T_odometry_lidar, time, offsets = localizer.tracker.given
    np.testing.assert_allclose(T_odometry_lidar, T_ODOM_BASE @ T_BASE_LIDAR)
    np.testing.assert_allclose([time, *offsets], [STAMP / SECOND, 0, 0.1], rtol=0, atol=1e-6)


def test_the_covariance_is_that_of_the_base():
    fix, T_map_lidar = localizer_with().update(CLOUD, "lidar", STAMP), T_MAP_BASE @ T_BASE_LIDAR
    turned = pose(Rotation.from_rotvec([0, 0, 1e-4]).as_matrix() @ T_map_lidar[:3, :3], T_map_lidar[:3, 3])
    rate = np.append((turned @ np.linalg.inv(T_BASE_LIDAR) - T_MAP_BASE)[:3, 3] / 1e-4, [0, 0, 1])
    np.testing.assert_allclose(fix.covariance, np.diag([1, 1, 1, 0, 0, 0]) + 0.25 * np.outer(rate, rate), atol=1e-3)


def test_in_two_dimensions_the_base_keeps_the_height_and_tilt_of_its_odometry():
    fix = localizer_with(two_d_mode=True).update(CLOUD, "lidar", STAMP)
    expected = at(500_000, 5_400_000, np.degrees(2), z=0.1)
    np.testing.assert_allclose(fix.correction.T_map_child @ T_ODOM_BASE, expected, rtol=0, atol=1e-6)


def test_without_odometry_the_transform_goes_to_the_base_at_the_scans_own_time():
    localizer = localizer_with(odometry="none", lidar_pose=(2, 0, 1.5, 0, 0, np.pi / 2))
    correction = localizer.update(CLOUD, "not on tf", STAMP).correction
    assert (correction.child, correction.stamp, localizer.tracker.given[0]) == ("base_link", STAMP, None)
    np.testing.assert_allclose(correction.T_map_child, T_MAP_BASE, rtol=0, atol=1e-6)


def test_odometry_that_fails_leaves_a_pose_without_a_correction():
    fix = (localizer := localizer_with()).update(CLOUD, "lidar", STAMP + 5 * SECOND)
    assert fix.correction is None and localizer.health.report()[ODOMETRY][0].level == ERROR


def test_a_lost_tracker_gives_nothing():
    (localizer := localizer_with()).tracker.estimate = Estimate("lost")
    assert localizer.update(CLOUD, "lidar", STAMP) is None
    assert localizer.health.report()[LOCALIZATION][0].level == ERROR


def test_a_mount_is_never_guessed():
    with pytest.raises(DataError, match=r"'base_link' and 'laser'.*lidar_pose"):
        localizer_with().update(CLOUD, "laser", STAMP)


def test_a_start_moves_from_the_base_to_the_lidar():
    (localizer := localizer_with(initial_pose=(10, 20, np.pi / 2))).update(CLOUD, "lidar", STAMP)
    ((x, y, yaw),) = localizer.tracker.starts
    np.testing.assert_allclose(at(x, y, np.degrees(yaw)), at(10, 22, 180), atol=1e-9)


def test_a_pose_that_was_under_way_at_a_restart_is_withheld():
    localizer = localizer_with()
    localizer.tracker.meanwhile = localizer.restart
    assert localizer.update(CLOUD, "lidar", STAMP) is None


def test_a_late_scan_is_refused_and_a_jump_back_in_time_restarts():
    (localizer := localizer_with(odometry="none")).update(CLOUD, "lidar", STAMP)
    for stamp in STAMP, STAMP - SECOND // 10:
        with pytest.raises(DataError, match="no later than the last"):
            localizer.update(CLOUD, "lidar", stamp)
    localizer.tracker.starts.clear()
    localizer.update(CLOUD, "lidar", STAMP + SECOND)
    assert localizer.tracker.starts == []
    assert localizer.update(CLOUD, "lidar", STAMP - 60 * SECOND) and localizer.tracker.starts == [None]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("odometry", "wheels"), ("odometry", False), ("base_frame_id", ""), ("tf_broadcast", "no")),
        *(("lidar_pose", [0, 0, 1]), ("lidar_pose", "0 0 1 0 0 0"), ("initial_pose", [0, 0, np.nan])),
        *(("transform_tolerance", -1), ("scan_timeout", 0), ("scan_timeout", True)),
    ],
)
def test_a_parameter_out_of_range_is_named(name, value):
    with pytest.raises(ConfigError, match=name):
        Parameters(**{name: value})


def test_the_launch_file_the_rviz_config_and_the_manual_fit_the_node(run, monkeypatch):
    """ROS's launch system is not among the wheels, so a stand-in notes the nodes that it is asked for."""
    for name in "launch", "launch.actions", "launch.conditions", "launch_ros.actions":
        monkeypatch.setitem(sys.modules, name, MagicMock(Node=dict))
    launch = runpy.run_path(run("ros", "--launch-file").strip())
    defaults = {name: default for name, (default, _) in launch["ARGUMENTS"].items()}
    for grid, count in ("", 2), ("site.yaml", 4):
        nodes = launch["_nodes"](SimpleNamespace(launch_configurations=defaults | {"map": "site.map", "grid": grid}))
        (chosen,) = nodes[0]["parameters"]
        del chosen["use_sim_time"]
        assert len(nodes) == count and Parameters(**chosen) == Parameters(two_d_mode=bool(grid))

    displays = yaml.safe_load(Path(nodes[1]["arguments"][1]).read_text())["Visualization Manager"]["Displays"]
    assert {"placerec/map_cloud", "placerec/pose", "points"} <= {each["Topic"]["Value"] for each in displays}

    manual = (Path(__file__).parents[2] / "docs/ros.md").read_text(encoding="utf-8")
    assert [name for name in (*defaults, *vars(Parameters())) if f"`{name}`" not in manual] == []
