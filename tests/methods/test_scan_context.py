import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from placerec.datasets import kitti
from placerec.datasets.drive import Frame
from placerec.errors import ConfigError
from placerec.geometry.transforms import rotation_from_rpy
from placerec.methods.scan_context import PolarGrid
from placerec.methods.scan_context_module import ScanContext
from placerec.retrieval.index import NOTHING, search
from tests.support.jobs import Job

LOOPS = "--data.first_query", 0, "--data.exclude_frames", 5, "--data.truth.radius", 12
QUIET = "--evaluation.report", "false"


def by_definition(first, second):
    """Equations 5 and 6 of the paper, one shift and one sector at a time."""
    means = []
    for shift in range(first.shape[1]):
        pairs = [(a, b) for a, b in zip(first.T, np.roll(second, shift, axis=1).T, strict=True) if a.any() and b.any()]
        means.append(np.mean([1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs]) if pairs else 1)
    return min(means)


@pytest.mark.parametrize("sectors", [8, 9])
def test_the_distance_is_the_paper_s(sectors):
    rng = np.random.default_rng(0)
    contexts = np.float32(rng.random((7, 4, sectors)) * (rng.random((7, 1, sectors)) < 0.6))
    expected = [by_definition(a, b) for a, b in product(contexts[:3], contexts)]
    rows = contexts.reshape(7, -1)
    assert PolarGrid(4, sectors).distances(rows[:3], rows).ravel() == pytest.approx(expected, abs=1e-5)


def test_a_bin_holds_its_greatest_height():
    points = np.float32([[5, 1, 1, 0], [6, 1, 3, 0], [-1, -15, -1, 0], [-5, 1, -4, 0], [30, 0, 9, 0]])
    assert PolarGrid(2, 4, max_range=20)(Frame(points)).reshape(2, 4).tolist() == [[5, 0, 0, 0], [0, 0, 1, 0]]


def test_search_by_an_own_distance_keeps_to_the_searchable_frames_that_have_a_descriptor():
    def along_x(queries, database):
        assert not np.isnan(queries).any() and not np.isnan(database).any()
        return np.abs(queries[:, :1] - database[:, 0]) - 1

    database = np.float32([[4, 0], [np.nan, np.nan], [1, 50], [0, 0]])
    queries = np.float32([[0, 0], [np.nan, np.nan]])
    found = search(database, queries, np.array([3, 4]), 3, distance=along_x)
    assert found.indices.tolist() == [[2, 0, NOTHING], [NOTHING] * 3]
    assert found.distances[0].tolist() == [0, 3, np.inf]


@pytest.mark.parametrize(("answer", "fault"), [(np.zeros(2), "shape"), (np.full((2, 2), np.nan), "not finite")])
def test_a_distance_that_gives_no_number_for_each_pair_is_refused(answer, fault):
    with pytest.raises(ConfigError, match=fault):
        search(np.eye(2, dtype="f4"), np.eye(2, dtype="f4"), np.array([2, 2]), 1, distance=lambda *_: answer)


def test_test_the_yaw_sweep_and_predict_use_the_own_distance(small_towns, run, monkeypatch):
    sweeps = []
    monkeypatch.setattr("callbacks.report.Report.html", lambda report: sweeps.append(report.sweep) or b"")
    experiment = "--config", "scan_context_demo", "--data.root", small_towns, *LOOPS
    results = json.loads(run("test", *experiment, "--evaluation.yaw_queries", 1000))
    saved = np.load(next(Path("runs").glob("*/candidates.npz")))
    predicted = np.load(run("predict", *experiment).strip())
    assert predicted["distance"] == results["method"] == "scan_context"
    by_name = dict(zip(predicted["names"], predicted["descriptors"].reshape(-1, 20, 60), strict=True))
    best = by_name[saved["00/queries"][-1]], by_name[saved["00/database"][saved["00/candidates"][-1, 0]]]
    assert saved["00/distances"][-1, 0] == pytest.approx(by_definition(*best), abs=1e-5)
    # A turn of 30° is five whole sectors. Only a point on a sector's edge can change the context.
    assert sweeps[0].recalls == pytest.approx(results["recall@1"], abs=1.5 / results["queries"])


@pytest.mark.slow
def test_a_sensor_on_its_side_scores_as_an_upright_one(small_towns, run):
    drive, recalls = kitti.read_drive(small_towns, "00"), []
    for roll in (0, np.pi / 2):
        R_sensor_level = rotation_from_rpy(np.array([roll, 0, 0]))
        (folder := Path("drive")).mkdir()
        for frame in drive:
            np.save(folder / f"{frame.name}.npy", np.float32(frame.points[:, :3] @ R_sensor_level.T))
        poses = drive.T_world_lidar[:, :3].copy()
        poses[..., :3] = poses[..., :3] @ R_sensor_level.T
        np.savetxt(folder / "poses.txt", poses.reshape(-1, 12))
        results = json.loads(run("test", "--config", "scan_context_drive", "--data.root", folder, *LOOPS[4:], *QUIET))
        recalls.append(results["auc"])
        shutil.rmtree(folder)
    assert recalls[1] == pytest.approx(recalls[0], abs=0.05)


@pytest.mark.slow
@pytest.mark.usefixtures("in_empty_folder")
def test_two_ranks_give_the_results_of_one(small_towns, run):
    experiment = "test", "--config", "scan_context_demo", "--data.root", small_towns, *LOOPS, *QUIET
    two = Job(*experiment, "--trainer.devices", 2, "--trainer.strategy", "ddp", "--data.batch_size", 7, program=())
    assert json.loads(two.output()) == json.loads(run(*experiment))


@pytest.mark.slow
def test_it_finds_four_of_five_real_revisits_in_reverse(shared, run):
    results = json.loads(run("test", "--config", "scan_context_drive", "--data.root", shared / "nclt_drive", *QUIET))
    assert results["recall@1"] == pytest.approx(0.80, abs=0.01)


@pytest.mark.parametrize("exact", [False, True])
def test_a_method_without_weights_describes_a_scan(exact):
    assert ScanContext(2, 4, 20.0).describe(np.float32([[6, 1, 3]]), exact=exact).max() == pytest.approx(5)
