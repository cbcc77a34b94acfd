"""Truncated, corrupt and vanished scans and images, through the real commands."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import placerec
from callbacks.scoring import Scorer
from datamodules.loading.loaders import loader_of
from tests.datamodules.layouts import long_route, write_poses
from tests.support.builders import TINY

TESTS = Path(__file__).parents[1]
LABELS = "--data.labels", '{"radius": 16, "negative_radius": 20}'
METHODS = {
    "overlap_transformer": ("-c", TINY),
    "clav": ("-c", TESTS / "configs/tiny_clav.yaml", "--data.weather", '{"rain": "light", "fog": null, "snow": null}'),
    "vggt_mpr": ("-c", TESTS / "configs/tiny_vggt_mpr.yaml"),
    "training_free": (),
}
BOUNDED = "recall@1", "recall@5", "recall@10", "recall@1%"


@pytest.fixture
def towns(small_towns, tmp_path):
    """Two laps of each: the first is the database, and the second queries it."""
    return Path(shutil.copytree(small_towns, tmp_path / "towns"))


@pytest.fixture
def config(towns, tmp_path):
    def config(method):
        settings = {"class_path": "datamodules.camera_demo.CameraDemoDataModule", "init_args": {"root": str(towns)}}
        (data := tmp_path / "laps.json").write_text(json.dumps({"data": settings}))
        return "-c", f"{method}_demo", "-c", data, *METHODS[method], *LABELS, "--data.truth.radius", 12

    return config


def files(towns, sequence, kind="velodyne"):
    return sorted((towns / "sequences" / sequence / kind).iterdir())


def truncate(*paths):
    for path in paths:
        os.truncate(path, 1001)
    return paths


def corrupt(path):
    path.write_bytes(np.random.default_rng(0).bytes(path.stat().st_size))
    return path


def vanish_after_setup(monkeypatch, path):
    monkeypatch.setattr("datamodules.base.loader_of", lambda *given: path.unlink(missing_ok=True) or loader_of(*given))
    return path


def mentions(caplog, path):
    return sum(str(path) in record.getMessage() for record in caplog.records)


def is_partial(metrics):
    """Of the sets that are there. The whole is partial anyway, for lack of the demo's other laps."""
    return any(value for key, value in metrics.items() if key.endswith("/partial"))


def require_no_gain(broken, whole):
    """For broken queries, which are misses."""
    assert broken["queries"] >= whole["queries"] and is_partial(broken)
    for key in [*BOUNDED, *(key for key in whole if key.endswith(("@1_reranked", "pose_success")))]:
        assert broken.get(key, 0) <= whole[key], key


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_each_method_trains_and_tests_past_broken_files(method, towns, config, run, caplog, monkeypatch):
    kind = "image_2" if method == "vggt_mpr" else "velodyne"
    if method != "training_free":
        bad = [*truncate(files(towns, "03")[0], files(towns, "02", kind)[0]), corrupt(files(towns, "03", kind)[7])]
        every_frame = "--data.sampling.places", 24, "--data.sampling.batches_per_epoch", 2
        folder = Path(run("fit", *config(method), *every_frame).strip())
        assert [mentions(caplog, path) for path in bad] == [1, 1, 1]
        assert all(weight.isfinite().all() for weight in placerec.load(folder / "checkpoints/last.ckpt").parameters())
    test = ("test", *config(method)) if method == "training_free" else ("test",)
    whole = json.loads(run(*test))
    assert (whole["unusable_frames"], is_partial(whole)) == (0, False) and whole["recall@5"] > 0

    tested = files(towns, "00", kind)
    bad = [*truncate(tested[-1]), corrupt(tested[-2]), vanish_after_setup(monkeypatch, tested[-3])]
    broken = json.loads(run(*test))
    assert [mentions(caplog, path) for path in bad] == [1, 1, 1]
    assert (broken["unusable_frames"], broken["queries"]) == (3, whole["queries"])
    require_no_gain(broken, whole)
    queries = min(count for key, count in whole.items() if key.endswith("queries"))
    assert broken["recall@5"] >= whole["recall@5"] - 3.001 / queries
    assert broken["unusable_files"] == ", ".join(sorted(map(str, bad)))


@pytest.mark.slow
def test_a_broken_database_frame_scores_like_an_absent_one_and_is_named(towns, config, run):
    arguments = *config("training_free"), "--evaluation.report", "false", "--data.truth.radius", 25
    (scan,) = truncate(files(towns, "00")[0])
    broken = json.loads(run("test", *arguments))
    assert broken["recall@1"] > 0.5 and broken["partial"] and broken["unusable_files"] == str(scan)
    saved = np.load(run("predict", *arguments).strip())
    assert np.isnan(saved["descriptors"]).any(axis=1).nonzero()[0].tolist() == [0]

    scan.unlink()
    absent = json.loads(run("test", *arguments))
    assert absent.keys() == broken.keys()
    assert [key for key in absent if absent[key] != broken[key] and "random" not in key] == [
        "unusable_frames",
        "unusable_files",
        "evening_rain/task",
    ]


@pytest.mark.slow
def test_the_report_is_written_despite_broken_frames(towns, config, run):
    truncate(files(towns, "00")[2], files(towns, "00")[-2])
    run("test", *config("overlap_transformer"), "--untrained", "--evaluation.report", "true")
    assert len(list(Path().glob("runs/*/report.html"))) == 1


