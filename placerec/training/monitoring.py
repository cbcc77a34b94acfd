"""The figure that chooses a run's best checkpoint."""

import difflib
import logging
import re
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import Tensor

from placerec.errors import ConfigError
from placerec.files import writing
from placerec.methods.interface import Evaluator, data_of
from placerec.training import runs
from placerec.training.lightning_internals import HookedCheckpoint, logged_in_training
from placerec.training.ranks import from_all_ranks

log = logging.getLogger("placerec")

_HOOKS_THAT_MAY_LOG = (
    *("validation_step", "on_validation_batch_end", "on_validation_epoch_end"),
    *("on_train_batch_start", "on_train_batch_end", "on_train_epoch_end"),
)
_HOOKS_THAT_MAY_READ = (
    *(name for name in dir(Callback) if name.startswith("on_")),
    "validation_step",
    "lr_scheduler_step",
)


def is_minimised(metric: str) -> bool:
    """Losses and errors are. What training logs is a loss, unless its name is that of a score."""
    name = metric.rpartition("/")[2]
    is_score = re.search("recall|precision|acc|f1|auc", name)
    return bool(re.search("loss|error", name) or (metric.startswith("train") and not is_score))


class BestCheckpoint(HookedCheckpoint):
    """It goes before `LastCheckpoint`: after a kill between the two, the epoch is repeated and nothing is lost."""

    def __init__(self, run: Path, monitor: str) -> None:
        self.path, self.last = runs.best_checkpoint(run), runs.last_checkpoint(run)
        mode = "min" if is_minimised(monitor) else "max"
        super().__init__(self.path.parent, self.path.stem, monitor, mode=mode, enable_version_counter=False)
        self._steps: list[Tensor] = []  # a training figure at each step of this epoch

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._steps = []

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        monitor = str(self.monitor)
        if monitor.startswith("train") and logged_in_training(trainer).get(monitor) is False:
            self._steps.append(trainer.callback_metrics[monitor].detach().float().clone())

    def own_metrics(self, trainer: Trainer) -> dict[str, Tensor]:
        """An epoch is judged by its mean loss. Lightning would take its last batch's."""
        return {str(self.monitor): trainer.strategy.reduce(torch.stack(self._steps).mean())} if self._steps else {}

    def state_dict(self) -> dict[str, Any]:
        """No paths: a run may be moved, and a checkpoint that is passed on should not show them."""
        return {"best_model_score": self.best_model_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        path, score = self.format_checkpoint_name({}), state_dict["best_model_score"]
        if score is not None:
            self.best_model_score = self.kth_value = score
            self.best_model_path = self.kth_best_model_path = path
            self.best_k_models = {path: score}

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.best_k_models and trainer.is_global_zero and self.last.exists():
            log.warning("Training ended before any validation, so best.ckpt holds the last weights.")
            with writing(self.path, runs.FULL_DISK_ADVICE) as scratch:
                shutil.copyfile(self.last, scratch)


class CheckMonitors(Callback):
    """Refuses to monitor what is never logged, before any weight has changed."""

    def __init__(self, evaluation: Callback) -> None:
        self._evaluation = evaluation
        self._unknown: list[str] = []  # monitors that only the first training step can vouch for
        self._keys: set[str] = set()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        if not isinstance(self._evaluation, Evaluator):
            return
        self._keys = self._evaluation.logged_keys(data_of(trainer))
        monitors = [each.monitor for each in callbacks if isinstance(each, ModelCheckpoint | EarlyStopping)]
        if any(map(_may_log_its_own, [pl_module, *callbacks])):
            return
        self._unknown = [monitor for monitor in monitors if monitor and monitor not in self._keys]
        for monitor in self._unknown:
            if monitor.startswith("val") or f"val/{monitor}" in self._keys:
                _refuse(monitor, self._keys)

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        while self._unknown:
            logged = {*logged_in_training(trainer), *trainer.callback_metrics}
            if not {monitor := self._unknown.pop(), monitor.removesuffix("_epoch").removesuffix("_step")} & logged:
                _refuse(monitor, self._keys | logged)


def watched_figures(trainer: Trainer, known: type[Callback]) -> set[str] | None:
    """The logged figures on which checkpoints, early stopping and schedulers depend, on any rank.

    None if a user's code runs in a hook, where it could read any. A callback of exactly the `known` class reads none.
    """
    callbacks = [each for each in trainer.callbacks if type(each) is not known]  # type: ignore[attr-defined]
    names = [getattr(each, "monitor", None) for each in (*callbacks, *trainer.lr_scheduler_configs)]
    for each in callbacks:
        if isinstance(each, ModelCheckpoint):  # It would put 0 into a file's name for a figure that is not logged.
            names += re.findall(r"\{(.*?)[:}]", each.filename or "")
    own: list[str | None] = [name for name in names if name]
    packages = {_package(type(each)) for each in callbacks}
    for hooked in (trainer.lightning_module, *callbacks):
        packages |= _packages_of_hooks(hooked, _HOOKS_THAT_MAY_READ)
    if packages - {"lightning", "placerec"}:
        own.append(None)
    everywhere = from_all_ranks(trainer, own)
    return None if None in everywhere else set(filter(None, everywhere))


def _package(code: object) -> str:
    return getattr(code, "__module__", "").partition(".")[0]


def _packages_of_hooks(hooked: object, names: Collection[str]) -> set[str]:
    return {_package(hook) for name in names if (hook := getattr(hooked, name, None))}


def _may_log_its_own(hooked: object) -> bool:
    """Whether a user's code runs where it could log a figure that nothing announces."""
    return bool(_packages_of_hooks(hooked, _HOOKS_THAT_MAY_LOG) - {"lightning", "placerec", "callbacks"})


def _refuse(monitor: str, logged: Collection[str]) -> None:
    nearest = difflib.get_close_matches(monitor, sorted(logged), 4, cutoff=0)
    raise ConfigError(f"{monitor} is not logged, so it cannot be monitored. The nearest are {', '.join(nearest)}.")
