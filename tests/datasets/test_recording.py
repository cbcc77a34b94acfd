import shutil

import numpy as np
import pytest
from scipy.spatial import KDTree

from placerec import ConfigError, DataError
from placerec.datasets.recording import read_recording
from placerec.geometry.transforms import transform_points

SCAN = np.random.default_rng(0).uniform([-20, -20, -2, 0], [20, 20, 2, 1], (200, 4)).astype(np.float32)
START = 1_700_000_000


def kitti(count):
    """Pose i lies at x = i."""
    return "".join(f"1 0 0 {x} 0 1 0 0 0 0 1 0\n" for x in range(count))


def tum(times, speed=10):
    return "".join(f"{time} {speed * (time - times[0])} 0 0 0 0 0 1\n" for time in times)


@pytest.fixture
def folder(tmp_path):
    def write(names, poses, scan=lambda index: SCAN):
        (tmp_path / "scans").mkdir()
        for index, name in enumerate(names):
            np.save(tmp_path / "scans" / f"{name}.npy", scan(index))
        if poses:
            (tmp_path / "poses.txt").write_text(poses)
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("names", "poses", "x", "skipped"),
    [
        (["scan_9_v2", "scan_10_v2", "scan_100_v2"], kitti(3), [0, 1, 2], 0),
        (["1.25", "1.5", "10.0"], kitti(3), [0, 1, 2], 0),
        (["a", "b"], kitti(2), [0, 1], 0),
        (["000002", "000005"], kitti(7), [2, 5], 5),
        ([1, 2, 4], kitti(4), [0, 1, 3], 1),
        ([0, 1, 3], tum([0, 0.1, 0.2, 0.3]), [0, 1, 3], 1),
        ([5, 7], tum([5, 6, 7], speed=1), [0, 2], 1),
        ([7, 9, 11], "frame,x,y,z,qx,qy,qz,qw\n7,4,0,0,0,0,0,1\n9,6,0,0,0,0,0,1", [4, 6], 1),
        ([f"{START}.05", f"{START}.25", f"{START + 1}.0"], tum(START + np.arange(5) / 10), [0.5, 2.5], 1),
        ([f"{START}050000000", f"{START}250000000"], tum(START + np.arange(5) / 10), [0.5, 2.5], 0),
        ([f"c_{START}_50000000", f"c_{START}_250000000"], tum(START + np.arange(5) / 10), [0.5, 2.5], 0),
        ([f"{START}050", f"{START + 3}000"], tum(START + np.array([0, 0.1, 0.2, 9, 9.1])), [0.5], 1),
    ],
)
def test_scans_are_paired_with_their_poses(folder, names, poses, x, skipped):
    drive = read_recording(folder(names, poses))
    assert drive.names.tolist() == [str(name) for name in names[: len(x)]]
    np.testing.assert_allclose(drive.positions[:, 0], x, atol=1e-4)
    assert drive.skipped == skipped and (np.diff(drive.numbers) > 0).all()


@pytest.mark.parametrize(
    ("names", "poses", "message"),
    [
        (range(5), kitti(4), "4 poses do not fit 5 scans"),
        (range(1, 6), kitti(4), "4 poses do not fit 5 scans"),
        (range(5), tum(np.arange(50) / 100), "50 poses do not fit 5 scans"),
        (range(5), tum(np.arange(4) / 10), "4 poses do not fit 5 scans"),
        (["a", "b"], kitti(3), "3 poses do not fit 2 scans"),
        ([f"{START}.1", f"{START}.2"], tum([0.1, 0.2, 0.3]), "cover none of 2 scans"),
        ([], kitti(3), "no scans"),
    ],
)
def test_poses_that_pair_with_no_scan_are_refused(folder, names, poses, message):
    with pytest.raises(DataError, match=message):
        read_recording(folder(names, poses))


def test_stray_files_are_ignored_but_a_second_folder_of_scans_is_not(folder):
    root = folder(range(3), kitti(3), lambda index: SCAN[: 100 * index])
    for name in ("map.pcd", "scans/._0.npy"):
        (root / name).touch()
    assert [len(read_recording(root)[index].points) for index in range(3)] == [0, 100, 200]
    shutil.copytree(root / "scans", root / "rear")
    with pytest.raises(DataError, match=r"rear.*scans"):
        read_recording(root)


def test_the_extrinsic_turns_body_poses_into_the_lidars(folder):
    root = folder([0], "0 -1 0 5 1 0 0 0 0 0 1 0")
    options = {"extrinsic": "2 0 1 0 0 0 1"}
    assert read_recording(root, **options).positions.tolist() == [[5, 2, 1]]
    (root / "poses.txt").unlink()
    with pytest.raises(ConfigError, match="no poses"):
        read_recording(root, **options)


