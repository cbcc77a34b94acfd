"""The shared inputs that were once misread or refused. They are synthetic, and were made apart from these tests."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from placerec import DataError
from placerec.datasets.catalog import recognise
from placerec.geometry.transforms import transform_points
from placerec.io.poses import read_poses
from tests.support.poles import placed


def true_pose(time):
    return placed(50 * np.sin(0.2 * time), 50 * (1 - np.cos(0.2 * time)), yaw=0.2 * time)


def read(shared, name):
    (read_drive,) = recognise(shared / "odd_inputs" / name, estimate_poses=False).drives.values()
    return read_drive()


@pytest.mark.parametrize(
    ("name", "frames", "last_time"),
    [
        ("kitti_sequence_alone/00", 20, 1.9),
        ("aloam_local_clouds.bag", 20, 1.9),
        ("names_date_time", 20, 1.9),
        ("names_sec_nsec_uptime", 20, 1.9),
        ("equal_counts_shifted", 18, 1.7),
        ("poses_at_sweep_end", 19, 1.9),
        ("frame_index_with_gaps", 14, 1.9),
        ("sc_pgo_output", 10, 3.6),
        ("hba_input", 20, 1.9),
        ("lio_sam_maps_beside_bag", 20, 1.9),
        ("csv_split_time", 20, 1.9),
        ("csv_ned_ins", 20, 1.9),
        ("wal_not_merged", 20, 1.9),
        ("point_time_outlier.bag", 20, 1.9),
        ("tf_and_tf_static.bag", 20, 1.9),
        ("g2o_poses", 6, 0.5),
        ("hdl_graph_slam_dump", 4, 0.3),
        ("bool_field", 20, 1.9),
    ],
)
def test_a_drive_has_its_poses_and_its_scans_agree(shared, name, frames, last_time):
    drive = read(shared, name)
    assert len(drive) == frames
    np.testing.assert_allclose(drive.T_world_lidar[-1], true_pose(last_time), atol=1e-3)
    before, last = (transform_points(drive.T_world_lidar[i], drive[i].points)[:, :3] for i in (-3, -1))
    assert np.median(KDTree(before).query(last)[0]) < 0.01


@pytest.mark.parametrize(
    ("name", "message"), [("poses_at_20hz", "another rate"), ("livox_custom_and_depth_camera.bag", "/livox/lidar")]
)
def test_an_ambiguous_drive_is_refused(shared, name, message):
    with pytest.raises(DataError, match=message):
        read(shared, name)


def test_the_livox_bag_has_its_scans(shared):
    drive = read(shared, "livox_custom.bag")
    assert [len(drive[index].points) for index in range(len(drive))] == [240] * 20


def test_the_pose_tables_are_read(shared):
    poses = read_poses(shared / "odd_inputs/header_ignored_w_first.csv").T_world_sensor
    np.testing.assert_allclose(poses[-1], true_pose(1.9), atol=1e-3)
    poses = read_poses(shared / "odd_inputs/tabs_with_text_column.tsv").T_world_sensor
    np.testing.assert_allclose(poses[:, :3, :3], [true_pose(row / 10)[:3, :3] for row in range(1, 7)], atol=1e-4)
