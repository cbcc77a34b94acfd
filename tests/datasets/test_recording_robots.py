"""Bags as robots record them: Livox messages, poses on /tf, and several LiDARs."""

import numpy as np
import pytest

from placerec import ConfigError, DataError
from placerec.datasets.recording import NO_POSES, read_recording
from placerec.exporting.poses import write_poses
from tests.support.poles import POLES, START, Recorder, assert_on_the_poles, placed, pose_at, poses_at, seen_from

TIMES, FAST_TIMES = np.arange(8) / 10, np.arange(-5, 50) / 50
T_BASE_MAST, T_MAST_LIDAR = placed(0.3, 0, 1, yaw=0.4), placed(0, 0.2, 0.1, roll=np.pi)


def with_scans(times=TIMES, frame="lidar", is_ros1=True):
    bag = Recorder(is_ros1)
    for time in times:
        bag.cloud("/points", time, frame, seen_from(pose_at(time)))
    return bag


def with_odometry(bag, topic="/odom", world="odom", body="lidar", times=FAST_TIMES):
    for time in times:
        bag.transform(topic, time, world, body, pose_at(time))
    return bag


@pytest.mark.parametrize(
    ("package", "is_ros1", "frame"),
    [
        ("livox_ros_driver", True, "livox_frame"),
        ("livox_ros_driver2", True, "lidar"),
        ("livox_ros_driver2", False, "livox_frame"),  # The length of this name moves CDR's padding.
        ("livox_ros_driver2", False, "livox"),
        ("livox_interfaces", False, "avia_top"),
    ],
)
def test_livox_messages_give_their_points_and_times(tmp_path, package, is_ros1, frame):
    bag, offsets = Recorder(is_ros1), np.linspace(0, 0.1, len(POLES))
    for time, count in ((0, len(POLES)), (0.1, 0), (0.2, 1)):
        bag.livox(package, time, frame, POLES[:count, :3], offsets[:count])
    drive = read_recording(bag.save(tmp_path), estimate_poses=False)
    points, found = drive.source.sweep(0)
    np.testing.assert_allclose(points, POLES * [1, 1, 1, 0.2], atol=1e-5)
    np.testing.assert_allclose(found, offsets, atol=1e-8)
    assert [len(drive[index].points) for index in (1, 2)] == [0, 1] and drive.source.scans.frame == frame


def test_a_depth_camera_beside_a_livox_is_not_taken_for_the_lidar(tmp_path):
    bag = with_scans([0])
    bag.livox("livox_ros_driver2", 0, "livox_frame", POLES[:, :3], np.zeros(len(POLES)))
    with pytest.raises(DataError, match="`topic='/livox/lidar'` or `topic='/points'`"):
        read_recording(bag.save(tmp_path))


@pytest.mark.parametrize("topic", ["/odom", "/tf"])
@pytest.mark.parametrize("pan", [0, 0.5])
def test_a_chain_crosses_tf_and_tf_static_and_may_have_a_joint(tmp_path, topic, pan):
    bag = with_scans()
    bag.transform("/tf_static", 0, "mast", "lidar", T_MAST_LIDAR)
    for time in FAST_TIMES:
        T_base_mast = T_BASE_MAST @ placed(yaw=pan * time)
        bag.transform("/tf", time, "base", "mast", T_base_mast)
        bag.transform("/tf", time, "base", "wheel", placed(roll=time))
        bag.transform(topic, time, "odom", "base", pose_at(time) @ np.linalg.inv(T_base_mast @ T_MAST_LIDAR))
    drive = read_recording(bag.save(tmp_path))
    assert_on_the_poles(drive, TIMES)
    assert drive.pose_origin.startswith(topic)


def test_poses_on_tf_are_in_the_root_frame_unless_another_is_named(tmp_path):
    bag = with_odometry(with_scans(is_ros1=False), "/tf")
    for time in (-0.1, 0.25, 0.55):
        bag.transform("/tf", time, "map", "odom", placed(y=100 + time))
    drive = read_recording(path := bag.save(tmp_path))
    assert "/tf (map to lidar)" in drive.pose_origin and drive.skipped == 2
    np.testing.assert_allclose(drive.positions[:, 1], poses_at(TIMES[:6])[:, 1, 3] + 100 + TIMES[:6], atol=1e-4)
    assert_on_the_poles(read_recording(path, pose_topic="/tf:odom"), TIMES)
    with pytest.raises(DataError, match=r"from earth to 'lidar'.*map, odom"):
        read_recording(path, pose_topic="/tf:earth")


