"""The callbacks that keep a run's folder."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from placerec import runs

log = logging.getLogger("placerec")


class OnStart(Callback):
    """Calls a function once data and model are ready."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._pending = [function]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        while self._pending:
            self._pending.pop()()

    on_validation_start = on_test_start = on_predict_start = on_fit_start


class LastCheckpoint(ModelCheckpoint):
    def __init__(self, run: Path) -> None:
        path = runs.last_checkpoint(run)
        super().__init__(path.parent, path.stem, save_on_train_epoch_end=True, enable_version_counter=False)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """It has nothing to remember, and the stored paths may be another folder's."""


class BestCheckpoint(ModelCheckpoint):
    def __init__(self, run: Path, monitor: str) -> None:
        self.path = runs.best_checkpoint(run)
        super().__init__(self.path.parent, self.path.stem, monitor, mode="max", enable_version_counter=False)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Lightning would forget the best score of a run that has been moved, and replace its checkpoint."""
        path, score = self.format_checkpoint_name({}), state_dict["best_model_score"]
        if score is not None:
            here = {"dirpath": self.dirpath, "best_model_path": path, "kth_best_model_path": path}
            super().load_state_dict(state_dict | here | {"best_k_models": {path: score}})

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.best_k_models and trainer.global_step and not trainer.fast_dev_run:  # type: ignore[attr-defined]
            log.warning("Training ended before any validation, so best.ckpt holds the last weights.")
            trainer.save_checkpoint(self.path, weights_only=False)
