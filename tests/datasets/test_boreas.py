import shutil
from pathlib import Path

import numpy as np
import pytest

from datamodules.boreas import BoreasDataModule
from placerec.datasets import boreas
from placerec.datasets.synthetic.layouts.boreas import write
from placerec.datasets.synthetic.options import Options
from placerec.errors import DataError
from placerec.geometry.motion import body_velocities
from placerec.retrieval.evaluation import evaluate
from placerec.retrieval.matching import MatchRule, TrainingLabels
from placerec.retrieval.protocol import Protocol
from tests.datasets.alignment import assert_cameras_line_up, assert_scans_line_up

CONFIG = Path(__file__).parents[2] / "configs/overlap_transformer_boreas.yaml"
CLEAR, RAIN = "boreas-2021-04-08-12-44", "boreas-2021-04-29-15-55"
AUGUST, SEPTEMBER = "boreas-2021-08-05-13-34", "boreas-2021-09-02-11-42"
START = 1617900000000000


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    root = tmp_path_factory.mktemp("boreas")
    write(root, Options(spacing=5, columns=200, image_scale=0.06))
    return root


def real_drive(shared, root, sequence, step=10, calibration=True):
    """A sequence's real poses and calibration, with an empty scan for one pose in `step`."""
    (root / sequence / "lidar").mkdir(parents=True)
    for name in ("applanix", "calib")[: 1 + calibration]:
        (root / sequence / name).symlink_to(shared / "boreas" / sequence / name)
    for row in (root / sequence / "applanix/lidar_poses.csv").read_text().splitlines()[1::step]:
        (root / sequence / "lidar" / f"{row.partition(',')[0]}.bin").touch()
    return boreas.read_drive(root, sequence)


def write_sequence(folder, northings, points=(), digits=""):
    """A car that heads east at 10 m/s with its LiDAR's y axis forward, and turns left at 0.5 rad/s."""
    rows = ["ROSTime,easting,northing,altitude,vel_east,vel_north,vel_up,roll,pitch,heading,angvel_z,angvel_y,angvel_x"]
    for name in ("lidar", "applanix"):
        (folder / name).mkdir(parents=True)
    for frame, northing in enumerate(northings):
        stamp = f"{START + 100_000 * frame}{digits}"
        rows.append(f"{stamp},623425.54,{northing},150,10,0,0,0,0,{np.pi / 2},0.5,0,0")
        np.array(points, "<f4").tofile(folder / "lidar" / f"{stamp}.bin")
    (folder / "applanix/lidar_poses.csv").write_text("\n".join(rows))
    return boreas.read_drive(folder.parent, folder.name)


def test_real_poses_match_the_published_values_and_their_own_velocities(shared):
    poses = boreas.read_sensor_poses(shared / "boreas" / AUGUST / "applanix/lidar_poses.csv")
    rotation = [[0.8375, 0.5461, 0.0197], [-0.5460, 0.8377, -0.0103], [-0.0221, -0.0022, 0.9998]]
    assert poses.stamps[0] == 1628184886518266
    np.testing.assert_allclose(poses.T_world_sensor[0, :3, :3], rotation, atol=1e-4)
    np.testing.assert_allclose(poses.T_world_sensor[0, :3, 3], [623425.54, 4848821.00, 153.85], rtol=0, atol=0.005)
    derived = body_velocities((poses.stamps - poses.stamps[0]) / 1e6, poses.T_world_sensor)
    differences = np.abs(derived - poses.velocities).mean(axis=0)
    assert (differences[:3] < 0.05).all() and differences[5] < 0.005


@pytest.mark.parametrize("calibration", [True, False])
@pytest.mark.parametrize(("sequence", "step"), [(AUGUST, 10), (SEPTEMBER, 10), ("boreas-objects-v1", 1)])
def test_real_boreas_drives_travel_along_x(shared, tmp_path, sequence, step, calibration):
    drive = real_drive(shared, tmp_path, sequence, step, calibration)
    velocities = body_velocities(drive.times, drive.T_world_lidar)
    x, y, _ = np.median(velocities[np.linalg.norm(velocities[:, :3], axis=1) > 3, :3], axis=0)
    assert x > 3 and abs(np.degrees(np.arctan2(y, x))) < 1.5
    assert drive.T_world_lidar[:, 2, 2].min() > 0.98


def test_real_boreas_drives_share_their_route(shared, tmp_path):
    august, september = (real_drive(shared, tmp_path, sequence) for sequence in (AUGUST, SEPTEMBER))
    assert (len(august), august.skipped) == (1079, 10790 - 1079)
    assert august.travelled[-1] == pytest.approx(7950, abs=100)
    assert Protocol.database_query("pair", august, september, MatchRule(radius=10)).has_match.mean() > 0.98


