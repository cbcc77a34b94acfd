"""Telling the user what `fit` runs on, and how long it will take."""

import logging
import math
import sys
from time import perf_counter
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from torch import Tensor
from tqdm import tqdm

from placerec.methods.interface import data_of

log = logging.getLogger("placerec")

_DAY = 86_400
_STEPS_TO_TIME, _SECONDS_TO_TIME = 5, 20  # whichever comes first
_LONG_FIRST_STEP = 120  # seconds; more than warming up explains
_FRAMES_WORTH_A_TRIAL = 16  # with fewer in a batch, its first step is over about as soon as a trial
_PRECISIONS = {"32-true": "float32", "64-true": "float64", "bf16-mixed": "mixed bfloat16", "16-mixed": "mixed float16"}


class Forecast(Callback):
    """Estimates the time that is left: after a few steps, and again once a validation has been timed.

    Args:
        cpu_config: What to advise if that is days on a CPU.
    """

    def __init__(self, cpu_config: str | None) -> None:
        self._cpu_config = cpu_config
        self._durations: list[float] = []  # of the steps so far, each with the wait for its batch
        self._since = 0.0
        self._has_spoken = self._is_done = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        device, steps = pl_module.device, trainer.estimated_stepping_batches
        if device.type == "cpu":
            name = f"the CPU ({_count(torch.get_num_threads(), 'thread')})"
        else:
            name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        devices = name if trainer.world_size == 1 else f"{trainer.world_size} × {name}"
        length = f", for {_count(int(steps) - trainer.global_step, 'step')}" if 0 < steps < math.inf else ""
        _say(f"Device: {devices}, in {_PRECISIONS.get(trainer.precision, trainer.precision)}{length}.")
        self._is_done = not length or not trainer.is_global_zero

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._since = perf_counter()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        """One step of a large model can take a CPU hours, so a single frame is timed first."""
        if self._is_done or self._durations or not self._cpu_config or pl_module.device.type != "cpu":
            return
        if len(inputs := batch["inputs"]) >= _FRAMES_WORTH_A_TRIAL:
            frame = _seconds_a_frame(pl_module, inputs)
            if (step := frame * len(inputs) / trainer.world_size) > _SECONDS_TO_TIME:
                validation = frame * len(data_of(trainer).rows_to_describe()) / trainer.world_size
                basis = f"describing one frame takes {_duration(frame)}, and a step has {len(inputs)}"
                self._estimate(trainer, step, validation, basis, "very roughly")

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        if self._is_done:
            return
        self._durations.append(perf_counter() - self._since)
        first, *timed = self._durations
        is_enough = len(timed) >= _STEPS_TO_TIME or sum(timed) > _SECONDS_TO_TIME or first > _LONG_FIRST_STEP
        if is_enough and not self._has_spoken:
            self._estimate(trainer, self._pace, None, f"{_duration(self._pace)} a step")
            self._has_spoken = True
        self._since = perf_counter()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._is_done and self._durations:
            validation, self._is_done = perf_counter() - self._since, True
            self._estimate(
                trainer, self._pace, validation, f"{_duration(self._pace)} a step, {_duration(validation)} a validation"
            )

    @property
    def _pace(self) -> float:
        """The first step also warms up, so it counts only while it is the only one."""
        timed = self._durations[1:] or self._durations
        return sum(timed) / len(timed)

    def _estimate(
        self, trainer: Trainer, step: float, validation: float | None, basis: str, how: str = "about"
    ) -> None:
        batches = (trainer.estimated_stepping_batches - trainer.global_step) * trainer.accumulate_grad_batches
        if batches <= 0:
            return
        seconds, note = batches * step, ""
        if trainer.enable_validation and validation is None:
            note = ", not counting validation"
        elif trainer.enable_validation and validation is not None:
            between = (trainer.val_check_batch or trainer.num_training_batches) * (trainer.check_val_every_n_epoch or 1)
            seconds, note = seconds + validation * (batches // between), ", with validation"
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, Timer) and (allowed := callback.time_remaining()) is not None:
                seconds = min(seconds, max(0, allowed))
        message = f"Time left: {how} {_duration(seconds)}{note} ({basis})."
        if seconds > _DAY and trainer.strategy.root_device.type == "cpu":
            instead = f", or add --config {self._cpu_config} for a model that suits a CPU" if self._cpu_config else ""
            message += f" Use a GPU{instead}."
        _say(message)


@torch.no_grad()
def _seconds_a_frame(method: LightningModule, inputs: Tensor) -> float:
    """The faster of two, since the first loads frozen weights. Training goes on as if this had not run."""
    network: Any = method.network
    modes, seconds = {module: module.training for module in network.modules()}, []
    network.eval()
    with torch.random.fork_rng(devices=[]):
        for frame in inputs[:2].split(1):
            start = perf_counter()
            network(frame)
            seconds.append(perf_counter() - start)
    for module, was_training in modes.items():
        module.training = was_training
    return min(seconds)


def _say(message: str) -> None:
    with tqdm.external_write_mode(sys.stderr):
        log.info(message)


def _count(number: int, unit: str) -> str:
    return f"{number:,} {unit}{'s' * (number != 1)}"


def _duration(seconds: float) -> str:
    for unit, length in (("day", _DAY), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return _count(round(seconds / length), unit)
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"