@pytest.mark.parametrize("origin", [(0, 0, 0), (623425.54, 4848821.0, 153.85)])
def test_scans_in_world_coordinates_come_back_to_the_sensor(folder, origin):
    positions = np.add(origin, [[0, 0, 0], [40, 0, 0], [160, 0, 0]])
    poses = "".join(f"0 -1 0 {x} 1 0 0 {y} 0 0 1 {z}\n" for x, y, z in positions)
    root = folder(range(3), poses, lambda index: SCAN[:, [1, 0, 2]] * [-1, 1, 1] + positions[index])
    np.testing.assert_allclose(read_recording(root)[2].points[:, :3], SCAN[:, :3], atol=1e-5)
    (root / "poses.txt").unlink()
    with pytest.raises(DataError, match="world coordinates"):
        read_recording(root)


def test_utm_coordinates_in_float32_are_refused(folder):
    root = folder([0], "1 0 0 0 0 1 0 4848821 0 0 1 0", lambda _: SCAN + np.float32([0, 4848821, 0, 0]))
    with pytest.raises(DataError, match="float32"):
        read_recording(root)


def test_files_with_point_times_are_deskewed_by_a_times_file(folder):
    offsets = np.linspace(0, 0.1, len(SCAN))
    skewed = np.rec.fromarrays([SCAN[:, 0] - 10 * offsets, *SCAN.T[1:3], offsets], names="x,y,z,time")
    root = folder(range(3), kitti(3), lambda _: skewed)
    (root / "times.txt").write_text("0\n0.1\n0.2\n")
    drive, raw = read_recording(root), read_recording(root, deskew=False)
    np.testing.assert_allclose(drive[1].points[:, :3], SCAN[:, :3], atol=1e-4)
    np.testing.assert_allclose(raw[1].points[:, 0], skewed.x, atol=1e-4)
    assert drive.fingerprint(1) != raw.fingerprint(1)


def median_gap(drive, first, second):
    """Metres from the points of one scan to the nearest of another, under their poses."""
    T_first_second = np.linalg.inv(drive.T_world_lidar[first]) @ drive.T_world_lidar[second]
    moved = transform_points(T_first_second, drive[second].points[::5])
    return np.median(KDTree(drive[first].points[:, :3]).query(moved[:, :3])[0])


def test_a_real_kitti_folder_is_read_as_a_users_drive(shared):
    drive = read_recording(shared / "kitti_drive")
    assert (len(drive), drive.numbers[0], drive.numbers[-1]) == (20, 15, 158)
    np.testing.assert_allclose(drive.positions[0], [12.870969, 0.696015, 0.331962])
    step = np.linalg.inv(drive.T_world_lidar[0]) @ drive.T_world_lidar[1]
    assert step[0, 3] > 5 and abs(step[1, 3]) < 0.5
    points = drive[0].points
    assert np.median(points[(np.abs(points[:, :2]) < [8, 2]).all(axis=1), 2]) == pytest.approx(-1.73, abs=0.1)
    assert median_gap(drive, 0, 1) < 0.15


def test_a_real_nclt_folder_is_read_as_a_users_drive(shared):
    drive = read_recording(shared / "nclt_drive")
    assert drive.names.tolist() == [str(number) for number in range(1141)]
    assert drive.times[0] == 1357847247.39686394
    steps = np.linalg.inv(drive.T_world_lidar[:-1]) @ drive.T_world_lidar[1:]
    assert np.median(steps[:, 1, 3]) < -0.9  # it travels along -y
    assert median_gap(drive, 300, 303) < 0.5


@pytest.mark.slow
def test_kiss_icp_follows_the_real_nclt_drive_and_is_cached(shared, tmp_path, monkeypatch):
    for number in range(300, 340):
        (tmp_path / f"{number}.pcd").symlink_to(shared / "nclt_drive/scans" / f"{number}.pcd")
    drive = read_recording(tmp_path)
    truth = read_recording(tmp_path, shared / "nclt_drive/poses.txt").T_world_lidar
    assert "KISS-ICP" in drive.pose_origin
    assert np.linalg.norm(drive.positions[-1] - (np.linalg.inv(truth[0]) @ truth[-1])[:3, 3]) < 1.5  # after 42 m
    monkeypatch.delattr("placerec.datasets.recording.odometry._register")
    np.testing.assert_array_equal(read_recording(tmp_path).T_world_lidar, drive.T_world_lidar)
