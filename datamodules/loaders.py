"""Handing batches to a trainer: this rank's share of them, made in worker processes where that pays."""

from collections.abc import Iterator
from typing import Any

from lightning import Trainer
from lightning.pytorch.utilities import suggested_max_num_workers
from torch.utils.data import DataLoader, DistributedSampler

from datamodules.frames import Batches


def loader_of(batches: Batches, trainer: Trainer, workers: int | None) -> DataLoader:
    device = trainer.strategy.root_device.type
    if workers is None:
        workers = 0 if device == "cpu" else min(8, suggested_max_num_workers(trainer.num_devices))
    return DataLoader(
        batches,
        batch_size=None,
        sampler=_Steps(batches, trainer.world_size, trainer.global_rank, shuffle=False),
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=device == "cuda",
    )


class _Steps(DistributedSampler):
    """This rank's share of an epoch, as (epoch, step). Lightning sets the epoch."""

    def __iter__(self) -> Iterator[Any]:
        return ((self.epoch, step) for step in super().__iter__())
