import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datamodules.nclt import NcltDataModule
from placerec.datasets import nclt
from placerec.datasets.synthetic.layouts.nclt import write
from placerec.datasets.synthetic.options import Options
from placerec.errors import ConfigError, DataError
from tests.datasets.alignment import assert_cameras_line_up, assert_scans_line_up

CONFIGS = Path(__file__).parents[2] / "configs"
DATE, START = "2012-01-08", 1326030975000000


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    root = tmp_path_factory.mktemp("nclt")
    write(root, Options(spacing=5, image_scale=0.06))
    return root


def write_session(root, scans=f"{DATE}/velodyne_sync", poses="ground_truth", count=11, date=DATE):
    """Scans 0.2 s apart, going north at 1 m/s, each with one point 10 m ahead, 2 m right and level with the body."""
    for folder in (scans, poses):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for scan in range(count):
        np.array([22000, 20400, 20000, 255], "<u2").tofile(root / scans / f"{START + 200_000 * scan}.bin")
    rows = [f"{START + 100_000 * row},{row / 10},0,-5,0,0,0\n" for row in range(2 * count - 1)]
    path = root / poses / f"groundtruth_{date}.csv"
    path.write_text("".join(rows))
    return path


def test_real_scan_is_upright_and_centred_on_the_sensor(shared):
    path = shared / "nclt/2012-01-15/velodyne_sync/1326652795280148.bin"
    points, lasers = nclt.read_scan(path), np.fromfile(path, np.uint8)[7::8]
    x, y, z, intensity = points.T
    elevation = np.degrees(np.arctan2(z, np.hypot(x, y)))
    assert points.shape == (23546, 4) and intensity.max() == 1
    # A laser keeps one elevation only if it is seen from the sensor's own origin.
    assert elevation[lasers == 0].std() < 0.1 and np.median(elevation[lasers == 0]) == pytest.approx(30.67, abs=0.5)
    assert np.median(elevation[lasers == 31]) == pytest.approx(-10.67, abs=1)
    assert -1.5 < np.median(z[lasers == 31]) < -0.7  # the lowest laser meets the ground


def test_dataset_without_ground_truth_is_recognised_and_names_the_download(shared):
    assert nclt.list_drives(shared / "nclt") == ["2012-01-15"]
    assert nclt.list_drives(shared / "nclt_drive") == []
    with pytest.raises(DataError, match=r"no groundtruth_2012-01-15\.csv"):
        nclt.read_drive(shared / "nclt", "2012-01-15")


def test_nclt_coordinates_are_decoded_as_unsigned(tmp_path):
    np.array([36000, 20000, 20000, 0], "<u2").tofile(tmp_path / "far.bin")
    assert nclt.read_scan(tmp_path / "far.bin")[0, 0] == pytest.approx(80, abs=0.01)


@pytest.mark.parametrize(
    ("scans", "poses", "root"),
    [
        (f"{DATE}/velodyne_sync", "ground_truth", ""),
        (f"{DATE}/velodyne_sync", f"{DATE}/ground_truth", ""),
        (f"{DATE}/velodyne_sync", "ground_truth", DATE),
        (f"velodyne_data/{DATE}/velodyne_sync", DATE, ""),
        (f"velodyne_data/{DATE}_vel/velodyne_sync", "ground_truth", ""),
        (f"{DATE}_vel/{DATE}/velodyne_sync", "", ""),
    ],
)
def test_folder_variants_give_z_up_points_and_poses(tmp_path, scans, poses, root):
    write_session(tmp_path, scans, poses)
    assert nclt.list_drives(tmp_path / root) == [DATE]
    drive = nclt.read_drive(tmp_path / root, DATE)
    assert (len(drive), drive.skipped, drive.names[5]) == (11, 0, str(START + 1_000_000))
    np.testing.assert_allclose(drive[5].points, [[9.998, -2.004, -0.957, 1]], atol=1e-5)
    np.testing.assert_allclose(drive.T_world_lidar[5] @ [*drive[5].points[0, :3], 1], [11, -2, 5, 1], atol=1e-5)


def test_poses_skip_nan_rows_and_cross_the_heading_seam(tmp_path):
    write_session(tmp_path, count=3).write_text(
        f"{START},nan,nan,nan,nan,nan,nan\n{START + 100_000},0,0,0,0,0,3.1\n"
        f"{START + 190_000},NaN,0,0,0,0,0\n{START + 300_000},2,0,0,0,0,-3.1\n"
    )
    drive = nclt.read_drive(tmp_path, DATE)
    assert (len(drive), drive.skipped) == (1, 2)
    np.testing.assert_allclose(drive.T_world_lidar[0, :3, 0], [-1, 0, 0], atol=1e-9)
    np.testing.assert_allclose(drive.positions[0], [0.998, -0.004, 0.957], atol=1e-9)