@pytest.mark.parametrize("has_static_link", [False, True])
def test_an_extrinsic_starts_from_the_vehicles_frame_on_tf(tmp_path, has_static_link):
    bag = with_scans()
    if has_static_link:
        bag.transform("/tf_static", 0, "base_link", "lidar", T_MAST_LIDAR)
    for time in FAST_TIMES:
        bag.transform("/tf", time, "odom", "base_link", pose_at(time) @ np.linalg.inv(T_BASE_MAST))
    path = bag.save(tmp_path)
    assert_on_the_poles(read_recording(path, extrinsic=str(T_BASE_MAST.tolist())), TIMES)
    if not has_static_link:
        with pytest.raises(DataError, match=r"'base_link'.*'lidar'.*`extrinsic="):
            read_recording(path, pose_topic="/tf")


def test_a_pose_topic_precedes_tf(tmp_path):
    bag = with_odometry(with_scans(), "/tf")
    for time in TIMES:
        bag.transform("/gnss", time, "utm", "lidar", placed(y=50) @ pose_at(time))
    path = bag.save(tmp_path)
    assert read_recording(path).positions[0, 1] == pytest.approx(50)
    assert_on_the_poles(read_recording(path, pose_topic="/tf"), TIMES)


def test_a_joint_on_tf_is_not_taken_for_the_vehicles_motion(tmp_path):
    bag = with_scans()
    for time in FAST_TIMES:
        bag.transform("/tf", time, "base_link", "lidar", placed(yaw=time))
    assert read_recording(bag.save(tmp_path), estimate_poses=False).pose_origin == NO_POSES


@pytest.mark.parametrize(("times", "stride"), [(TIMES, 1), (4 * TIMES, 1), (TIMES, 6)])  # At 6, a pole is one point.
@pytest.mark.parametrize(("topic", "is_local"), [("/odom", True), ("/odom", False), ("/tf", False)])
def test_the_scans_show_whether_a_world_frames_label_is_true(tmp_path, times, stride, topic, is_local):
    bag = Recorder()
    for time in times:
        bag.cloud("/points", time, "camera_init", seen_from(pose_at(time) if is_local else np.eye(4))[::stride])
    drive = read_recording(with_odometry(bag, topic, "camera_init", "body", times).save(tmp_path))
    np.testing.assert_allclose(drive[5].points[:, :3], seen_from(pose_at(times[5]))[::stride], atol=1e-3)


@pytest.mark.parametrize("deskew", [True, False])
def test_two_lidars_are_joined_by_their_extrinsics_and_their_stamps(tmp_path, deskew):
    bag, T_lidar_rear = with_odometry(with_scans()), placed(-2, 0.5, -1, yaw=3)
    bag.transform("/tf_static", 0, "mast", "lidar", T_MAST_LIDAR)
    bag.transform("/tf_static", 0, "mast", "rear", T_MAST_LIDAR @ T_lidar_rear)
    for time in TIMES[:5] + 0.03:
        bag.cloud("/rear", time, "rear", seen_from(pose_at(time) @ T_lidar_rear))
    drive = read_recording(bag.save(tmp_path), topic="/points,rear", deskew=deskew)
    assert "/points + /rear in" in drive.summary()
    # Without the correction for the 30 ms between the stamps, points would be off by over a metre.
    np.testing.assert_allclose(drive[2].points[:, :3], np.tile(seen_from(pose_at(0.2)), (2, 1)), atol=0.06)
    assert len(drive[7].points) == len(POLES) and drive.times[2] == START + 0.2


@pytest.mark.parametrize(
    ("delay", "topic", "error", "message"),
    [
        (0, "/points,/rear", DataError, "link 'lidar' to 'rear'"),
        (37, "/points,/rear", DataError, "different clocks"),
        (0, "/points,points", ConfigError, "twice"),
    ],
)
def test_lidars_that_cannot_be_joined_are_refused(tmp_path, delay, topic, error, message):
    bag = with_scans([0])
    bag.cloud("/rear", delay, "rear", POLES[:, :3])
    with pytest.raises(error, match=message):
        read_recording(bag.save(tmp_path), topic=topic)


def test_maps_beside_a_bag_are_not_its_scans(tmp_path):
    for name in ("GlobalMap", "SurfMap", "trajectory", "transformations"):
        np.save(tmp_path / name, POLES)
    with pytest.raises(DataError, match="merged maps"):
        read_recording(tmp_path)
    with_odometry(with_scans()).save(tmp_path)
    assert_on_the_poles(read_recording(tmp_path), TIMES)


@pytest.mark.parametrize("form", ["kitti", "tum"])
def test_poses_of_a_range_of_frames_count_only_the_scans_that_the_bag_has_poses_for(tmp_path, form):
    path = with_odometry(with_scans(), times=TIMES[2:]).save(tmp_path)
    excerpt = read_recording(path).select(slice(1, 4))
    write_poses(tmp_path / "out.txt", excerpt.T_world_lidar, excerpt.times if form == "tum" else None)
    drive = read_recording(path, tmp_path / "out.txt", odometry_frames=slice(1, 4))
    assert_on_the_poles(drive, TIMES[3:6])
    assert drive.is_cut and not drive.skipped
