"""What chooses the best checkpoint."""

from pathlib import Path

import pytest
import torch
from lightning import Callback

from placerec.methods.overlap_transformer import OverlapTransformer
from tests.support.jobs import tiny_fit

pytestmark = pytest.mark.slow

# Two steps an epoch. The second epoch has the lowest mean, the third the lowest last step and the first the highest.
LOSSES = [5.0, 9.0, 1.0, 4.0, 8.0, 2.0]


class OwnFigure(Callback):
    def on_validation_epoch_end(self, trainer, pl_module):
        pl_module.log("val/heading_error", [3.0, 1.0, 2.0][trainer.current_epoch])


@pytest.fixture
def fit(small_towns):
    return tiny_fit("overlap_transformer", small_towns)


def best_epoch(folder):
    return torch.load(Path(folder.strip(), "checkpoints/best.ckpt"))["epoch"]


def test_a_monitored_loss_keeps_the_epoch_with_the_lowest_mean(fit, run, monkeypatch):
    def training_step(self, batch):
        loss = 0 * self(batch["inputs"]).sum() + LOSSES[self.global_step]
        self.log("train/loss", loss)
        return loss

    monkeypatch.setattr(OverlapTransformer, "training_step", training_step)
    assert best_epoch(run(*fit, "--monitor", "train/loss")) == 1


def test_an_error_that_a_users_callback_logs_is_minimised(fit, run):
    assert best_epoch(run(*fit, "--monitor", "val/heading_error", "--trainer.callbacks", f"{__name__}.OwnFigure")) == 1


@pytest.mark.parametrize(
    ("option", "meant"),
    [
        ("--monitor=val/recal@1", "val/recall@1"),
        ("--monitor=f1_max", "val/f1_max"),
        ("--monitor=train/los", "train/loss"),
        ("--trainer.callbacks={class_path: EarlyStopping, init_args: {monitor: val/acu}}", "val/auc"),
    ],
)
def test_a_misspelt_monitor_is_refused_before_any_optimiser_step(option, meant, fit, refusal, monkeypatch):
    steps = []
    monkeypatch.setattr(OverlapTransformer, "on_before_optimizer_step", lambda *arguments: steps.append(arguments))
    message = refusal(*fit, option)
    assert not steps and f"The nearest are {meant}" in message
