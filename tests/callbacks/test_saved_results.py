"""What `test` and `validate` say of a result, and what they keep."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from placerec.datasets import kitti
from placerec.localization.scoring import Verifier
from placerec.retrieval.reranking import Reranking
from tests.support.builders import TINY, miniature_demo

pytestmark = pytest.mark.slow

LOOPS = "--data.first_query", 0, "--data.exclude_frames", 30


@pytest.fixture(scope="module")
def towns(tmp_path_factory):
    return miniature_demo(tmp_path_factory.mktemp("results") / "towns", spacing=4.0)


def tiny(root):
    return "--config", "overlap_transformer_demo", "--config", TINY, "--data.root", root, *LOOPS


def test_a_result_says_what_was_measured_and_validate_keeps_its_own(towns, run):
    folder = Path(run("fit", *tiny(towns), "--seed_everything", 7).strip())
    tested, validated = json.loads(run("test")), json.loads(run("validate"))
    labels = {
        "method": "overlap_transformer",
        "checkpoint": str(folder / "checkpoints/best.ckpt"),
        "seed": 7,
        "version": version("placerec"),
        "dataset": "demo",
        "protocol": "loops",
        "truth": "within 5 m",
        "truth_estimated": False,
        "synthetic": True,
        "trained_on_test_places": False,
    }
    assert {key: tested[key] for key in labels} == labels == {key: validated[key] for key in labels}
    assert 0 < tested["recall@1_random"] < tested["recall@5_random"] < 0.5
    assert json.loads((folder / "metrics.json").read_text()) == tested
    assert json.loads((folder / "validation/metrics.json").read_text()) == validated != tested
    assert np.load(folder / "validation/candidates.npz")["02/has_match"].sum() == validated["queries"]


def test_untrained_weights_are_known_by_their_seed(towns, run):
    results = json.loads(run("test", *tiny(towns), "--untrained", "--seed_everything", 3))
    assert (results["checkpoint"], results["seed"], results["trained_on_test_places"]) == (None, 3, False)


def test_the_saved_candidates_and_curves_give_the_metrics_again(towns, run):
    results = json.loads(
        run("test", "-c", "training_free_demo", "--data.root", towns, *LOOPS, "--evaluation.report=false")
    )
    (folder,) = Path("runs").iterdir()
    saved, curves = np.load(folder / "candidates.npz"), np.load(folder / "curves.npz")
    positions = kitti.read_drive(towns, "00").positions[:, :2]
    queries, database = (positions[saved[f"00/{side}"].astype(int)] for side in ("queries", "database"))
    has_match = saved["00/has_match"]
    for stage in ("", "_reranked"):
        candidates = saved[f"00/candidates{stage}"][has_match]
        metres = np.linalg.norm(queries[has_match, None] - database[candidates], axis=2)
        correct = saved[f"00/correct{stage}"][has_match]
        assert (correct == ((metres < 5) & (candidates >= 0))).all()
        assert correct[:, 0].mean() == pytest.approx(results[f"recall@1{stage}"])
        assert curves[f"00/recall_at_n{stage}"][[0, 4]] == pytest.approx(
            [results[f"recall@{n}{stage}"] for n in (1, 5)]
        )
    precision, recall = curves["00/precision"], curves["00/recall"]
    assert (2 * precision * recall / (precision + recall)).max() == pytest.approx(results["f1_max"])


def test_a_second_test_with_other_metrics_keeps_the_first_one_s_files(towns, run):
    root = Path(shutil.copytree(towns, "own"))
    folder = Path(run("fit", *tiny(root)).strip())
    run("test", "--evaluation.report", "true", "--evaluation.yaw_queries", 0)
    names = "metrics.json", "report.html", "candidates.npz", "curves.npz"
    first = {name: (folder / name).read_bytes() for name in names}
    run("test")
    assert not (folder / "earlier").exists()

    (root / "sequences/00/velodyne/000090.bin").unlink()
    assert json.loads(run("test"))["partial"] and not (folder / "report.html").exists()
    assert {path.name: path.read_bytes() for path in folder.glob("earlier/*/*")} == first


def test_verify_scores_a_set_in_which_no_query_gets_a_pose(towns, run, monkeypatch):
    def without_a_pose_in_clear_weather(self, query, database, candidates, distances):
        is_clear = np.array_equal(query.points, database[int(query.name)].points)
        return Reranking(-distances, None if is_clear else np.eye(4))

    monkeypatch.setattr(Verifier, "__call__", without_a_pose_in_clear_weather)
    options = "--untrained", "--evaluation.verify", "true", "--data.weather.fog", "heavy", "--evaluation.report", "true"
    results = json.loads(run("test", *tiny(towns), *options, "--evaluation.yaw_queries", 0))
    assert results["00/clear/pose_success"] == 0 and "00/clear/translation_error" not in results
    assert results["pose_success"] == results["00/fog/pose_success"] / 2
    assert results["translation_error"] == results["00/fog/translation_error"]
