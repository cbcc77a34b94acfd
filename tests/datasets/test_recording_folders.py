"""Folders as SLAM systems and other tools write them, and pose files that can be paired in more than one way."""

import numpy as np
import pytest

from placerec import DataError
from placerec.datasets.catalog import recognise
from placerec.datasets.recording import read_recording
from placerec.datasets.recording.scan_names import stamps_in
from placerec.geometry.transforms import pose
from tests.support.poles import START, assert_on_the_poles, numbers_of, placed, pose_at, poses_at, seen_from, text

TIMES = np.arange(20) / 10
T_CAMERA_LIDAR = pose(np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]]), np.array([0, -0.08, -0.27]))


def save_scans(folder, times=TIMES, names=None, suffix=".pcd"):
    folder.mkdir(parents=True, exist_ok=True)
    for name, time in zip(names or [f"{index:06d}" for index in range(len(times))], times, strict=True):
        points = np.pad(seen_from(pose_at(time)), [(0, 0), (0, 1)])
        header = f"FIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS {len(points)}\nDATA binary\n"
        (folder / f"{name}{suffix}").write_bytes(header.encode() * (suffix == ".pcd") + points.tobytes())


def kitti(times):
    return text(poses_at(times)[:, :3])


def tum(times, clock=START):
    return text([clock + time, *numbers_of(pose_at(time))] for time in times)


def read(root, poses=None, name="poses.txt", **options):
    if poses:
        (root / name).write_text(poses)
    return read_recording(root, **options)


@pytest.mark.parametrize(
    ("names", "seconds"),
    [
        (["2024-05-10_12-30-59.900000", "2024-05-10_12-31-00.000000"], [0, 0.1]),
        (["lidar_20240510_235959_900", "lidar_20240511_000000_100"], [0, 0.2]),
        (["20240510123059900", "20240510123100000"], [0, 0.1]),
        (["991_950000000", "992_50000000", "992_150000000"], [0, 0.1, 0.2]),
        (["000001_991150000000", "000002_991250000000"], [0, 0.1]),
        (["2018-07-24-11-22-45+0800__1532402927647951", "2018-07-24-11-22-45+0800__1532402927747951"], [0, 0.1]),
        (["30-59.9", "31-00.0"], None),
        (["20240510_123059_000041", "20240510_123059_000042"], None),
    ],
)  # fmt: skip
def test_time_stamps_are_read_from_names(names, seconds):
    stamps = stamps_in(names)
    assert stamps is None if seconds is None else np.allclose(stamps - stamps[0], seconds, atol=1e-6)


def test_stamps_outrank_equal_counts(tmp_path):
    save_scans(tmp_path, names=[f"{START + time:.6f}" for time in TIMES])
    drive = read(tmp_path, tum(TIMES - 0.2))
    assert_on_the_poles(drive, TIMES[:18])
    assert drive.skipped == 2


@pytest.mark.parametrize("offset", [0.3, -START])
def test_equal_counts_pair_in_order_if_the_clocks_differ(tmp_path, offset):
    save_scans(tmp_path, names=[f"{START + time:.6f}" for time in TIMES])
    assert_on_the_poles(read(tmp_path, tum(TIMES, START + offset)), TIMES)


def test_times_that_lost_their_digits_are_not_used(tmp_path):
    save_scans(tmp_path, names=[f"{START + time:.6f}" for time in TIMES])
    assert_on_the_poles(read(tmp_path, text([round(START + t), *numbers_of(pose_at(t))] for t in TIMES)), TIMES)


@pytest.mark.parametrize("last", [26, 40])  # The first gives as many poses as scans.
def test_a_first_column_of_frame_numbers_may_have_gaps(tmp_path, last):
    save_scans(tmp_path)
    frames = [1, *range(7, last)]
    drive = read(tmp_path, text([frame, *pose_at(frame / 10)[:3].ravel()] for frame in frames))
    assert_on_the_poles(drive, TIMES[frames[:14]])


