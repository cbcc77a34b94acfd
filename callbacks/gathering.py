"""Collecting one descriptor a frame from all ranks."""

from typing import Any, TypeVar

import numpy as np
import torch.distributed
from lightning import Callback, LightningModule, Trainer

from datamodules.base import PlaceDataModule

Item = TypeVar("Item")


class DescriptorGatherer(Callback):
    """The base of callbacks that need every descriptor of a validation, test or prediction pass."""

    def __init__(self) -> None:
        self._batches: list[tuple[np.ndarray, np.ndarray]] = []

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        usable = batch["usable"]
        self._batches.append((batch["frames"][usable].cpu().numpy(), outputs[usable].float().cpu().numpy()))

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end

    def gather(self, trainer: Trainer) -> np.ndarray:
        """Frames × D on every rank, in the order of the datamodule's table; NaN for a frame not described."""
        batches, self._batches = from_all_ranks(trainer, self._batches), []
        descriptors = np.full((len(datamodule(trainer).described), batches[0][1].shape[1]), np.nan, np.float32)
        for frames, values in batches:  # a batch that DDP repeated to even out the ranks lands on itself
            descriptors[frames] = values
        return descriptors


def from_all_ranks(trainer: Trainer, own: list[Item]) -> list[Item]:
    """The lists of all ranks, joined, on every rank."""
    by_rank = [own] * trainer.world_size
    if trainer.world_size > 1:
        torch.distributed.all_gather_object(by_rank, own)
    return [item for items in by_rank for item in items]


def datamodule(trainer: Trainer) -> PlaceDataModule:
    return trainer.datamodule  # type: ignore[attr-defined]
