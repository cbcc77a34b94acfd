"""Validating only a part during `fit` changes no figure that is logged."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from callbacks.retrieval import RetrievalEvaluation
from datamodules.base import PlaceDataModule
from datamodules.loading.training_batches import Sampling
from placerec.methods.base import Method
from placerec.methods.preprocessing import Preprocessor
from placerec.retrieval.matching import MatchRule
from placerec.retrieval.protocol import Protocol
from tests.support.builders import along, drive_through
from tests.support.jobs import tiny_fit
from tests.support.launching import one_node, output

pytestmark = pytest.mark.usefixtures("in_empty_folder")

RULE = MatchRule(radius=3.0)
FRAMES = 30  # Of each validation drive. It turns back at frame 15, and leaves its path for good after frame 20.


class Position(Preprocessor):
    """The frame's position with an error, so that some queries are answered wrongly."""

    cacheable = False

    def __call__(self, frame):
        return (frame.T_world_lidar[:2, 3] / 20 + frame.points[0, :2] / 100 + frame.time / 50).astype(np.float32)


class Locator(Method):
    name = "locator"
    plateau_on = None

    def stored_settings(self):
        return {}

    def rebuild(self, settings):
        self.preprocess, self.network, self.described = Position(), nn.PReLU(), 0

    def forward(self, inputs):
        self.described += 0 if self.training else len(inputs)
        return self.network(inputs)

    def training_step(self, batch):
        self.log("train/loss", loss := 0 * self(batch["inputs"]).sum())
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters())
        plateau = {"scheduler": torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer), "monitor": self.plateau_on}
        return {"optimizer": optimizer} | ({"lr_scheduler": plateau} if self.plateau_on else {})


class TwoLoops(PlaceDataModule):
    def __init__(self):
        super().__init__(".", RULE, RULE, sampling=Sampling(2, batches_per_epoch=1), check_poses=False, num_workers=0)

    def training_drives(self):
        return [drive_through(along((0, 0), (40, 0), step=2))]

    def test_protocols(self):
        return []

    def validation_protocols(self):
        path = along((0, 0), (30, 0), (20, 0), (20, 20), step=2)
        first, second = drive_through(path, "a"), drive_through(1.1 * path, "b")
        sets = [Protocol.loop_closure(each.name, each, RULE, exclude_frames=2) for each in (first, second)]
        return [replace(each, weather=weather) for each, weather in zip(sets, ("clear", "fog"), strict=True)]


def fit(*callbacks, model=None, **options):
    """The figures that validation logged, the number of frames that it described, and the trainer."""
    model = model or Locator()
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False, "num_sanity_val_steps": 0}
    callbacks = [RetrievalEvaluation(report=False, **options), *callbacks]
    trainer = Trainer(accelerator="cpu", max_epochs=1, callbacks=callbacks, **quiet)
    trainer.fit(model, datamodule=TwoLoops())
    figures = {key: float(value) for key, value in trainer.callback_metrics.items() if key.startswith("val")}
    return figures, model.described, trainer


def best(monitor="val/recall@1", **options):
    return ModelCheckpoint(monitor=monitor, **options)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    figures, described, _ = fit(best(dirpath=tmp_path_factory.mktemp("whole")), full_validation=True)
    assert described == 2 * FRAMES and 0 < figures["val/recall@1"] < 1
    return figures


@pytest.mark.parametrize(
    ("monitor", "max_frames", "absent"),
    [
        ("val/recall@1", 44, {"val/auc", "val/a/f1_max", "val/b/partial"}),
        ("train/loss", 44, {"val/auc"}),
        ("val/recall@1%", 44, {"val/auc"}),
        ("val/adverse/recall@5", 22, {"val/recall@1", "val/clear/recall@1", "val/a/recall@1", "val/b/auc"}),
        ("val/a/f1_max", FRAMES, {"val/f1_max", "val/recall@1", "val/b/f1_max"}),
        ("val/auc", 2 * FRAMES, set()),
    ],
)
def test_a_figure_is_that_of_the_whole_validation_or_is_left_out(monitor, max_frames, absent, whole):
    figures, described, _ = fit(best(monitor))
    assert figures.items() <= whole.items() and monitor.replace("train/loss", "val/recall@1") in figures
    assert described <= max_frames and absent <= whole.keys() - figures.keys()


class OwnStop(Callback):
    def on_validation_end(self, trainer, pl_module):
        trainer.should_stop = bool(trainer.callback_metrics["val/auc"] > 0.9)


class OnPlateau(Locator):
    plateau_on = "val/auc"


class OwnHook(Locator):
    def on_train_epoch_end(self):
        self.auc = self.trainer.callback_metrics["val/auc"]


@pytest.mark.parametrize(
    "reader",
    [
        lambda: fit(best(), EarlyStopping("val/auc")),
        lambda: fit(best(filename="{val/auc:.2f}", auto_insert_metric_name=False)),
        lambda: fit(best(), OwnStop()),
        lambda: fit(best(), LambdaCallback(on_validation_end=OwnStop().on_validation_end)),
        lambda: fit(best(), model=OnPlateau()),
        lambda: fit(best(), model=OwnHook()),
        fit,  # A program that monitors nothing validates in order to see the figures.
    ],
    ids=["early stopping", "file name", "own callback", "lambda", "scheduler", "own hook", "no monitor"],
)
def test_whatever_reads_a_figure_gets_it(reader, whole):
    assert reader()[0] == whole


def test_validate_gives_everything_after_a_fit_that_did_not(whole):
    figures, _, trainer = fit(best())
    (validated,) = trainer.validate(trainer.lightning_module, datamodule=trainer.datamodule, verbose=False)
    assert len(figures) < len(whole) and validated == whole


@pytest.mark.slow
def test_two_ranks_log_the_recall_that_validate_gives_and_draw_no_precision(small_towns, run):
    options = "--data.weather.fog", "light", "--data.batch_size", 7, "--evaluation.report", "true"
    two = "--trainer.max_epochs", 1, "--trainer.devices", 2, "--trainer.strategy", "ddp"
    events = EventAccumulator(output(one_node(*tiny_fit("overlap_transformer", small_towns, *options, *two)))).Reload()
    logged = {tag.removeprefix("val/"): events.Scalars(tag) for tag in events.Tags()["scalars"] if "val/" in tag}
    assert {"recall@1", "02/fog/recall@5"} <= logged.keys() and "auc" not in logged
    assert "val/recall_at_n" in events.Tags()["images"] and "val/precision_recall" not in events.Tags()["images"]
    assert not any("pr_curve" in tag for tag in events.Tags()["tensors"])
    validated = json.loads(run("validate", "--trainer.devices", 1, "--trainer.strategy", "auto"))
    assert {key: each[-1].value for key, each in logged.items()} == pytest.approx(
        {key: validated[key] for key in logged}
    )
