"""`fit` on several CPU ranks against `fit` on one."""

import shutil
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.jobs import Job, tiny_fit
from tests.support.launching import srun

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_empty_folder")]

EXACT = "--trainer.precision", "64-true"
# For networks that need float32. Adam takes a full step even along a gradient that is only rounding.
GENTLE = "--trainer.precision", "32-true", "--model.optimization.learning_rate", "0.00001"
SIXTEEN_FRAMES = "--data.sampling.places", 8, "--data.sampling.positives", 1
THREE_FRAMES = "--data.sampling.one_query", "true", "--data.sampling.positives", 1


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def training_of(run):
    state = torch.load(Path(run, "checkpoints/last.ckpt"), weights_only=True)
    moments = state["optimizer_states"][0]["state"].values()
    state["gradients"] = torch.cat([each["exp_avg"].flatten() for each in moments])
    state["losses"] = [event.value for event in EventAccumulator(str(run)).Reload().Scalars("train/loss")]
    return state


def assert_same_experiment(arguments, ranks):
    arguments = *arguments, "--trainer.max_epochs", 2, "--trainer.log_every_n_steps", 1
    alone = training_of(Job(*arguments).output())
    run, *_ = [node.output() for node in srun(*arguments, nodes=ranks)]
    together = training_of(run)
    assert together["global_step"] == alone["global_step"] == 4
    assert together["lr_schedulers"] == alone["lr_schedulers"]
    print(
        "MEASURED",
        together["losses"],
        alone["losses"],
        (together["gradients"] - alone["gradients"]).norm() / alone["gradients"].norm(),
        max((together["state_dict"][k] - v).abs().max() for k, v in alone["state_dict"].items()),
    )
    assert together["losses"] == pytest.approx(alone["losses"], rel=1e-3)
    assert (together["gradients"] - alone["gradients"]).norm() < 0.02 * alone["gradients"].norm()
    torch.testing.assert_close(together["state_dict"], alone["state_dict"], atol=1e-4, rtol=1e-4)


def test_three_ranks_train_like_one_on_uneven_shares(small_towns):
    assert_same_experiment(tiny_fit("overlap_transformer", small_towns, *SIXTEEN_FRAMES, *EXACT), ranks=3)


def test_an_own_training_step_with_dropout_and_empty_scans_trains_on_two_ranks_as_on_one(small_towns):
    towns, own = Path(shutil.copytree(small_towns, "towns")), "tests.training.own_methods.WithOwnStep"
    for scan in sorted(towns.glob("sequences/03/velodyne/*.bin"))[::4]:
        scan.write_bytes(b"")
    assert_same_experiment(tiny_fit("overlap_transformer", towns, "--model", own), ranks=2)


@pytest.mark.parametrize(
    ("method", "options", "ranks"),
    [
        pytest.param("clav", GENTLE, 3, id="clav"),
        pytest.param("vggt_mpr", GENTLE, 2, id="vggt_mpr"),
        pytest.param("overlap_transformer", (*THREE_FRAMES, *EXACT), 4, id="more_ranks_than_frames"),
        pytest.param("overlap_transformer", ("--model", "tests.training.own_methods.WithDropout"), 2, id="dropout"),
    ],
)
def test_several_ranks_train_like_one(method, options, ranks, small_towns):
    assert_same_experiment(tiny_fit(method, small_towns, *options), ranks)


def test_inputs_of_varying_size_with_mined_negatives_train_on_two_ranks_as_on_one(small_towns):
    Path("own.yaml").write_text(
        "model: tests.training.own_methods.OnPoints\n"
        "data:\n  class_path: datamodules.demo.DemoDataModule\n"
        "  init_args: {sampling: {places: 4, batches_per_epoch: 2, mined_negatives: 2}, augmentation: {yaw: 180}}\n"
        "trainer: {accelerator: cpu}"
    )
    data = (
        "--data.root",
        small_towns,
        "--data.check_poses",
        "false",
        "--data.labels",
        "{radius: 16, negative_radius: 20}",
    )
    assert_same_experiment(("fit", "--config", "own.yaml", *data, *EXACT), ranks=2)