def test_real_camera_looks_forward_and_accounts_for_motion(shared, tmp_path):
    real_drive(shared, tmp_path, AUGUST, step=100, calibration=False)
    folder = tmp_path / AUGUST
    (folder / "calib").mkdir()
    shutil.copy(shared / "boreas/boreas-objects-v1/calib/P_camera.txt", folder / "calib")
    drive = boreas.read_drive(tmp_path, AUGUST)
    stamps = boreas.read_sensor_poses(folder / "applanix/camera_poses.csv").stamps
    closest = np.abs(stamps[:, None] / 1e6 - drive.times).argmin(axis=0)
    exposures = stamps[closest]
    (folder / "camera").mkdir()
    for stamp in (*stamps[closest - 1], *exposures, *stamps[closest + 1]):
        (folder / "camera" / f"{stamp}.png").touch()

    cameras = [frame.cameras()[0] for frame in drive]
    T_lidar_camera = np.linalg.inv([camera.T_camera_lidar for camera in cameras])
    assert cameras[0].K[0].tolist() == [1460.98, 0, 1230.0]
    assert T_lidar_camera[:, 0, 2].min() > 0.99 and T_lidar_camera[:, 2, 1].max() < -0.99
    speeds = np.linalg.norm(boreas.read_sensor_poses(folder / "applanix/lidar_poses.csv").velocities[:, :3], axis=1)
    ahead, driven = T_lidar_camera[:, 0, 3], speeds[drive.numbers] * (exposures / 1e6 - drive.times)
    assert ahead.std() > 0.1 and (ahead - driven).std() < 0.01


@pytest.mark.parametrize("digits", ["", "123"])
def test_scans_are_deskewed_and_turned_to_x_forward(tmp_path, digits):
    points = [[0, 20, 1, 255, 0, 0], [0, 20, 1, 51, 0, 0.04], [0, 0, 0, 0, 0, 0.04], [np.nan, 0, 0, 0, 0, 0]]
    drive = write_sequence(tmp_path / CLEAR, [0], points, digits)
    # After 0.04 s the car is 0.4 m on, and has turned 0.02 rad to the left.
    np.testing.assert_allclose(drive[0].points, [[20, 0, 1, 1], [20.396, 0.404, 1, 0.2]], atol=0.005)
    np.testing.assert_allclose(drive.T_world_lidar[0, :3, :3], np.eye(3), atol=1e-12)
    assert drive.times[0] == START / 1e6


def test_scans_of_four_numbers_a_point_are_refused(tmp_path):
    drive = write_sequence(tmp_path / CLEAR, [0], np.full((3, 4), 7))
    with pytest.raises(DataError, match="not x, y, z, intensity, laser and time"):
        drive[0]


def test_scans_are_paired_with_poses_by_timestamp(tmp_path):
    write_sequence(tmp_path / CLEAR, [10, 11, 12, 13])
    (tmp_path / CLEAR / f"lidar/{START + 100_000}.bin").rename(tmp_path / CLEAR / f"lidar/{START - 100_000}.bin")
    drive = boreas.read_drive(tmp_path / CLEAR, *boreas.list_drives(tmp_path / CLEAR))
    assert (drive.positions[:, 1].tolist(), drive.skipped, drive[0].cameras()) == ([10, 12, 13], 2, ())


def test_sequence_without_poses_is_refused_and_plain_folders_are_not_claimed(tmp_path):
    for folder in ("lidar", f"{CLEAR}/lidar"):
        (tmp_path / folder).mkdir(parents=True)
    assert boreas.list_drives(tmp_path) == [CLEAR]
    with pytest.raises(DataError, match="not public"):
        boreas.read_drive(tmp_path, CLEAR)


def test_utm_positions_keep_centimetres_through_labels_and_evaluation(tmp_path):
    write_sequence(tmp_path / CLEAR, [4848830.99, 4848831.01, 4848870.99, 4848871.01])
    write_sequence(tmp_path / RAIN, [4848821.00])
    data = BoreasDataModule(tmp_path, spacing=None)
    (protocol,) = data.test_protocols()
    assert np.float32(4848830.99) == np.float32(4848831.01)

    positive, negative = TrainingLabels([protocol.queries, protocol.database], data.labels).between(
        np.array([0]), np.arange(1, 5)
    )
    assert (positive.tolist(), negative.tolist()) == ([[True, False, False, False]], [[False, False, False, True]])
    descriptors = np.eye(4, dtype=np.float32)
    scores = [evaluate(descriptors, descriptors[[n]], protocol.searchable, protocol.truth) for n in (0, 1)]
    assert [score.metrics["recall@1"] for score in scores] == [1, 0]


@pytest.mark.slow
def test_simulated_scans_and_images_line_up_with_or_without_camera_poses(simulated, tmp_path):
    drive = boreas.read_drive(simulated, CLEAR)
    assert_scans_line_up(drive, 3)
    assert_cameras_line_up(drive, *range(len(drive) - 1))  # one frame hardly shows a shift along a camera's axis
    shutil.copytree(simulated / CLEAR, tmp_path / CLEAR, ignore=shutil.ignore_patterns("camera_poses.csv"))
    from_poses, from_calibration = (d[3].cameras()[0] for d in (drive, boreas.read_drive(tmp_path, CLEAR)))
    np.testing.assert_allclose(from_calibration.T_camera_lidar, from_poses.T_camera_lidar, atol=0.02)


@pytest.mark.slow
def test_the_boreas_config_scores_rain_and_snow(simulated, fit_and_test):
    metrics = fit_and_test(CONFIG, simulated)
    assert metrics["rain/queries"] == len(boreas.read_drive(simulated, RAIN))
    assert metrics["snow/queries"] > 0 and not metrics["partial"]


@pytest.mark.parametrize(("missing", "is_partial"), [(1, False), (10, True)])
def test_one_missing_file_does_not_make_a_result_partial(tmp_path, missing, is_partial):
    for sequence in (CLEAR, RAIN):
        write_sequence(tmp_path / sequence, range(100))
    for path in sorted((tmp_path / RAIN / "lidar").iterdir())[:missing]:
        path.unlink()
    (protocol,) = BoreasDataModule(tmp_path).test_protocols()
    assert protocol.partial == is_partial
