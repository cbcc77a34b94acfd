"""Two ranks on this machine's loopback: started by Lightning, by torchrun, and with the variables that srun sets."""

import json
import shutil
from contextlib import chdir
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support.faults import fault
from tests.support.jobs import STEP, Job, assert_same_training, eventually, only_message, tiny_fit
from tests.support.launching import failure, one_node, output, srun, torchrun

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_empty_folder")]

TWO = "--trainer.devices", 2, "--trainer.strategy", "ddp"
SEVERAL_BATCHES = "--data.batch_size", 7
STAGES = {
    "setup": "datamodules.kitti.KittiDataModule.training_drives",
    "start": "placerec.training.lightning_cli.ExperimentCLI.parse_arguments",
    "training": STEP,
    "evaluation": "placerec.methods.base.Method.validation_step",
}


@pytest.fixture
def fit(small_towns):
    return tiny_fit("overlap_transformer", small_towns, *SEVERAL_BATCHES)


@pytest.fixture(scope="module")
def run_of_one_node(small_towns, tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("one_node")):
        return Path(output(one_node(*tiny_fit("overlap_transformer", small_towns, *SEVERAL_BATCHES, *TWO)))).absolute()


@pytest.mark.parametrize("launch", [srun, torchrun])
def test_two_nodes_give_the_results_of_one_node_with_two_ranks(launch, fit, run_of_one_node):
    folder = Path(output(launch(*fit)))
    assert_same_training(folder, run_of_one_node)
    metrics, descriptors = json.loads(output(launch("test"))), dict(np.load(output(launch("predict"))))
    assert list(Path("runs").iterdir()) == [folder]
    assert metrics == json.loads((folder / "metrics.json").read_text())

    shutil.copytree(run_of_one_node, Path("alone", run_of_one_node.name))
    alone = "--trainer.default_root_dir", "alone", "--trainer.devices", 1, "--trainer.strategy", "auto"
    assert metrics == json.loads(Job("test", *alone).output()) | {"checkpoint": metrics["checkpoint"]}
    np.testing.assert_equal(descriptors, dict(np.load(Job("predict", *alone).output())))


def test_a_requeued_job_goes_on_exactly(fit, run_of_one_node):
    log = failure(srun(*fit, "--resume", env=fault("kill", STEP, 3, rank=1)))
    assert "Rank 0 lost contact with another" in log and "Traceback" not in log
    folder = output(srun(*fit, "--resume"))
    assert_same_training(folder, run_of_one_node)
    assert output(srun(*fit, "--resume")) == folder and list(Path("runs").iterdir()) == [Path(folder)]


def test_a_run_that_appears_while_the_ranks_start_does_not_part_them(fit):
    older = output(srun(*fit))
    Job(*fit, "--seed_everything", 1, "--model.network.clusters", 2, "--trainer.default_root_dir", "aside").output()
    expected = output(srun("test"))
    nodes = srun("test", env=fault("pause", "placerec.training.ranks.Ranks.__enter__", rank=1))
    assert eventually(lambda: "Using the best" in (nodes[0].logs / "err").read_text() if Path("paused").exists() else 0)
    newer = Path(shutil.move(next(Path("aside").iterdir()), "runs"))
    (newer / "checkpoints/best.ckpt").touch()
    Path("paused").unlink()
    assert output(nodes) == expected and older in nodes[0].err


def test_two_nodes_make_the_demo_data_once():
    nodes = srun(*tiny_fit("overlap_transformer", "data/demo", "--trainer.max_epochs", 1, "--data.spacing", 10))
    assert Path(output(nodes), "checkpoints/best.ckpt").exists()
    assert list(Path("data").iterdir()) == [Path("data/demo")]


def assert_one_report(action, log):
    if action == "refuse":
        assert only_message(log).endswith("scan.bin: an expected failure.")
    elif action == "crash":
        assert log.count("Traceback") == log.count("ZeroDivisionError: an unexpected failure") == 1, log
    else:
        assert "Traceback" not in log, log


@pytest.mark.parametrize(
    ("action", "stage", "rank"),
    # Before the process group exists, only the launcher sees a rank other than 0 end.
    [case for case in product(("refuse", "crash", "kill"), STAGES, (0, 1)) if case[1:] != ("start", 1)],
)
def test_one_failing_node_ends_the_job(action, stage, rank, fit):
    assert_one_report(action, failure(srun(*fit, env=fault(action, STAGES[stage], rank=rank))))
    if stage in ("start", "setup") and action != "kill":
        assert not any(Path().glob("runs/*"))


@pytest.mark.parametrize(
    ("action", "stage", "rank"),
    [
        ("refuse", "training", 1),
        ("refuse", "start", 1),
        ("crash", "evaluation", 0),
        ("kill", "training", 0),
        ("kill", "start", 1),
    ],
)
def test_one_failing_rank_of_a_node_ends_the_job(action, stage, rank, fit):
    assert_one_report(action, failure(one_node(*fit, *TWO, env=fault(action, STAGES[stage], rank=rank))))


def test_a_rank_that_fails_as_it_starts_tells_the_launcher_and_says_why(fit):
    first, second = srun(*fit, env=fault("refuse", STAGES["start"], rank=1))
    try:
        assert second.message().endswith("on rank 1: scan.bin: an expected failure.")
    finally:
        first.kill()  # as `srun --kill-on-bad-exit` does


def test_ranks_that_are_still_starting_do_not_outlive_rank_0(fit):
    at = "lightning.pytorch.strategies.launchers._SubprocessScriptLauncher._call_children_scripts"
    assert_one_report("kill", failure(one_node(*fit, *TWO, env=fault("kill", at))))


def test_an_expected_failure_under_torchrun_is_named_once(fit):
    assert failure(torchrun(*fit, env=fault("refuse", STEP, rank=1))).count("an expected failure") == 1


def test_an_infinite_loss_on_another_rank_overwrites_no_checkpoint(fit):
    message = only_message(failure(srun(*fit, env=fault("make_infinite", STEP, 3, rank=1))))
    assert "on rank 1: Training diverged by step 3" in message
    assert [torch.load(path)["global_step"] for path in Path().glob("runs/*/checkpoints/*")] == [2, 2]


@pytest.mark.parametrize(
    "shell",
    [
        pytest.param({"PROCID": "0", "LOCALID": "0", "NODEID": "0"}, id="sbatch"),
        pytest.param({}, id="salloc"),
    ],
)
def test_a_command_without_srun_does_not_wait_for_the_jobs_other_tasks(shell, fit):
    job = {"JOB_ID": "7", "JOB_NAME": "fit", "NODELIST": "127.0.0.1", "NTASKS": "4", "NTASKS_PER_NODE": "4"} | shell
    alone = Job(*fit, "--trainer.max_epochs", 1, env={f"SLURM_{name}": value for name, value in job.items()})
    assert alone.output() and "Device: the CPU" in alone.err


def test_a_layout_that_would_hang_is_refused(fit, refusal, monkeypatch):
    assert "need a launcher" in refusal(*fit, "--trainer.num_nodes", 2)
    monkeypatch.setenv("SLURM_NTASKS", "2")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    assert "--ntasks-per-node" in refusal(*fit)
    assert not any(Path().glob("runs/*"))