@pytest.mark.parametrize("frames", [range(1, 21), range(0, 100, 5), range(4, 24)])
def test_scans_that_were_numbered_anew_pair_in_order(tmp_path, frames):
    save_scans(tmp_path)
    rows = text([[frame, *numbers_of(pose_at(time))] for frame, time in zip(frames, TIMES, strict=True)], ",")
    assert_on_the_poles(read(tmp_path, "frame,x,y,z,qx,qy,qz,qw\n" + rows), TIMES)


@pytest.mark.parametrize("rate", [15, 20, 40])
def test_poses_at_another_rate_need_the_scans_times(tmp_path, rate):
    save_scans(tmp_path)
    with pytest.raises(DataError, match=r"another rate.*times\.txt"):
        read(tmp_path, tum(np.arange(2 * rate) / rate))
    (tmp_path / "times.txt").write_text(text(START + TIMES))
    assert_on_the_poles(read(tmp_path), TIMES, atol=0.01)


def test_the_first_scans_of_a_longer_drive_confirm_their_rows(tmp_path):
    save_scans(tmp_path)
    assert_on_the_poles(read(tmp_path, tum(np.arange(40) / 10)), TIMES)


@pytest.mark.parametrize("rows", [19, 20, 21])  # The poses are saved once a second, and the scans at once.
def test_sc_pgo_output_takes_its_optimised_poses(tmp_path, rows):
    save_scans(tmp_path / "Scans")
    save_scans(tmp_path, [0, 0], ["cloudGlobal", "trajectory"])
    (tmp_path / "times.txt").write_text(text(START + 60 * TIMES))
    (tmp_path / "odom_poses.txt").write_text(kitti(2 * TIMES))
    drive = read(tmp_path, kitti(np.arange(rows) / 10), "optimized_poses.txt")
    assert_on_the_poles(drive, TIMES[:rows])
    assert "optimized_poses.txt" in drive.summary() and drive.times[1] == START + 6


def test_hba_has_w_first(tmp_path):
    save_scans(tmp_path / "pcd", names=list(range(20)))
    rows = np.array([numbers_of(T) for T in poses_at(TIMES)])[:, [0, 1, 2, 6, 3, 4, 5]]
    assert_on_the_poles(read(tmp_path, text(rows).rstrip(), "pose.json"), TIMES)
    with pytest.raises(DataError, match="7 numbers a row"):
        read(tmp_path, text(rows))


@pytest.mark.parametrize("first_id", [0, 1, ord("x") << 56])
def test_a_g2o_graph_gives_its_vertices(tmp_path, first_id):
    save_scans(tmp_path / "scans", TIMES[:6])
    vertices = [f"VERTEX_SE3:QUAT {first_id + i} {text([numbers_of(pose_at(TIMES[i]))])}" for i in (1, 0, 2, 3, 4, 5)]
    others = "FIX 0\nVERTEX_PLANE 9 0 0 1 0\nEDGE_SE3:QUAT 0 1 " + "1 " * 28
    assert_on_the_poles(read(tmp_path, "".join(vertices) + others, "graph.g2o"), TIMES[:6])


def test_an_hdl_graph_slam_dump_takes_its_estimates(tmp_path):
    for index, time in enumerate(TIMES[:4]):
        save_scans(tmp_path / f"{index:06d}", [time], ["cloud"])
        (tmp_path / f"{index:06d}/data").write_text(
            f"stamp {START} {round(time * 1e9)}\nestimate\n{text(pose_at(time))}odom\n{text(pose_at(2 * time))}"
            f"accum_distance 1e+01\nfloor_coeffs 0 0 1 2\nid {index + 2 * (index > 0)}\n"
        )
    (tmp_path / "graph.g2o").write_text("VERTEX_SE3:QUAT 1 0 0 0 0 0 0 1\n")
    drive = read(tmp_path)
    assert_on_the_poles(drive, TIMES[:4])
    np.testing.assert_allclose(drive.times - START, TIMES[:4], atol=1e-6)
    (tmp_path / "000002/data").write_text(f"stamp {START} 0\nestimate\n1 0 0")
    with pytest.raises(DataError, match=r"000002/data: .* hdl_graph_slam"):
        read(tmp_path)


