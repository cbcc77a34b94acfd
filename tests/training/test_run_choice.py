"""Which run a test takes, and what it records of it."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import yaml

from placerec.cli import main
from tests.support.jobs import tiny_fit

RATE = "--model.optimization.learning_rate"
FITS = {"seed 1": ("--seed_everything", 1), "seed 2": ("--seed_everything", 2), "fast": (RATE, 0.01)}


@pytest.fixture(scope="module")
def options(small_towns):
    return tiny_fit("overlap_transformer", small_towns)[1:-2]


@pytest.fixture(scope="module")
def trained(options, tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("trained")):
        for settings in FITS.values():
            main([str(each) for each in ("fit", *options, "--trainer.max_steps", 2, *settings)])
    return folder / "runs"


@pytest.fixture
def runs(trained, run):
    """The runs of FITS in the working directory, trained in that order."""
    folders = shutil.copytree(trained, Path("runs")).glob("2*")
    return dict(
        zip(FITS, sorted(folders, key=lambda each: (each / "checkpoints/last.ckpt").stat().st_mtime_ns), strict=True)
    )


def scored_folders():
    return {path.parent for path in Path().glob("runs/*/metrics.json")}


def config_of(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "name"),
    [
        (("--seed_everything", 1), "seed 1"),
        (("--seed=2",), "seed 2"),
        (("--model.optimization", "{learning_rate: 0.01}"), "fast"),
        ((RATE, 0.003), "seed 2"),
        ((), "fast"),
    ],
)
def test_a_test_takes_the_newest_run_that_was_trained_with_the_typed_settings(typed, name, runs, options, run):
    run("test", *options, *typed)
    assert scored_folders() == {runs[name]}


@pytest.mark.slow
def test_an_overlay_chooses_a_run_as_typed_settings_do(runs, options, run):
    Path("seed.yaml").write_text("seed_everything: 1")
    run("test", *options, "--config", "seed.yaml")
    assert scored_folders() == {runs["seed 1"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "typed"),
    [
        ("test", "--seed_everything 9"),
        ("validate", "--model.network.descriptor_size 16"),
        ("predict", "--trainer.max_epochs 7"),
        ("test", "--data.augmentation.yaw 5.0"),
    ],
)
def test_settings_that_trained_no_run_are_refused_with_a_list_of_the_runs(command, typed, runs, options, refusal):
    first, *listed = refusal(command, *options, *typed.split()).splitlines()
    lines = {name: next(line for line in listed if str(folder) in line) for name, folder in runs.items()}
    assert typed in first and "--seed_everything 1" in lines["seed 1"] and f"{RATE} 0.01" in lines["fast"]


@pytest.mark.slow
def test_a_bare_test_does_not_take_the_newest_run_for_another_seed(runs, refusal):
    assert f"{runs['seed 1']}: --seed_everything 1" in refusal("test", "--seed_everything", 1)


@pytest.mark.slow
def test_a_bare_test_takes_the_run_that_differs_from_the_last_only_in_what_is_typed(runs, run, refusal):
    shutil.rmtree(runs["fast"])
    assert "was not trained" in refusal("test", "--config", runs["seed 2"] / "config.yaml", "--seed_everything", 1)
    assert json.loads(run("test", "--seed_everything", 1))["seed"] == 1
    assert scored_folders() == {runs["seed 1"]}


@pytest.mark.slow
def test_a_config_that_was_edited_since_does_not_take_the_old_run(options, run, refusal):
    (own := Path("own.yaml")).write_text("seed_everything: 1")
    run("fit", *options, "--config", own)
    own.write_text("seed_everything: 2")
    assert "was trained with --seed_everything 2" in refusal("test", *options, "--config", own)


@pytest.mark.slow
def test_a_run_is_tested_on_another_root_and_protocol_and_recorded_as_it_was_trained(runs, options, small_towns, run):
    Path("protocol.yaml").write_text("data: {init_args: {exclude_frames: 6, labels: {radius: 3.0}}}")
    root = shutil.copytree(small_towns, "elsewhere")
    run("test", *options, "--config", "protocol.yaml", "--data.root", root, "--seed_everything", 1)
    (folder,) = scored_folders()
    config = config_of(folder)
    assert config["ckpt_path"] == str(runs["seed 1"] / "checkpoints/best.ckpt")
    assert (config["trainer"]["max_steps"], config["data"]["init_args"]["labels"]["radius"]) == (2, 16)


@pytest.mark.slow
def test_a_setting_of_the_model_that_only_acts_in_a_test_needs_no_run_of_its_own(small_towns, run):
    options = tiny_fit("clav", small_towns)[1:-2]
    trained = Path(run("fit", *options).strip())
    run("test", *options, "--model.solver_steps", 2)
    (folder,) = scored_folders()
    assert folder != trained and config_of(folder)["model"]["init_args"]["solver_steps"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("is_in_its_run", [True, False])
def test_settings_that_a_checkpoint_overrides_are_not_recorded(is_in_its_run, runs, options, run):
    best = runs["seed 1"] / "checkpoints/best.ckpt"
    untrue = "--seed_everything", 9, RATE, 0.5, "--model.network.descriptor_size", 16, "--data.truth.radius", 13
    run("test", *options, *untrue, "--ckpt_path", best if is_in_its_run else shutil.copy(best, "."))
    (folder,) = scored_folders()
    config = config_of(folder)
    model = config["model"]["init_args"]
    assert (config["seed_everything"], model["network"]["descriptor_size"]) == (1, 32)
    assert model.get("optimization", {}).get("learning_rate") == (0.003 if is_in_its_run else None)
    again = json.loads(run("test", "--config", folder / "config.yaml"))
    assert again == json.loads((folder / "metrics.json").read_text())


@pytest.mark.slow
def test_training_from_a_checkpoint_refuses_another_network(runs, options, refusal):
    start = "--ckpt_path", runs["fast"] / "checkpoints/best.ckpt"
    message = refusal("fit", *options, *start, "--model.network.descriptor_size", 512)
    assert "has --model.network.descriptor_size 32" in message and len(list(Path().glob("runs/2*"))) == len(runs)


@pytest.mark.slow
def test_training_from_a_checkpoint_records_its_network_and_not_the_configs(runs, options, run):
    start = "--ckpt_path", runs["fast"] / "checkpoints/best.ckpt", "--trainer.max_steps", 1
    without_tiny = *options[:2], *options[4:], "--trainer.accelerator", "cpu", "--evaluation.report", "false"
    folder = Path(run("fit", *without_tiny, *start).strip())
    record = json.loads((folder / "training.json").read_text())
    assert record["settings"]["model"]["network"]["descriptor_size"] == 32
    assert run("fit", *without_tiny, *start, "--resume").strip() == str(folder)
    run("test", *without_tiny)
    assert scored_folders() == {folder}


@pytest.mark.slow
def test_a_root_whose_name_ends_in_help_is_no_request_for_help(runs, small_towns, run):
    assert json.loads(run("test", "--data.root", shutil.copytree(small_towns, "self_help")))["queries"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failing", "cause"),
    [
        ("--config overlap_transformer_kitti", "the dataset is not there"),
        ("--config no_such_config", "no such config"),
        ("--config overlap_transformer_kitti --data.colour red", "colour"),
    ],
)
def test_a_bare_test_after_a_failed_fit_names_it_and_the_way_to_the_older_run(failing, cause, runs, run, refusal):
    refusal("fit", *failing.split())
    message, best = refusal("test"), runs["fast"] / "checkpoints/best.ckpt"
    assert f"`fit {failing}`" in message and cause in message and f"test --ckpt_path {best}" in message
    run("test", "--ckpt_path", best)
    assert scored_folders() == {runs["fast"]}


@pytest.mark.slow
def test_a_bare_test_works_again_after_a_fit_that_succeeds_and_after_help(runs, options, run, refusal):
    refusal("fit", "--config", "no_such_config")
    folder = Path(run("fit", *options).strip())
    with pytest.raises(SystemExit):
        run("fit", "--help")
    run("test")
    assert scored_folders() == {folder}


@pytest.mark.slow
def test_a_bare_test_after_a_fit_that_saved_no_weights_is_refused(runs, options, run, refusal):
    folder = run("fit", *options, "--trainer.enable_checkpointing", "false").strip()
    assert f"{folder}, saved no weights" in refusal("test")
