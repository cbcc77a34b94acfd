import shutil

import numpy as np
import pytest
from scipy.io import loadmat, savemat

from datamodules.ford import FordDataModule
from placerec.cli import main
from placerec.datasets import ford
from placerec.errors import ConfigError, DataError
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.io.broken import BrokenFile


def write_scan(root, number, **fields):
    path = root / f"IJRR-Dataset-1/SCANS/Scan{number:04d}.mat"
    path.parent.mkdir(parents=True, exist_ok=True)
    scan = {"XYZ": [[1.0, 0], [10, 0], [-2, 0]], "X_wv": [[5.0], [6], [0], [0], [0], [np.pi / 2]]}
    savemat(path, {"SCAN": scan | {"timestamp_laser": 125_000 * number} | fields}, do_compression=True)
    return path


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    root = tmp_path_factory.mktemp("simulated") / "ford"
    main(["simulate", str(root), "--layout", "ford"])
    yield root
    shutil.rmtree(root)


@pytest.mark.parametrize("level", ["", "IJRR-Dataset-1", "IJRR-Dataset-1/SCANS"])
def test_a_ford_mat_scan_is_read_with_its_pose_from_any_folder_level(tmp_path, level):
    write_scan(tmp_path, 80, reflectivity=np.uint8([51, 0]))
    assert ford.list_drives(tmp_path / level) == ["1"]
    drive = ford.read_drive(tmp_path / level, "1")
    np.testing.assert_allclose(drive[0].points, [[10, -1, -2, 0.2]])  # 10 m ahead and 1 m to the right
    np.testing.assert_allclose(drive.T_world_lidar[0] @ [10, -1, -2, 1], [6, 16, -2, 1])
    assert (drive.times[0], drive.skipped) == (10, 3816)


def test_z_down_vehicle_agrees_with_the_laser_mount_that_matlab_users_apply(tmp_path):
    state = np.array([5, 6, -1, 0.1, -0.2, 2])
    write_scan(tmp_path, 75, X_wv=state[:, None])
    T_vehicle_laser = pose(rotation_from_rpy(np.radians([180, 0, 90])), np.array([2.4, -0.1, -2.3]))
    in_z_down_world = pose(rotation_from_rpy(state[3:]), state[:3]) @ T_vehicle_laser @ [1, 10, -2, 1]
    drive = ford.read_drive(tmp_path, "1", "z_down")
    np.testing.assert_allclose(drive.T_world_lidar[0] @ [10, -1, -2, 1], in_z_down_world * [1, -1, -1, 1])


@pytest.mark.slow
def test_the_convention_of_fords_vehicle_frame_is_inferred_from_its_scans(simulated, tmp_path):
    original = ford.read_drive(simulated, "2")
    assert "z-up" in original.pose_origin
    for number, path in enumerate(sorted(simulated.glob("*-2/SCANS/*"))[:50]):
        scan = loadmat(path)["SCAN"][0, 0]
        x, y, z, _ = original.T_world_lidar[number] @ [-2.4, -0.1, -2.3, 1]
        roll, pitch, heading = scan["X_wv"][3:, 0]
        write_scan(tmp_path, number, XYZ=scan["XYZ"], X_wv=np.array([x, -y, -z, roll, -pitch, -heading])[:, None])
    drive = ford.read_drive(tmp_path, "1")
    assert "z-down" in drive.pose_origin
    np.testing.assert_allclose(drive.T_world_lidar, original.T_world_lidar[:50], atol=1e-9)


def test_broken_files_keep_their_frames(tmp_path):
    paths = [write_scan(tmp_path, number) for number in range(75, 83)]
    whole = paths[1].read_bytes()
    for path, content in zip(paths[1:], (whole[:-20], b"", b"<html>" * 50, whole[:150] + bytes(200)), strict=False):
        path.write_bytes(content)
    savemat(paths[5], {"SCAN": {"XYZ": np.ones((3, 2))}})
    savemat(paths[6], {"SCAN": 3})
    drive = ford.read_drive(tmp_path, "1")
    assert drive.numbers.tolist() == list(range(8)) and np.isfinite(drive.T_world_lidar).all()
    for index in range(1, 7):
        with pytest.raises(BrokenFile, match=paths[index].name):
            drive[index]
    paths[0].unlink()
    paths[7].unlink()
    with pytest.raises(DataError, match="no file holds a SCAN"):
        ford.read_drive(tmp_path, "1")


def test_poses_are_cached_until_a_file_changes(tmp_path, monkeypatch):
    write_scan(tmp_path, 75)
    ford.read_drive(tmp_path, "1")
    with monkeypatch.context() as patch:
        patch.setattr("scipy.io.loadmat", lambda *_, **__: pytest.fail("read a scan again"))
        assert ford.read_drive(tmp_path, "1").positions[0, 0] == 5
    write_scan(tmp_path, 75, X_wv=np.full((6, 1), 0.25))
    assert ford.read_drive(tmp_path, "1").positions[0, 0] == 0.25


def test_ford_converted_to_the_kitti_layout_is_read(tmp_path):
    folder = tmp_path / "sequences/00"
    (folder / "velodyne").mkdir(parents=True)
    np.float32([10, -1, -2, 0]).tofile(folder / "velodyne/000000.bin")
    (folder / "poses.txt").write_text("1 0 0 7 0 1 0 0 0 0 1 0\n")
    (folder / "calib.txt").write_text("Tr: 1 0 0 0 0 1 0 0 0 0 1 0\n")
    assert ford.list_drives(tmp_path) == ["00"]
    (protocol,) = FordDataModule(tmp_path).test_protocols()
    assert (protocol.database.name, protocol.database.positions[0, 0]) == ("ford/00", 7)
    (folder / "calib.txt").write_text("Tr: 0 -1 0 0 0 0 -1 0 1 0 0 0\n")
    assert ford.list_drives(tmp_path) == []


def test_the_test_set_is_never_trained_on(tmp_path):
    write_scan(tmp_path, 75)
    with pytest.raises(DataError, match="train drives 2"):
        FordDataModule(tmp_path).training_drives()
    with pytest.raises(ConfigError, match="is the test set"):
        FordDataModule(tmp_path, train="1-subset").training_drives()


@pytest.mark.slow
def test_the_ford_config_runs_on_the_simulated_layout(simulated, fit_and_test):
    metrics = fit_and_test("overlap_transformer_ford", simulated)
    assert metrics["1/queries"] > 30 and metrics["synthetic"] and not metrics["partial"]
