"""`test` with --export, --descriptors, --data.queries and further radii."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import placerec
from placerec.datasets import kitti

pytestmark = pytest.mark.slow

LOOPS = "--data.first_query", 0, "--data.exclude_frames", 5, "--data.truth.radius", 12
QUIET = "--evaluation.report", "false"
FIRST_STAGE = "recall@1", "recall@5", "f1_max", "auc", "auc_official", "queries"


@pytest.fixture
def demo(small_towns):
    return lambda method: ("--config", f"{method}_demo", "--data.root", small_towns, *LOOPS, *QUIET)


def first_stage(results, prefix=""):
    return {key: results[prefix + key] for key in FIRST_STAGE}


@pytest.mark.parametrize("method", ["training_free", "scan_context"])
def test_what_predict_writes_scores_as_the_method_does(method, demo, run):
    own, file = json.loads(run("test", *demo(method))), run("predict", *demo(method)).strip()
    stored = json.loads(run("test", *demo(method), "--descriptors", file))
    assert first_stage(stored) == first_stage(own) and stored["00/task"] == own["00/task"]
    assert (stored["method"], stored["descriptors"], stored["trained_on_test_places"]) == (method, file, None)


def test_exported_scans_and_truth_serve_other_code_in_any_weather(demo, run, refusal):
    experiment = *demo("overlap_transformer"), "--data.weather.fog", "heavy"
    assert run("test", *experiment, "--export", "frames") == "frames\n" and not Path("runs").exists()
    assert "already exists" in refusal("test", *experiment, "--export", "frames")
    protocol = np.load("frames/protocol.npz")
    assert set(protocol["drives"]) == {"kitti/00", "kitti/00@fog"}
    scans = (np.fromfile(f"frames/{file}", np.float32).reshape(-1, 4) for file in protocol["files"])
    theirs = {"descriptors": placerec.load().describe_batch(scans), **{k: protocol[k] for k in ("drives", "names")}}
    np.savez("theirs.npz", **{key: array[::-1] for key, array in theirs.items()})
    results = json.loads(run("test", *experiment, "--descriptors", "theirs.npz", "--evaluation.report", "true"))
    own = json.loads(run("test", *demo("training_free"), "--data.weather.fog", "heavy"))
    assert results["method"] == "theirs" and len(list(Path("runs").glob("*+descriptors/report.html"))) == 1
    for name in protocol["sets"]:
        assert first_stage(results, f"{name}/") == pytest.approx(first_stage(own, f"{name}/"))
        database, queries = (theirs["descriptors"][protocol[f"{name}/{side}"]] for side in ("database", "queries"))
        limits, matches = protocol[f"{name}/searchable"], protocol[f"{name}/matches"].tolist()
        counted = np.flatnonzero(protocol[f"{name}/has_match"])
        right = [[query, (database[: limits[query]] @ queries[query]).argmax()] in matches for query in counted]
        assert np.mean(right) == pytest.approx(results[f"{name}/recall@1"])

    is_clear = protocol["drives"] == "kitti/00"
    np.savez("clear.npz", **{key: array[is_clear] for key, array in theirs.items()})
    assert "such as kitti/00@fog" in refusal("test", *experiment, "--descriptors", "clear.npz")


def test_a_faulty_file_of_descriptors_is_refused(demo, run, refusal):
    good = dict(np.load(run("test", *demo("training_free"), "--export", "protocol.npz").strip()))
    good["descriptors"] = rows = good["T_world_lidar"][:, :2, 3]
    faults = {
        "without objects": {"names": good["names"].astype(object)},
        "N×D real numbers": {"descriptors": rows[:, 0]},
        "`names` must be text": {"names": good["names"][1:]},
        "only partly NaN": {"descriptors": rows * [1, np.nan]},
        "twice": {"names": np.repeat(good["names"][:1], len(rows))},
        "is not the protocol's": {"T_world_lidar": good["T_world_lidar"][::-1]},
        "Use a config of that method": {"distance": "scan_context"},
    }
    for message, change in faults.items():
        np.savez("theirs.npz", **good | change)
        assert message in refusal("test", *demo("training_free"), "--descriptors", "theirs.npz")
    assert "uses no weights" in refusal("test", *demo("training_free"), "--descriptors", "theirs.npz", "--untrained")
    assert not list(Path("runs").glob("*"))
    np.savez("theirs.npz", descriptors=rows, names=good["names"])
    assert json.loads(run("test", *demo("training_free"), "--descriptors", "theirs.npz"))["recall@1"] == 1


def test_further_radii_give_what_separate_tests_give(demo, run):
    experiment = "test", *demo("training_free"), "--data.truth.radius"
    together = json.loads(run(*experiment, 8, "--evaluation.radii", "[0.001, 40]"))
    alone = json.loads(run(*experiment, 40))
    for key in (*FIRST_STAGE, "recall@1_reranked"):
        assert together[f"{key}_within_40m"] == together[f"00/{key}_within_40m"] == alone[key]
    assert together["queries"] < alone["queries"] and together["00/task"] != alone["00/task"]
    assert together["queries_within_0.001m"] == 0 and "recall@1_within_0.001m" not in together


def test_one_drive_is_tested_against_another_in_the_same_world(small_towns, run, refusal):
    drive, paths = kitti.read_drive(small_towns, "00"), sorted(small_towns.glob("sequences/00/velodyne/*"))
    laps = dict(zip(("monday/lap", "friday/lap"), np.array_split(np.arange(len(drive)), 2), strict=True))
    for folder, frames in laps.items():
        Path(folder).mkdir(parents=True)
        for number, frame in enumerate(frames):
            shutil.copy(paths[frame], f"{folder}/{number}.bin")
        np.savetxt(f"{folder}/poses.txt", drive.T_world_lidar[frames, :3].reshape(-1, 12))
    experiment = "--config", "training_free_drive", "--data.root", "monday/lap", *LOOPS[4:], *QUIET, "--data.queries"
    results = json.loads(run("test", *experiment, "friday/lap"))
    assert (results["protocol"], results["queries"]) == ("two_drives", len(laps["friday/lap"]))
    assert results["recall@1_reranked"] > 0.8
    file = run("predict", *experiment, "friday/lap").strip()
    assert first_stage(json.loads(run("test", *experiment, "friday/lap", "--descriptors", file))) == first_stage(
        results
    )

    np.savetxt("shifted.txt", np.loadtxt("friday/lap/poses.txt") + 6 * np.eye(12)[3])
    assert "world frame" in refusal("test", *experiment, "friday/lap", "--data.query_poses", "shifted.txt")
    assert "is the database too" in refusal("test", *experiment, "monday/lap")