@pytest.mark.parametrize("frame_id", [1, 2])
def test_a_glim_dump_gives_its_submaps_around_the_lidar(tmp_path, frame_id):
    T_lidar_imu = placed(0.1, 0.2, -0.3, roll=np.pi)
    for index, time in enumerate(TIMES[::5]):
        (folder := tmp_path / f"{index:06d}").mkdir()
        T_world_origin, stale = pose_at(time) @ (T_lidar_imu if frame_id == 2 else np.eye(4)), text(np.eye(4))
        frames = "".join(
            f"frame_{i}\nid: {3 * index + i}\nstamp: {START + time + (i - 1) / 10:.9f}\n"
            f"T_odom_lidar: \n{stale}T_world_lidar: \n{stale}v_world_imu: 0 0 0\n"
            for i in range(3)
        )
        (folder / "data.txt").write_text(
            f"id: {index}\nT_world_origin: \n{text(T_world_origin)}T_origin_endpoint_L: \n{stale}"
            f"T_origin_endpoint_R: \n{stale}T_lidar_imu: \n{text(T_lidar_imu)}imu_bias: 0 0 0 0 0 0\n"
            f"frame_id: {frame_id}\nnum_frames: 3\n{frames}"
        )
        (points := seen_from(T_world_origin)).tofile(folder / "points_compact.bin")
        np.full(len(points), 51, np.float32).tofile(folder / "intensities_compact.bin")
    for name in ("graph.bin", "values.bin"):
        (tmp_path / name).write_bytes(b"boost")
    drive = read(tmp_path)
    assert_on_the_poles(drive, TIMES[::5])
    np.testing.assert_allclose(drive.times - START, TIMES[::5], atol=1e-6)
    np.testing.assert_allclose(drive[0].points[:, 3], 0.2)


def test_a_likely_pose_file_is_pointed_out(tmp_path, caplog):
    save_scans(tmp_path, TIMES[:2])
    read(tmp_path, tum(TIMES[:2]), "trajectory.txt", estimate_poses=False)
    assert "trajectory.txt may hold its poses" in caplog.text


def kitti_sequence(folder, pose_file):
    save_scans(folder / "velodyne", suffix=".bin")
    (folder / "calib.txt").write_text(f"P0: {text([np.eye(4)[:3]])}Tr: {text([T_CAMERA_LIDAR[:3]])}")
    pose_file.parent.mkdir(exist_ok=True)
    pose_file.write_text(text((T_CAMERA_LIDAR @ poses_at(TIMES) @ np.linalg.inv(T_CAMERA_LIDAR))[:, :3]))


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "poses"), [("00", "00/poses.txt"), ("sequences/00", "poses/00.txt")])
def test_a_kitti_sequence_read_as_a_recording_goes_through_tr(tmp_path, folder, poses):
    kitti_sequence(tmp_path / folder, tmp_path / poses)
    (tmp_path / "lidar_poses.txt").write_text(kitti(TIMES))
    for options in ({}, {"deskew": False}, {"poses": tmp_path / poses}, {"poses": tmp_path / "lidar_poses.txt"}):
        (read_drive,) = recognise(tmp_path / folder, **options).drives.values()
        assert_on_the_poles(read_drive(), TIMES)


def test_camera_poses_without_tr_are_refused(tmp_path):
    kitti_sequence(tmp_path / "00", tmp_path / "00/poses.txt")
    (tmp_path / "00/calib.txt").write_text(f"P0: {text([np.eye(4)[:3]])}")
    with pytest.raises(DataError, match="no line Tr, like the copy in the image archives"):
        read(tmp_path / "00")


@pytest.mark.parametrize("form", [kitti, tum])
def test_poses_of_a_range_of_frames_are_read_back_with_that_range(tmp_path, form):
    save_scans(tmp_path)
    drive = read(tmp_path, form(TIMES[5:12]), odometry_frames=slice(5, 12))
    assert_on_the_poles(drive, TIMES[5:12])
    assert drive.is_cut and not read(tmp_path, form(TIMES), odometry_frames=slice(5, 12)).is_cut
    with pytest.raises(DataError, match="7 poses do not fit 20 scans"):
        read(tmp_path, form(TIMES[5:12]), odometry_frames=slice(5, 13))
