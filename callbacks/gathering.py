"""Collecting one descriptor a frame from all ranks."""

from typing import Any

import numpy as np
import torch
import torch.distributed
from lightning import Callback, LightningModule, Trainer

from placerec.methods.interface import data_of

_VALUES_AT_ONCE = 2**24  # Ranks exchange the table in chunks, so that a GPU never holds all of it.


class DescriptorGatherer(Callback):
    """The base of callbacks that need every descriptor of a validation, test or prediction pass."""

    def __init__(self) -> None:
        self._table: np.ndarray | None = None  # frames × D, with -inf for a frame that has no descriptor yet

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if self._table is None:
            self._table = np.full((len(data_of(trainer).evaluation_frames), outputs.shape[1]), -np.inf, np.float32)
        usable = batch["usable"]
        self._table[batch["frames"][usable].cpu().numpy()] = outputs[usable].float().cpu().numpy()

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end

    def gather(self, trainer: Trainer) -> np.ndarray:
        """The descriptors of the datamodule's `evaluation_frames` on every rank: frames × D, NaN if there is none."""
        descriptors, self._table = self._table, None
        assert descriptors is not None, "every rank has at least one batch"
        if trainer.world_size > 1:
            # The reduction is a maximum and not a sum, because DDP repeats a batch to even out the ranks.
            for part in torch.from_numpy(descriptors).view(-1).split(_VALUES_AT_ONCE):
                on_device = part.to(trainer.strategy.root_device)
                torch.distributed.all_reduce(on_device, torch.distributed.ReduceOp.MAX)
                part.copy_(on_device)
        descriptors[descriptors[:, 0] == -np.inf] = np.nan
        return descriptors


def take_rows(descriptors: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """`descriptors[numbers]`, without a copy where the numbers are consecutive."""
    if len(numbers) and (np.diff(numbers) == 1).all():
        return descriptors[numbers[0] : numbers[-1] + 1]
    return descriptors[numbers]
