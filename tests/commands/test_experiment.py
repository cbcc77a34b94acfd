import json
import multiprocessing
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import placerec
from placerec.cache import cache_root
from placerec.datasets.synthetic import demo
from placerec.datasets.synthetic.layouts.kitti import write_sequence
from placerec.simulation.output import synthetic_dataset
from placerec.simulation.town import Town
from tests.support.builders import TINY, miniature_demo

MAIN = Path(__file__).parents[2] / "main.py"


@pytest.fixture(scope="module")
def towns(tmp_path_factory):
    """The demo's dataset in miniature, with an odd number of test frames."""
    root = miniature_demo(tmp_path_factory.mktemp("towns") / "towns", spacing=2.0)
    scans = sorted(root.glob("sequences/00/velodyne/*.bin"))
    if len(scans) % 2 == 0:
        scans[-1].unlink()
    return root


@pytest.fixture
def own_towns(towns, tmp_path):
    return Path(shutil.copytree(towns, tmp_path / "own"))


def tiny(root):
    return "--config", "overlap_transformer_demo", "--config", TINY, "--data.root", root, "--data.first_query", "0"


def in_a_new_process(*arguments):
    finished = subprocess.run([sys.executable, MAIN, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_fit_then_test_leaves_a_whole_run(towns, run, capsys):
    before = sorted(towns.rglob("*"))
    older = Path(run("fit", *tiny(towns)).strip())
    folder = Path(run("fit", *tiny(towns), "--trainer.max_epochs", 2, "--trainer.enable_progress_bar", "true").strip())
    printed = json.loads(run("test"))

    assert printed == json.loads((folder / "metrics.json").read_text())
    assert not (older / "metrics.json").exists()
    assert printed["synthetic"] and printed["queries"] > 50
    assert 0 < printed["recall@1"] == printed["00/recall@1"] <= printed["recall@5"] <= 1
    assert sorted(path.name for path in (folder / "checkpoints").iterdir()) == ["best.ckpt", "last.ckpt"]
    last = torch.load(folder / "checkpoints/last.ckpt", weights_only=True)
    assert (last["global_step"], last["placerec"]["format_version"]) == (4, 1)
    assert yaml.safe_load((folder / "config.yaml").read_text())["model"]["init_args"]["image"]["height"] == 32
    assert sorted(towns.rglob("*")) == before
    assert any(cache_root().glob("inputs/*/*.npy"))

    events = EventAccumulator(str(folder)).Reload()
    for name in ("recall@1", "recall@5", "recall@1%", "f1_max", "auc", "f1_max_official"):
        assert events.Scalars(f"test/{name}")[-1].value == pytest.approx(printed[name])
    assert len(events.Scalars("val/recall@1")) == 2
    right, wrong, _, missed, precision, recall = make_ndarray(events.Tensors("test/00/pr_curve")[-1].tensor_proto)
    assert recall[0] == pytest.approx(printed["recall@1"])
    assert (right + missed == printed["queries"]).all()
    assert precision[0] == pytest.approx(right[0] / (right[0] + wrong[0]))
    assert np.max(2 * precision * recall / (precision + recall + 1e-9)) == pytest.approx(printed["f1_max"], abs=0.02)

    assert json.loads(run("validate"))["recall@1"] == pytest.approx(
        max(e.value for e in events.Scalars("val/recall@1"))
    )
    saved = np.load(run("predict").strip())
    scan = placerec.read_scan(towns / f"sequences/00/velodyne/{saved['names'][7]}.bin")
    described = placerec.load(folder / "checkpoints/best.ckpt").describe(scan, exact=True)
    np.testing.assert_allclose(saved["descriptors"][7], described, atol=1e-5)


@pytest.mark.slow
def test_other_data_or_weights_never_overwrite_a_runs_metrics(towns, run):
    folder = Path(run("fit", *tiny(towns)).strip())
    own = json.loads(run("test"))
    assert json.loads(run("test", "--data.truth.radius", 20))["recall@1"] > own["recall@1"]
    assert json.loads(run("test", *tiny(towns), "--untrained")) != own
    run("test", "--ckpt_path", folder / "checkpoints/last.ckpt")
    run("test", "--trainer.limit_test_batches", 1)
    assert json.loads((folder / "metrics.json").read_text()) == own
    assert len(list(Path("runs").glob("*/metrics.json"))) == 5
    assert json.loads(run("test", *tiny(towns))) == own


@pytest.mark.slow
def test_a_moved_run_trains_for_longer_from_its_best_score(towns, run):
    folder = Path(run("fit", *tiny(towns)).strip())
    run("test")
    last = folder / "checkpoints/last.ckpt"
    state = torch.load(last, weights_only=True)
    best_state = next(value for key, value in state["callbacks"].items() if "val/recall@1" in key)
    best_state |= {"best_model_score": torch.tensor(2.0), "kth_value": torch.tensor(2.0), "dirpath": "/elsewhere"}
    torch.save(state, last)
    best = (folder / "checkpoints/best.ckpt").read_bytes()

    longer = Path(run("fit", "--ckpt_path", last, "--trainer.max_epochs", 3, "--data.batch_size", 9).strip())
    assert torch.load(longer / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 6
    assert (longer / "checkpoints/best.ckpt").read_bytes() == best
    assert (folder / "metrics.json").exists() and not (longer / "metrics.json").exists()
    for other in [(folder / "checkpoints/best.ckpt",), (last, "--model.margin", 0.1)]:
        anew = Path(run("fit", "--ckpt_path", *other).strip())
        assert torch.load(anew / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 2 and anew != folder


@pytest.mark.slow
def test_a_fit_that_never_validates_can_be_tested(towns, run):
    folder = Path(run("fit", *tiny(towns), "--trainer.max_steps", 1).strip())
    run("test")
    assert (folder / "metrics.json").exists() and (folder / "checkpoints/last.ckpt").exists()


@pytest.mark.slow
def test_a_config_never_takes_the_run_of_another_model(towns, run, refusal):
    run("fit", *tiny(towns), "--config", "variants/no_transformer")
    assert "no trained run" in refusal("test", *tiny(towns))
    assert json.loads(run("test", *tiny(towns), "--config", "variants/no_transformer", "-c", "variants/clav_protocol"))


@pytest.mark.slow
def test_queries_that_trained_the_checkpoint_are_refused(own_towns, run, refusal):
    run("fit", *tiny(own_towns))
    shutil.rmtree(own_towns / "sequences/00")
    other_split = "--config", "overlap_transformer_kitti", "--data.root", own_towns.rename("moved")
    other_split += "--ckpt_path", *Path().glob("runs/*/*/best.ckpt"), "--config", "variants/clav_protocol"
    for seen in ("[2]", "[3]"):
        roles = "--data.train", "[9]", "--data.validation", "[]", "--data.test", seen
        assert "trained or validated this checkpoint" in refusal("test", *other_split, *roles)
    assert json.loads(run("test", *other_split, *roles, "--data.allow_seen_queries", "true"))["queries"]


@pytest.mark.slow
def test_two_ddp_processes_give_exactly_the_metrics_of_one(towns, tmp_path, monkeypatch, run):
    two = "--trainer.devices", 2, "--trainer.strategy", "ddp"
    folder = Path(in_a_new_process("fit", *tiny(towns), "--data.batch_size", 7, *two).strip())
    of_two = json.loads(in_a_new_process("test"))
    assert list(Path("runs").iterdir()) == [folder]
    assert of_two == json.loads(run("test", "--trainer.devices", 1, "--trainer.strategy", "auto"))


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_after_a_validation_pass_train_the_same_weights(towns, run, start_method, monkeypatch):
    monkeypatch.setattr(
        multiprocessing.context._default_context, "_actual_context", multiprocessing.get_context(start_method)
    )
    options = *tiny(towns), "--trainer.max_epochs", 2, "--trainer.num_sanity_val_steps", 1
    folders = [Path(run("fit", *options, "--data.num_workers", workers).strip()) for workers in (0, 2)]
    torch.testing.assert_close(
        *(placerec.load(f / "checkpoints/last.ckpt").state_dict() for f in folders), atol=0, rtol=0
    )


@pytest.mark.slow
def test_diverged_weights_are_never_saved(towns, refusal):
    assert "diverged" in refusal("fit", *tiny(towns), "--model.optimization.learning_rate", "1e+30")
    assert not any(Path().glob("runs/*/checkpoints/*"))


@pytest.mark.slow
def test_training_learns(run, tmp_path):
    """The miniature cannot show this: in its one block, random weights score 0.3 to 0.5, much as trained ones do."""
    with synthetic_dataset(tmp_path / "whole") as folder:
        for sequence in ("02", "03"):
            write_sequence(folder, sequence, Town(int(sequence)), demo.SENSOR.projection, spacing=2.0)
    network = '{"token_width": 32, "feature_width": 64, "clusters": 16, "descriptor_size": 128}'
    options = *tiny(tmp_path / "whole"), "--model.network", network
    untrained = json.loads(run("validate", *options, "--untrained"))
    run("fit", *options, "--data.sampling.places", 24, "--data.sampling.batches_per_epoch", 80)
    assert json.loads(run("validate"))["recall@1"] > untrained["recall@1"] + 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overlay", "setting"),
    [("one_query", "one_query: true"), ("paper_overlap", "denominator: smaller"), ("no_transformer", "blocks: 0")],
)
def test_each_overlay_trains_and_is_recorded(towns, run, overlay, setting):
    labels = "--data.labels", '{"min_overlap": 0.3, "negative_radius": null}'
    folder = Path(run("fit", *tiny(towns), *labels, "--config", f"variants/{overlay}").strip())
    assert setting in (folder / "config.yaml").read_text() and (folder / "checkpoints/best.ckpt").exists()


@pytest.mark.slow
def test_a_users_folder_trains_and_tests(towns, fit_and_test, tmp_path):
    from placerec.datasets import kitti

    shutil.copytree(towns / "sequences/03/velodyne", tmp_path / "mine/scans")
    np.savetxt(tmp_path / "mine/poses.txt", kitti.read_drive(towns, "03").T_world_lidar[:, :3].reshape(-1, 12))
    metrics = fit_and_test("overlap_transformer_drive", "mine", "--data.gap", 10, "--model.image.height", "null")
    assert metrics["revisits/queries"] == metrics["queries"] > 10
    image = placerec.load(next(Path("runs").glob("*/checkpoints/best.ckpt"))).image_settings
    assert (image.height, image.fov_up, image.fov_down) == (32, 15, -17)


@pytest.mark.slow
def test_nan_points_change_nothing_and_empty_scans_are_misses(own_towns, run, caplog):
    run("fit", *tiny(own_towns))
    clean = json.loads(run("test"))
    scans = sorted(own_towns.glob("sequences/00/velodyne/*.bin"))
    for scan in scans[::3]:
        scan.write_bytes(scan.read_bytes() + np.full((50, 4), np.nan, np.float32).tobytes())
    assert json.loads(run("test")) == clean

    for scan in scans[:-1]:
        scan.write_bytes(b"")
    emptied = json.loads(run("test"))
    assert (emptied["recall@20"], emptied["queries"], emptied["partial"]) == (0, clean["queries"], True)
    assert f"scan {scans[0].stem} has no valid points" in caplog.text

    for scan in sorted(own_towns.glob("sequences/03/velodyne/*.bin"))[::2]:
        scan.write_bytes(b"")
    weights = placerec.load(Path(run("fit", *tiny(own_towns)).strip(), "checkpoints/last.ckpt")).parameters()
    assert all(weight.isfinite().all() for weight in weights)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("test", "no trained run"),
        ("test --config overlap_transformer_kitti", "no trained run of overlap_transformer_kitti"),
        ("fit", "needs a config"),
        ("fit --config nothing", "no such config"),
        ("fit --config overlap_transformer_kitti", "data/kitti: the dataset is not there"),
        ("fit --config overlap_transformer_drive --data.root nowhere", "nowhere"),
        ("fit --config overlap_transformer_kitti --data.colour red", "colour"),
        ("fit --config overlap_transformer_kitti --data.truth.radius -1", "radius must be above 0"),
        ("fit --config overlap_transformer_kitti --data.validation [0]", "one role only"),
        ("fit --config overlap_transformer_kitti --trainer.accelerator abacus", "abacus"),
        ("test --config overlap_transformer_kitti --ckpt_path gone.ckpt", "no such checkpoint"),
    ],
)
def test_slips_get_one_message_and_leave_nothing_behind(refusal, arguments, cause):
    message = refusal(*arguments.split())
    assert cause in message and message.count("\n") <= 1
    assert not any(Path().glob("*/*"))


def test_help_imports_no_torch():
    code = "import sys, placerec.cli\ntry: placerec.cli.main(['--help'])\nfinally: assert 'torch' not in sys.modules"
    assert "simulate" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
