"""Handing batches to a trainer: this rank's share of them, made while the step before runs."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.utilities import suggested_max_num_workers
from torch.utils.data import DataLoader, DistributedSampler

from datamodules.frames import Batches

THREAD_NAME = "placerec-loader"


def loader_of(batches: Batches, trainer: Trainer, workers: int | None) -> DataLoader:
    """With `workers` left open, a CPU loads in a thread, since training fills its cores, and a GPU in processes."""
    device = trainer.strategy.root_device.type
    in_thread = workers is None and device == "cpu"
    if workers is None:
        workers = 0 if in_thread else min(8, suggested_max_num_workers(trainer.num_devices))
    return (_ThreadLoader if in_thread else _LateLoader)(
        batches,
        batch_size=None,
        sampler=_Steps(batches, trainer.world_size, trainer.global_rank, shuffle=False),
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=device == "cuda",
        generator=torch.Generator(),  # or starting an epoch would draw from the method's random numbers
    )


class _LateLoader(DataLoader):
    """Starts at the first request for a batch. Lightning makes a resumed run's iterator before it sets the epoch."""

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        yield from super().__iter__()


class _ThreadLoader(DataLoader):
    """Keeps one batch ahead in a thread, which ends when the iterator is exhausted or dropped."""

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        batches = super().__iter__()
        with ThreadPoolExecutor(1, THREAD_NAME) as thread:
            coming = thread.submit(next, batches, None)
            while (batch := coming.result()) is not None:
                coming = thread.submit(next, batches, None)
                yield batch


class _Steps(DistributedSampler):
    """This rank's share of an epoch, as (epoch, step). Lightning sets the epoch."""

    def __iter__(self) -> Iterator[Any]:
        return ((self.epoch, step) for step in super().__iter__())
