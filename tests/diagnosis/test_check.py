import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from placerec.datasets.catalog import recognise
from placerec.datasets.recording import read_recording
from placerec.geometry.transforms import pose


@pytest.fixture
def short(drive, save, tmp_path):
    return save(drive.select(slice(12)), tmp_path / "short")


def test_check_reports_a_good_drive_and_draws_it_outside_the_data(drive, save, tmp_path, run):
    folder = save(drive, tmp_path / r"_$\costs$ 道")
    before = sorted(tmp_path.rglob("*"))
    report = run("check", folder)
    assert f"{len(drive)} found, none skipped" in report
    assert float(re.search(r"Length +(\d+) m", report)[1]) == pytest.approx(2.5 * len(drive), rel=0.02)
    assert int(re.search(r"Revisits +(\d+)", report)[1]) > 20
    assert "scans line up" in report
    assert Image.open(re.search("picture: (.*)", report)[1]).format == "PNG"
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_camera_poses_fail_until_the_extrinsic_is_given(drive, save, tmp_path, run, refusal):
    T_camera_lidar = pose(np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]]), np.zeros(3))
    drive = drive.select(slice(20, 45))
    folder = save(replace(drive, T_world_lidar=drive.T_world_lidar @ T_camera_lidar.T), tmp_path / "drive")
    assert "Likely cause: the poses are a camera's" in refusal("check", folder)
    assert "scans line up" in run("check", folder, "--extrinsic", "0 0 0 0.5 -0.5 0.5 0.5")


@pytest.mark.slow
def test_check_reports_broken_and_empty_scans_of_a_dataset(tmp_path, run, refusal, capsys):
    run("simulate", "kitti", "--spacing", 12, "--columns", 60, "--no-cameras")
    scans = tmp_path / "kitti" / "sequences" / "00" / "velodyne"
    (scans / "000000.bin").write_bytes(b"cut short")
    (scans / "000001.bin").write_bytes(b"")
    (scans / "000002.bin").unlink()
    assert "000000.bin" in refusal("check", "kitti", "--drive", "00")
    report = capsys.readouterr().out
    for expected in ("KITTI odometry (synthetic)", "1 skipped", "1 unreadable, 1 empty", "without points: 000001"):
        assert expected in report
    assert "has no drive 99" in refusal("check", "kitti", "--drive", "99")


def test_the_picture_replaces_nothing_unasked_and_stays_out_of_the_data(short, run, refusal):
    Path("mine.png").write_text("mine")
    assert "already exists" in refusal("check", short, "--picture", "mine.png")
    assert "lies in the dataset" in refusal("check", short, "--picture", short / "new.png")
    assert "cannot be written" in refusal("check", short, "--picture", "mine.png/new.png")
    assert Path("mine.png").read_text() == "mine"
    run("check", short, "--picture", "mine.png", "--overwrite")
    assert Image.open("mine.png").format == "PNG"


def test_check_refuses_a_folder_without_data(tmp_path, refusal):
    assert "no scans" in refusal("check", tmp_path)


@pytest.mark.parametrize(
    ("layout", "title"),
    [("ford", "Ford Campus"), ("haomo", "Haomo"), ("nclt", "NCLT"), ("boreas", "Boreas"), ("nuscenes", "nuScenes")],
)
def test_check_recognises_each_layout(run, layout, title):
    run("simulate", "data", "--layout", layout, "--spacing", 20, "--columns", 8, "--no-cameras")
    assert recognise(Path("data")).title == title


def test_a_boreas_test_sequence_does_not_fail_the_whole_download(run, refusal):
    withheld = "boreas-2020-12-04-14-00"
    run("simulate", "data", "--layout", "boreas", "--spacing", 20, "--columns", 8, "--no-cameras")
    for folder in sorted(Path("data").glob("boreas-*"))[1:]:
        shutil.rmtree(folder)
    Path("data", withheld, "lidar").mkdir(parents=True)
    assert "Left out" in run("check", "data")
    assert "not public" in refusal("check", "data", "--drive", withheld)


@pytest.mark.slow
def test_check_imports_no_torch():
    script = "import sys, placerec.commands.check; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.slow
def test_check_counts_what_real_partial_downloads_lack(shared, run, refusal, capsys):
    kitti = run("check", shared / "kitti")
    assert "10 found, 4,531 skipped" in kitti
    assert "image_3 (1241×376, for 3 of 10)" in kitti
    assert "CAM_BACK_LEFT (1600×900, for 4 of 4)" in run("check", shared / "nuscenes")
    assert "has poses but none of their scans" in refusal("check", shared / "boreas")
    assert "0 found, 10,790 skipped" in capsys.readouterr().out
    assert "no groundtruth_2012-01-15.csv" in refusal("check", shared / "nclt")


@pytest.mark.slow
def test_check_passes_the_real_nclt_drive(shared, run):
    report = run("check", shared / "nclt_drive")
    assert "scans line up" in report
    assert "137 of the frames" in report


@pytest.fixture(scope="module")
def nclt(shared, with_points):
    return with_points(read_recording(shared / "nclt_drive"), np.asarray)


@pytest.mark.slow
def test_check_flags_nclt_with_swapped_quaternions(nclt, save, tmp_path, refusal):
    copy = save(nclt, tmp_path / "copy", w_first=True)
    assert "Likely cause: the quaternion order is swapped (w x y z was read" in refusal("check", copy)


@pytest.mark.slow
def test_check_flags_nclt_with_inverted_poses(nclt, save, tmp_path, refusal):
    copy = save(replace(nclt, T_world_lidar=np.linalg.inv(nclt.T_world_lidar)), tmp_path / "copy")
    assert "Likely cause: the poses are inverted" in refusal("check", copy)


@pytest.mark.slow
@pytest.mark.parametrize("axis", "xyz")
def test_check_flags_nclt_with_mirrored_points(nclt, with_points, save, tmp_path, refusal, axis):
    mirror = 1 - 2 * np.eye(4)["xyz".index(axis)]
    copy = save(with_points(nclt, lambda points: points * mirror), tmp_path / "copy")
    assert f"Likely cause: the points are mirrored in {axis}" in refusal("check", copy)
