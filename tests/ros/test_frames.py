"""Chains of transforms in time."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from placerec.errors import DataError
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.ros import frames as module
from placerec.ros.frames import SECOND, FrameTree, numbers_of
from tests.localization.worlds import at

T_BASE_MAST = pose(rotation_from_rpy(np.array([0.1, -0.4, 2.0])), np.array([0.3, 0.1, 1.2]))


def numbers(T, sign=1):
    return *T[:3, 3], *sign * Rotation.from_matrix(T[:3, :3]).as_quat()


@pytest.fixture
def frames():
    """The base drives from x = 0 to 1 and turns from 170° to 190°, between the seconds 100 and 101."""
    frames = FrameTree()
    frames.fix("/base", "/mast", T_BASE_MAST)
    frames.fix("mast", "lidar", at(z=0.2, yaw=90))
    frames.fix("base", "imu", at(y=1))
    frames.add("odom", "base", 101 * SECOND, numbers(at(1, yaw=190), sign=-1))
    frames.add("odom", "base", 100 * SECOND, numbers(at(0, yaw=170)))
    return frames


@pytest.mark.parametrize("sign", [1, -1])
def test_a_chain_is_followed_up_and_down_and_between_samples(frames, sign):
    frames.add("odom", "base", 102 * SECOND, numbers(at(2, yaw=210), sign))
    T_base_lidar = T_BASE_MAST @ at(z=0.2, yaw=90)
    for seconds in 0, 0.25, 1, 1.6, 2:
        found = frames.lookup("odom", "/lidar", round((100 + seconds) * SECOND))
        np.testing.assert_allclose(found, at(seconds, yaw=170 + 20 * seconds) @ T_base_lidar, atol=3e-4)
    np.testing.assert_allclose(frames.lookup("imu", "lidar", 0), at(y=-1) @ T_base_lidar, atol=1e-12)
    np.testing.assert_array_equal(frames.lookup("other", "other", 0), np.eye(4))


@pytest.mark.parametrize(("seconds", "text"), [(99.9, "begins after"), (101.01, "ends before"), (200, "ends before")])
def test_nothing_is_extrapolated(frames, seconds, text):
    with pytest.raises(DataError, match=f"from odom to base {text}"):
        frames.lookup("odom", "lidar", round(seconds * SECOND))


def test_a_lookup_waits_for_odometry_that_is_just_behind(frames, monkeypatch):
    monkeypatch.setattr(module, "_MAX_DELAY", 60)
    threading.Timer(0.05, frames.add, ("odom", "base", 103 * SECOND, numbers(at(3, yaw=190)))).start()
    np.testing.assert_allclose(frames.lookup("odom", "base", 102 * SECOND), at(2, yaw=190), atol=1e-9)


def test_a_jump_back_in_time_forgets_the_samples_and_keeps_the_mounts(frames):
    frames.add("odom", "base", 5 * SECOND, numbers(at(7)))
    np.testing.assert_allclose(frames.lookup("odom", "imu", 5 * SECOND), at(7, 1), atol=1e-12)
    with pytest.raises(DataError, match="ends before"):
        frames.lookup("odom", "base", 100 * SECOND)


def test_old_samples_are_let_go(frames):
    frames.add("odom", "base", 120 * SECOND, numbers(at(7)))
    with pytest.raises(DataError, match="begins after"):
        frames.lookup("odom", "base", 101 * SECOND)


def test_frames_that_nothing_joins_are_named_even_in_a_tree_with_a_loop(frames):
    frames.fix("lidar", "odom", np.eye(4))
    with pytest.raises(DataError, match=r"'base_link' and 'lidar'.*: base, imu, lidar, mast, odom\."):
        frames.lookup("base_link", "lidar", 0)


@pytest.mark.parametrize(("x", "w"), [(np.nan, 1.0), (np.inf, 1.0), (0.0, 0.0), (0.0, np.nan)])
def test_a_pose_that_is_none_is_refused(x, w):
    with pytest.raises(DataError, match=r"^/odom: "):
        numbers_of("/odom", SimpleNamespace(x=x, y=0, z=0), SimpleNamespace(x=0, y=0, z=0, w=w))
