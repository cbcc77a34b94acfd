"""The optimiser and learning-rate schedule that methods share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from lightning import Trainer
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import nn, optim

from placerec.errors import ConfigError, require_positive

_WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class Optimization:
    """AdamW, which without weight decay is Adam.

    Attributes:
        learning_rate: The peak rate.
        weight_decay: Decoupled weight decay.
        schedule: cosine (a short warm-up, then down to 0 at the last step) or step (×0.9 every 5 epochs).
        start_from: A checkpoint whose weights are taken where they fit the config's network.
        freeze: Parts of the network that do not learn, by their names in it, such as encoder or encoder.0.
    """

    learning_rate: float = 1e-4
    weight_decay: float = 0.0
    schedule: Literal["cosine", "step"] = "cosine"
    start_from: str | None = None
    freeze: Sequence[str] = ()

    def __post_init__(self) -> None:
        require_positive(self, "learning_rate")
        if self.weight_decay < 0:
            raise ConfigError(f"weight_decay must be 0 or more, not {self.weight_decay}.")

    def configure(self, parameters: Iterable[nn.Parameter], trainer: Trainer) -> OptimizerLRSchedulerConfig:
        # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
        fused = not trainer.gradient_clip_val
        optimizer = optim.AdamW(parameters, self.learning_rate, weight_decay=self.weight_decay, fused=fused)
        if self.schedule == "step":
            return {"optimizer": optimizer, "lr_scheduler": optim.lr_scheduler.StepLR(optimizer, 5, 0.9)}
        steps = trainer.estimated_stepping_batches
        if not 0 < steps < math.inf:
            raise ConfigError("The cosine schedule needs an end. Set `max_epochs=` or `max_steps=`.")

        def factor(step: int) -> float:
            return min(1, (step + 1) / (_WARM_UP_SHARE * steps)) * (1 + math.cos(math.pi * step / steps)) / 2

        scheduler = optim.lr_scheduler.LambdaLR(optimizer, factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