def test_missing_scans_are_counted_and_noticed_when_they_arrive(tmp_path):
    write_session(tmp_path)
    for scan in (0, 4, 5, 10):
        (tmp_path / DATE / "velodyne_sync" / f"{START + 200_000 * scan}.bin").unlink()
    drive = nclt.read_drive(tmp_path, DATE)
    assert (drive.numbers.tolist(), drive.skipped) == ([1, 2, 3, 6, 7, 8, 9], 4)
    write_session(tmp_path, poses="elsewhere")
    assert len(nclt.read_drive(tmp_path, DATE)) == 11


@pytest.mark.parametrize(
    ("rows", "cause"), [("1,0,0,0,0,0,0\n2,0,0,0,0,0,0\n", "none of the scans"), ("1,2,3\n4,5,6\n", "expected")]
)
def test_wrong_ground_truth_is_refused(tmp_path, rows, cause):
    write_session(tmp_path).write_text(rows)
    with pytest.raises(DataError, match=cause):
        nclt.read_drive(tmp_path, DATE)


@pytest.mark.slow
def test_forward_camera_matches_the_published_calibration(tmp_path):
    write_session(tmp_path)
    stored = np.zeros((1232, 1616, 3), np.uint8)
    stored[500, 800] = 200
    (tmp_path / "images" / DATE / "lb3/Cam5").mkdir(parents=True)
    Image.fromarray(stored).save(tmp_path / "images" / DATE / f"lb3/Cam5/{START}.tiff")
    with pytest.raises(DataError, match=r"K_cam5\.csv"):
        nclt.read_drive(tmp_path, DATE)[0].cameras()

    folder = tmp_path / "cam_params"
    folder.mkdir()
    (folder / "K_cam5.csv").write_text("399.433184,0,826.361952\n0,399.433184,621.668624\n0,0,1\n")
    (folder / "x_lb3_c5.csv").write_text("0.041862, -0.001905, -0.000212, 160.868615, 89.9114152, 160.619894\n")
    # Each pixel comes from two rows below it and a quarter of a column to its right.
    row = "".join(f"@ {column} ! {column}.25\n" for column in range(1616))
    rows = "".join(row.replace("@", str(v)).replace("!", str(v + 2)) for v in range(1232))
    (folder / "U2D_Cam5_1616X1232.txt").write_text(f"width/cols = 1616 , height/rows = 1232\n{rows}")

    drive = nclt.read_drive(tmp_path, DATE)
    (camera,) = drive[0].cameras()
    ten_metres_ahead_of_the_body = np.array([[9.998, -0.004, -0.957]])
    np.testing.assert_allclose(camera.project(ten_metres_ahead_of_the_body)[0], [[1231 - 627.0, 873.6]], atol=0.06)
    image = camera.image()
    assert image.shape == (1616, 1232, 3)
    assert image[799:801, 1231 - 498, 0].tolist() == [50, 150] and image.sum() == 3 * 200
    assert drive[1].cameras() == []


@pytest.mark.slow
def test_simulated_scans_and_images_line_up(simulated):
    drive = nclt.read_drive(simulated, DATE)
    assert len(drive[3].cameras()) == 5 and drive.skipped == 0
    assert_scans_line_up(drive, 3)
    assert_cameras_line_up(drive, 3)


def test_only_a_real_loss_of_scans_makes_a_result_partial(tmp_path):
    write_session(tmp_path, count=100)
    write_session(tmp_path, "2012-02-05/velodyne_sync", count=100, date="2012-02-05")
    scans = sorted((tmp_path / "2012-02-05/velodyne_sync").iterdir())
    shutil.copy(scans[0], scans[0].with_stem(str(START - 200_000)))  # from before the first pose
    assert not NcltDataModule(tmp_path).test_protocols()[0].partial
    for path in scans[50:]:
        path.unlink()
    (protocol,) = NcltDataModule(tmp_path).test_protocols()
    assert protocol.partial and (len(protocol.database), len(protocol.queries)) == (100, 10)


@pytest.mark.parametrize("roles", [{"train": ["2012-02-05"]}, {"validation": ["2012-06-15"]}, {"test": [DATE]}])
def test_queried_dates_have_no_other_role(roles):
    with pytest.raises(ConfigError, match="two roles"):
        NcltDataModule(**roles)


@pytest.mark.slow
def test_the_nclt_config_scores_each_date(simulated, fit_and_test):
    metrics = fit_and_test(CONFIGS / "overlap_transformer_nclt.yaml", simulated)
    assert all(metrics[f"{date}/queries"] for date in ("2012-02-05", "2012-06-15", "2013-02-23", "2013-04-05"))
    assert not metrics["partial"]


@pytest.mark.slow
def test_the_bevplace_protocol_is_partial_when_dates_are_missing(simulated, fit_and_test):
    overlay = CONFIGS / "variants/bevplace_nclt.yaml"
    metrics = fit_and_test(CONFIGS / "overlap_transformer_nclt.yaml", simulated, "--config", overlay)
    assert metrics["2013-02-23/queries"] == len(nclt.read_drive(simulated, "2013-02-23"))
    assert metrics["partial"] and "2012-02-05/queries" not in metrics
