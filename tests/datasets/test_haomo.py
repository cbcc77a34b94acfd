import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from datamodules.haomo import HaomoDataModule
from placerec.cli import main
from placerec.datasets import haomo
from placerec.errors import DataError
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.retrieval.matching import pair_overlaps

T_QUERY_DATABASE = pose(rotation_from_rpy(np.radians([0, 0, 90])), np.array([0, -100, 0]))


def write_archive(pose_file, scans, count, numbers):
    """Poses a metre apart along x, and scans whose one point tells their number."""
    for folder in (pose_file.parent, scans):
        folder.mkdir(parents=True, exist_ok=True)
    pose_file.write_text("".join(f"1 0 0 {x} 0 1 0 0 0 0 1 0\n" for x in range(count)))
    for number in numbers:
        np.float32([number, 1, 0, 51]).tofile(scans / f"{number}.bin")


def write_queries(root, poses="1-3", scans="1-3/scans", count=3, numbers=range(3)):
    write_archive(root / poses / "1-3.txt", root / scans, count, numbers)
    np.savetxt(root / poses / "transformation_bet_traj.txt", T_QUERY_DATABASE)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    root = tmp_path_factory.mktemp("simulated") / "haomo"
    main(["simulate", str(root), "--layout", "haomo"])
    yield root
    shutil.rmtree(root)


def test_combined_archive_splits_at_the_published_index(tmp_path):
    write_archive(tmp_path / "1-1and1-2.txt", tmp_path / "scans", 12_510, [2, 12_499, 12_500])
    forward, reverse = (haomo.read_drive(tmp_path, name) for name in haomo.list_drives(tmp_path))
    assert (forward.positions[:, 0].tolist(), forward.skipped) == ([2, 12_499], 12_498)
    assert (reverse.numbers.tolist(), reverse.skipped) == ([0], 9)
    np.testing.assert_allclose(reverse[0].points, [[12_500, 1, 0, 0.2]])
    (tmp_path / "scans/12500.bin").unlink()
    assert haomo.list_drives(tmp_path) == ["1-1"]


@pytest.mark.parametrize(("poses", "scans"), [("1-3", "1-3/scans"), ("", "scans_1_3"), ("query", "query/scans/scans")])
def test_queries_are_found_and_moved_into_the_database_frame(tmp_path, poses, scans):
    write_archive(tmp_path / "1-1and1-2/1-1and1-2.txt", tmp_path / "1-1and1-2/scans", 5, range(5))
    write_queries(tmp_path, poses, scans, numbers=[9, 10, 11])  # a whole archive pairs in order
    drive = haomo.read_drive(tmp_path, "1-3")
    assert drive.world == haomo.read_drive(tmp_path, "1-1").world
    np.testing.assert_allclose(drive.positions, [[100, 0, 0], [100, -1, 0], [100, -2, 0]], atol=1e-9)
    assert drive[1].points[0, 0] == 10


def test_incomplete_or_ambiguous_haomo_archives_are_refused(tmp_path):
    write_queries(tmp_path, "", "scans", numbers=[1, 7])
    with pytest.raises(DataError, match="3 poses do not fit the 2 scans"):
        haomo.read_drive(tmp_path, "1-3")
    (tmp_path / "transformation_bet_traj.txt").write_text("1 2 3\n")
    with pytest.raises(DataError, match="12 or 16 numbers"):
        haomo.read_drive(tmp_path, "1-3")
    (tmp_path / "transformation_bet_traj.txt").unlink()
    with pytest.raises(DataError, match="no transformation_bet_traj"):
        haomo.read_drive(tmp_path, "1-3")
    shutil.copy(tmp_path / "1-3.txt", tmp_path / "1-1and1-2.txt")
    with pytest.raises(DataError, match="cannot tell which scans"):
        haomo.read_drive(tmp_path, "1-1")


def test_a_users_drive_is_not_mistaken_for_haomo(tmp_path):
    write_archive(tmp_path / "poses.txt", tmp_path / "scans", 2, range(2))
    assert haomo.list_drives(tmp_path) == haomo.list_drives(tmp_path / "absent") == []


def test_queries_are_every_fifth_of_the_first_13500(tmp_path):
    write_archive(tmp_path / "1-1and1-2/1-1and1-2.txt", tmp_path / "1-1and1-2/scans", 12_501, [0, 12_500])
    write_queries(tmp_path, count=14_000, numbers=[0, 4, 5, 13_495, 13_500])
    data = HaomoDataModule(tmp_path)
    forward, reverse = data.test_protocols()
    assert (forward.database.name, reverse.database.name) == ("haomo/1-1", "haomo/1-2")
    assert (forward.queries.numbers.tolist(), forward.queries.skipped) == ([0, 5, 13_495], 2697)
    assert not data.lacks_test_data  # the long-term drives are not released
    assert [drive.name for drive in data.training_drives()] == ["haomo/1-1", "haomo/1-2"]


@pytest.mark.slow
def test_simulated_haomo_drives_are_aligned_with_each_other(simulated):
    for protocol, heading in zip(HaomoDataModule(simulated).test_protocols(), (1, -1, 1), strict=True):
        queries, database = protocol.queries, protocol.database
        nearest = np.linalg.norm(database.positions - queries.positions[2], axis=1).argmin()
        assert pair_overlaps(queries, database, np.array([[2, nearest]])) > 0.4
        assert queries.T_world_lidar[2, :3, 0] @ database.T_world_lidar[nearest, :3, 0] * heading > 0.9


@pytest.mark.slow
def test_the_haomo_config_scores_three_challenges_in_one_run(simulated, fit_and_test):
    metrics = fit_and_test("overlap_transformer_haomo", simulated)
    assert all(metrics[f"{name}/queries"] >= 10 for name in ("forward", "reverse", "long_term"))
    assert metrics["synthetic"] and not metrics["partial"]


@pytest.mark.slow
def test_a_checkpoint_trained_on_64_beams_can_be_tested_on_32(simulated, run, fit_and_test):
    run("simulate", "kitti", "--no-cameras", "--columns", 90)
    by_distance = "--data.labels.min_overlap", "null", "--data.truth.min_overlap", "null", "--data.labels.radius", 5
    fit_and_test("overlap_transformer_kitti", "kitti", *by_distance)
    checkpoint = next(Path("runs").rglob("best*.ckpt"))
    run("test", "--config", "overlap_transformer_haomo", "--data.root", simulated, "--ckpt_path", checkpoint)
    metrics = json.loads(max(Path("runs").rglob("metrics.json"), key=lambda path: path.stat().st_mtime).read_text())
    assert metrics["forward/queries"] >= 10 and metrics["forward/recall@20"] > 0
