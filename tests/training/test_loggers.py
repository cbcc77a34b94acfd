"""What a run's loggers are told, and where they write."""

import csv
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch.loggers import CSVLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data

from tests.support.jobs import tiny_fit

pytestmark = pytest.mark.slow

RATE = "model.optimization.learning_rate"


class AbsentLogger(CSVLogger):
    def __init__(self):
        raise ModuleNotFoundError("Requirement 'absent>=1' not met.")


@pytest.fixture
def fit(small_towns):
    return tiny_fit("overlap_transformer", small_towns)


def events_in(folder):
    return EventAccumulator(str(folder)).Reload()


def rows_in(folder):
    return list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))


def test_tensorboard_gets_the_settings_the_rate_and_both_of_clavs_losses_in_a_run_of_two_steps(small_towns, run):
    events = events_in(run(*tiny_fit("clav", small_towns, "--trainer.max_epochs", 1)).strip())
    loss, denoising, ranking = (
        events.Scalars(f"train/{name}")[-1].value for name in ("loss", "denoising", "smooth_ap")
    )
    assert loss == pytest.approx(denoising + ranking) and denoising > 0
    assert 0 < events.Scalars("lr-AdamW")[-1].value <= 0.002
    session = parse_session_start_info_plugin_data(events.PluginTagToContent("hparams")[SESSION_START_INFO_TAG])
    assert session.hparams[RATE].number_value == 0.002 and session.hparams["model.bev.size"].number_value == 42


def test_a_test_logs_into_its_run_at_the_step_of_its_checkpoint(fit, run):
    folder = Path(run(*fit).strip())
    run("test")
    events, step = events_in(folder), torch.load(folder / "checkpoints/best.ckpt")["global_step"]
    assert events.Scalars("test/recall@1")[-1].step == events.Tensors("test/00/pr_curve")[-1].step == step > 0


def test_several_loggers_write_inside_the_run_and_each_gets_the_settings_and_the_rate(fit, run):
    folder = Path(run(*fit, "--trainer.logger+=CSVLogger", "--trainer.logger+=TensorBoardLogger").strip())
    run("test")
    logs = folder / "lightning_logs"
    assert list(Path().iterdir()) == [Path("runs")] and list(Path("runs").iterdir()) == [folder]
    for each in (logs, logs / "version_0"):
        settings = yaml.safe_load((each / "hparams.yaml").read_text())
        assert (settings[RATE], settings["model.image.height"]) == (0.003, 32)
    assert {"lr-AdamW", "train/loss", "val/recall@1", "test/recall@1"} <= set(events_in(logs).Tags()["scalars"])
    assert {"lr-AdamW", "train/loss", "val/recall@1"} <= rows_in(logs / "version_0")[0].keys()
    assert int(rows_in(logs / "version_1")[0]["step"]) == torch.load(folder / "checkpoints/best.ckpt")["global_step"]


def test_a_logger_that_is_given_a_folder_writes_there(fit, run):
    run(*fit, "--trainer.logger", "CSVLogger", "--trainer.logger.save_dir", "logs")
    assert RATE in Path("logs/lightning_logs/version_0/hparams.yaml").read_text()


def test_a_run_needs_no_logger(fit, run):
    folder = Path(run(*fit, "--trainer.logger", "false").strip())
    run("test")
    assert (folder / "metrics.json").exists() and not any(folder.glob("events.*"))


def test_a_logger_that_is_not_installed_gets_one_message_and_leaves_no_run(fit, refusal):
    message = refusal(*fit, "--trainer.logger", f"{__name__}.AbsentLogger")
    assert "'absent>=1' not met" in message and "--trainer.logger true" in message and not any(Path().glob("*/*"))
