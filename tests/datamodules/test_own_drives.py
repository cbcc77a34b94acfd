"""A user's drive: how it is split, which way is up in it, and what a checkpoint knows of it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from datamodules.drive import DriveDataModule
from placerec.datasets import kitti
from placerec.diagnosis.survey import survey_drive
from placerec.geometry.gravity import estimate_up
from placerec.geometry.transforms import pose, transform_points
from placerec.retrieval.matching import MatchRule, TrainingLabels
from tests.datamodules.layouts import write_drive
from tests.support.builders import TINY, along, miniature_demo

T_CAMERA_LIDAR = pose(np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0.0]]), np.zeros(3))
T_TILTED = pose(Rotation.from_euler("xyz", (40, 25, 10), degrees=True).as_matrix(), np.zeros(3))


@pytest.fixture(scope="module")
def towns(tmp_path_factory):
    return miniature_demo(tmp_path_factory.mktemp("own_drives") / "towns", spacing=3.0)


def write_recording(folder, scans, T_world_lidar):
    folder.mkdir()
    for number, scan in enumerate(scans):
        scan.astype(np.float32).tofile(folder / f"{number:06d}.bin")
    np.savetxt(folder / "poses.txt", T_world_lidar[:, :3].reshape(-1, 12))
    return folder


@pytest.mark.slow
def test_a_straight_road_in_camera_axes_has_no_revisits(towns, tmp_path):
    scan = transform_points(T_CAMERA_LIDAR, kitti.read_drive(towns, "00")[5].points[::8])
    positions = np.column_stack([np.zeros((300, 2)), np.arange(300.0)])
    root = write_recording(tmp_path / "road", [scan] * 300, pose(np.tile(np.eye(3), (300, 1, 1)), positions))
    data = DriveDataModule(root)
    assert [protocol.name for protocol in data.test_protocols()] == ["augmented"]
    assert TrainingLabels([data.drive], data.labels).positives_of(150).tolist() == [148, 149, 151, 152]
    assert survey_drive(data.drive).facts["Revisits"].startswith("0 of")


@pytest.mark.parametrize(
    ("T_new_world", "T_new_lidar"), [(T_CAMERA_LIDAR,) * 2, (T_TILTED, np.eye(4)), (np.eye(4), T_TILTED)]
)
def test_horizontal_distances_do_not_depend_on_the_axes(T_new_world, T_new_lidar, towns, tmp_path):
    drive = kitti.read_drive(towns, "00")
    T_world_lidar = drive.T_world_lidar.copy()
    T_world_lidar[:, 2, 3] += np.linspace(0, 3, len(drive))  # the drift in height that horizontal distances leave out
    scans = [transform_points(T_new_lidar, frame.points) for frame in drive]
    root = write_recording(tmp_path / "turned", scans, T_new_world @ T_world_lidar @ np.linalg.inv(T_new_lidar))
    turned = DriveDataModule(root).drive
    found, expected = MatchRule().coordinates(turned, turned), drive.positions[:, :2]
    metres = [np.linalg.norm(each[:, None] - each, axis=2) for each in (found, expected)]
    assert np.abs(metres[0] - metres[1]).max() < 0.2


def test_scans_that_take_walls_for_the_ground_are_overruled_by_the_route():
    route = np.pad(along((0, 0), (60, 0), (60, 60), (0, 60)), ((0, 0), (0, 1)))
    walls = np.array([[1.0, 0, 0]] * 7 + [[0, 1.0, 0]] * 4)
    assert np.abs(estimate_up(walls, route)).tolist() == [0, 0, 1]
    assert estimate_up(np.vstack([walls, [0, 0, -1]]), route).tolist() == [0, 0, -1]


@pytest.mark.slow
def test_a_drive_s_split_is_the_same_at_any_match_radius(tmp_path):
    write_drive(tmp_path)

    def split(radius):
        data = DriveDataModule(tmp_path, truth=MatchRule(radius))
        (validation,), (test,) = data.validation_protocols(), data.test_protocols()
        assert validation.rule.radius == test.rule.radius == radius
        drives = *data.training_drives(), validation.database, validation.queries, test.database, test.queries
        return [drive.names.tolist() for drive in drives]

    assert split(2) == split(5) == split(10) == split(25)


@pytest.mark.slow
def test_trained_scans_are_refused_as_queries_after_their_poses_have_moved(towns, run, refusal):
    loops = "--data.first_query", 0, "--data.exclude_frames", 30
    options = "--config", "overlap_transformer_kitti", "--config", TINY, "--config", "variants/clav_protocol", *loops
    roles = "--data.train", "[3]", "--data.labels.negative_radius", 12
    checkpoint = Path(run("fit", *options, "--data.root", towns, *roles).strip()) / "checkpoints/best.ckpt"
    moved = Path(shutil.copytree(towns, "moved"))
    np.savetxt(moved / "poses/03.txt", np.loadtxt(moved / "poses/03.txt") + np.eye(12)[3] / 100)
    test = (
        "test",
        *options,
        "--data.root",
        moved,
        "--ckpt_path",
        checkpoint,
        "--data.train",
        "[4]",
        "--data.test",
        "[3]",
    )
    assert "trained or validated" in refusal(*test)
    assert json.loads(run(*test, "--data.allow_seen_queries", "true"))["trained_on_test_places"] is True


@pytest.mark.slow
def test_a_renamed_copy_of_a_drive_is_known_by_its_scans(towns, run, refusal, tmp_path):
    drive = kitti.read_drive(towns, "03")
    scans = [frame.points for frame in drive]
    options = "--config", "overlap_transformer_drive", "--config", TINY, "--data.gap", 15
    root = write_recording(tmp_path / "private", scans, drive.T_world_lidar)
    checkpoint = Path(run("fit", *options, "--data.root", root).strip()) / "checkpoints/best.ckpt"
    assert json.loads(run("test"))["trained_on_test_places"] is False
    assert b"private" not in checkpoint.read_bytes()

    test = "test", *options, "--ckpt_path", checkpoint, "--data.root"
    assert json.loads(run(*test, shutil.copytree(root, "same")))["trained_on_test_places"] is None
    (trained,) = DriveDataModule(root, gap=15).training_drives()
    excerpt = write_recording(tmp_path / "excerpt", [frame.points for frame in trained], trained.T_world_lidar)
    assert "trained or validated" in refusal(*test, excerpt)


@pytest.mark.slow
def test_results_on_a_drive_without_poses_are_marked_as_estimated(towns, run, caplog, monkeypatch):
    drive = kitti.read_drive(towns, "00")
    monkeypatch.setattr("placerec.datasets.recording.estimate_poses", lambda *_: drive.T_world_lidar)
    monkeypatch.setattr("datamodules.drive.corrected_odometry", lambda given: given)
    options = "--data.root", shutil.copytree(towns / "sequences/00/velodyne", "scans"), "--evaluation.yaw_queries", 0
    results = json.loads(run("test", "--config", "training_free_drive", *options))
    assert results["truth_estimated"] and "estimated" in results["truth"] and "no benchmark" in caplog.text
    assert "No benchmark." in next(Path("runs").glob("*/report.html")).read_text()