@pytest.mark.slow
def test_fit_and_validate_score_a_broken_database_frame_alike(towns, config, run):
    truncate(files(towns, "02")[0])
    best = Path(run("fit", *config("overlap_transformer")).strip()) / "checkpoints/best.ckpt"
    validated = json.loads(run("validate"))
    assert validated["recall@1"] > 0 and validated["partial"]
    states = torch.load(best, weights_only=True)["callbacks"]
    score = next(state["best_model_score"] for key, state in states.items() if "val/recall@1" in key)
    assert score == pytest.approx(validated["recall@1"])


@pytest.mark.slow
def test_overlap_labels_and_truth_survive_broken_scans(towns, config, run, caplog):
    overlap = '{"radius": 16, "min_overlap": 0.05, "negative_radius": null}'
    (untrained,) = truncate(files(towns, "03")[3])
    run("fit", *config("overlap_transformer"), "--data.labels", overlap, "--data.truth", overlap)
    assert mentions(caplog, untrained) == 1  # although it has no positive, and so is in no batch
    whole = json.loads(run("test"))
    truncate(*files(towns, "00")[-4:])
    files(towns, "00")[-5].write_bytes(b"")
    broken = json.loads(run("test"))
    assert broken["queries"] == whole["queries"] and broken["unusable_frames"] == 5
    require_no_gain(broken, whole)


@pytest.mark.slow
def test_a_file_that_breaks_before_reranking_is_a_miss(towns, config, run, caplog, monkeypatch):
    arguments = "test", *config("training_free"), "--evaluation.verify", "true"
    whole, scan, rerank = json.loads(run(*arguments)), files(towns, "00")[-1], Scorer._rerank
    monkeypatch.setattr(Scorer, "_rerank", lambda *given: truncate(scan) and rerank(*given))
    broken = json.loads(run(*arguments))
    assert (broken["unusable_frames"], mentions(caplog, scan)) == (1, 1)
    assert broken["recall@20_reranked"] == pytest.approx(whole["recall@20_reranked"] - 1 / whole["queries"])
    assert broken["pose_success"] <= whole["pose_success"] and broken["recall@1"] == whole["recall@1"]


@pytest.mark.parametrize(("command", "sequence"), [("fit", "03"), ("validate", "02"), ("predict", "00")])
def test_many_broken_files_stop_the_run(command, sequence, towns, config, refusal):
    truncate(*files(towns, sequence)[::2])
    message = refusal(command, *config("overlap_transformer"), *(["--untrained"] if command != "fit" else []))
    assert "More than 5" in message and str(towns / "sequences" / sequence) in message and "\n" not in message


def test_a_fault_of_the_whole_dataset_still_stops_at_once(towns, config, refusal):
    calibration = towns / "sequences/00/calib.txt"
    calibration.write_text(calibration.read_text().replace("P2", "P0"))
    assert refusal("test", *config("vggt_mpr"), "--untrained").startswith(f"error: {calibration}: no P2")


@pytest.mark.slow
def test_ready_made_images_may_be_broken_but_not_given_to_a_method_for_points(tmp_path, run, refusal):
    (folder := tmp_path / "bev/05/imgs").mkdir(parents=True)
    positions, numbers = long_route()
    write_poses(folder.parent / "pose.txt", positions)
    for number in numbers:
        noise = np.random.default_rng(number).random((32, 32)) > 0.9
        Image.fromarray(noise.astype(np.uint8) * 255).save(folder / f"{number:06d}.png")
    assert "recognised as ready-made BEV" in run("check", tmp_path / "bev")
    os.truncate(first := folder / "000000.png", 60)
    assert str(first) in refusal("check", tmp_path / "bev")

    data = "--data.root", tmp_path / "bev", "--data.test", "[5]"
    assert json.loads(run("test", "-c", "training_free_kitti_bev", *data))["unusable_frames"] == 1
    for_points = {
        "model": {
            "class_path": "placerec.methods.overlap_transformer.OverlapTransformer",
            "init_args": {"image": {"height": 32}},
        },
        "data": {"class_path": "datamodules.kitti_bev.KittiBevDataModule"},
    }
    (tmp_path / "points.json").write_text(json.dumps(for_points))
    assert "needs points" in refusal("test", "-c", tmp_path / "points.json", "-c", TINY, *data, "--untrained")


@pytest.mark.slow
def test_broken_files_are_counted_across_workers_and_ranks(towns, config, run, tmp_path):
    def in_two_ranks():
        command = [sys.executable, TESTS.parent / "main.py", *arguments, "--data.num_workers", 2]
        command += ["--trainer.devices", 2, "--trainer.strategy", "ddp"]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, cwd=tmp_path)

    arguments = "test", *config("overlap_transformer"), "--untrained", "--data.batch_size", 1
    bad = truncate(*files(towns, "00")[2:7])
    finished = in_two_ranks()
    assert finished.returncode == 0, finished.stderr
    assert json.loads(finished.stdout) == pytest.approx(json.loads(run(*arguments)))
    assert [finished.stderr.count(str(path)) for path in bad] == [1] * 5

    truncate(files(towns, "00")[7])  # three for each rank
    finished = in_two_ranks()
    assert finished.returncode and "More than 5" in finished.stderr and "Traceback" not in finished.stderr
