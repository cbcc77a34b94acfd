"""Opening a user's drive with broken or missing scans: the sensor, the pose check, odometry and pairing."""

import os
import shutil

import numpy as np
import pytest

from datamodules.drive import DriveDataModule
from placerec.datasets.alignment.verdict import check_alignment
from placerec.datasets.recording import read_recording
from placerec.datasets.synthetic import demo
from placerec.errors import DataError
from placerec.geometry.transforms import pose
from placerec.io.broken import BrokenFile, require_few_broken
from placerec.simulation.town import Town
from placerec.simulation.trip import Trip, laps


@pytest.fixture(scope="module")
def lap(tmp_path_factory):
    """A folder of scans, numbered from 0, and their poses."""
    root, town, T_vehicle_lidar = tmp_path_factory.mktemp("lap"), Town(3, blocks=1), pose(np.eye(3), np.r_[0, 0, 1.7])
    trip = Trip(town, laps(town), 2.0)
    for frame in range(len(trip)):
        trip.scan(frame, T_vehicle_lidar, demo.SENSOR.projection).tofile(root / f"{frame}.bin")
    T_world_lidar = trip.T_world_vehicle @ T_vehicle_lidar
    np.savetxt(root / "poses.txt", T_world_lidar[:, :3].reshape(-1, 12))
    return root, T_world_lidar


@pytest.mark.slow
def test_the_sensor_and_the_pose_check_pass_over_broken_scans(lap, tmp_path):
    root = shutil.copytree(lap[0], tmp_path / "lap")
    for number in (0, 1, 50):
        os.truncate(root / f"{number}.bin", 1001)
    drive = read_recording(root)
    assert (len(drive), drive.sensor) == (len(lap[1]), read_recording(lap[0]).sensor)
    assert check_alignment(drive, 20).verdict == "aligned"
    with pytest.raises(BrokenFile, match=r"50\.bin"):
        drive[50]

    for path in root.glob("*.bin"):
        os.truncate(path, 1001)
    with pytest.raises(DataError, match=r"More than 5 .* One of them is .*0\.bin"):
        read_recording(root)


@pytest.mark.slow
def test_odometry_keeps_the_frame_of_a_broken_scan(lap, tmp_path):
    for number in range(12):
        shutil.copy(lap[0] / f"{number}.bin", tmp_path)
    os.truncate(tmp_path / "6.bin", 1001)
    drive = DriveDataModule(tmp_path).drive
    assert drive.names.tolist() == [str(number) for number in range(12)]
    np.testing.assert_allclose(drive.positions[6], drive.positions[[5, 7]].mean(axis=0), atol=1e-6)
    with pytest.raises(BrokenFile):
        drive[6]


@pytest.mark.parametrize(("frames", "allowed"), [(8, 5), (599, 5), (4541, 45)])
def test_the_limit_on_broken_frames_is_five_or_one_in_a_hundred(frames, allowed):
    require_few_broken(["a.bin: cut short"] * allowed, frames, "training")
    with pytest.raises(DataError, match=f"More than {allowed} of the {frames} training frames"):
        require_few_broken(["a.bin: cut short"] * (allowed + 1), frames, "training")


@pytest.mark.slow
@pytest.mark.parametrize(("first_number", "kept"), [(1, np.s_[:-1]), (0, np.s_[1:]), (1, np.s_[3:-2])])
def test_scan_alignment_tells_whether_file_numbers_count_from_0_or_1(lap, tmp_path, first_number, kept):
    for frame in range(len(lap[1]))[kept]:
        (tmp_path / f"{frame + first_number}.bin").symlink_to(lap[0] / f"{frame}.bin")
    np.testing.assert_allclose(read_recording(tmp_path, lap[0] / "poses.txt").T_world_lidar, lap[1][kept], atol=1e-9)


@pytest.mark.parametrize(("first_number", "kept"), [(1, range(39)), (0, range(1, 40))])
def test_real_scans_tell_whether_file_numbers_count_from_0_or_1(shared, tmp_path, first_number, kept):
    rows = np.loadtxt(shared / "nclt_drive/poses.txt")[300:340]
    np.savetxt(tmp_path / "poses.txt", rows)
    for frame in kept:
        (tmp_path / f"{frame + first_number}.pcd").symlink_to(shared / f"nclt_drive/scans/{300 + frame}.pcd")
    np.testing.assert_allclose(read_recording(tmp_path).positions, rows[kept, 1:4])


def test_numbers_from_1_are_refused_where_the_scans_cannot_tell(lap, tmp_path):
    (tmp_path / "poses.txt").write_text("".join(f"1 0 0 {2 * x} 0 1 0 0 0 0 1 0\n" for x in range(9)))
    for frame in range(8):
        shutil.copy(lap[0] / f"{frame}.bin", tmp_path / f"{frame + 1}.bin")
    with pytest.raises(DataError, match="numbered from 0 and the first is missing, or from 1 and the last"):
        read_recording(tmp_path)
