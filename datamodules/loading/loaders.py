"""The DataLoader for one rank. It loads the next batch while the current step runs."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.strategies import Strategy
from lightning.pytorch.utilities import suggested_max_num_workers
from torch.utils.data import DataLoader, DistributedSampler

from datamodules.loading.frames import Batches
from datamodules.loading.shared_memory import to_shared_memory
from datamodules.loading.training_batches import TrainingBatches, gather_batch
from placerec.cache import command
from placerec.errors import PlacerecError
from placerec.nn.noise import random_state, set_random_state
from placerec.nn.shares import Share

THREAD_NAME = "placerec-loader"


def loader_of(
    batches: Batches, trainer: Trainer, workers: int | None, before_epoch: Callable[[], None] | None = None
) -> DataLoader:
    """If `workers` is None, a GPU gets worker processes, and a CPU gets one thread, since training fills its cores."""
    device = trainer.strategy.root_device.type
    in_thread = workers is None and device == "cpu"
    if workers is None:
        workers = 0 if in_thread else min(8, suggested_max_num_workers(trainer.num_devices))
    share = Share(trainer.global_rank, trainer.world_size)
    splits = isinstance(batches, TrainingBatches) and share.ranks > 1
    loader = _Loader(
        batches,
        batch_size=None,
        sampler=_Steps(batches, share, splits),
        num_workers=workers,
        collate_fn=to_shared_memory if workers else _unchanged,
        worker_init_fn=partial(_join_command, command.token),
        persistent_workers=workers > 0,
        pin_memory=device == "cuda",
        generator=torch.Generator(),  # Otherwise each epoch would draw from the method's random numbers.
    )
    loader.in_thread, loader.strategy = in_thread, trainer.strategy if splits else None
    loader.before_epoch, loader.padding = before_epoch, batches.preprocess.padding if splits else None
    return loader


def _unchanged(batch: Any) -> Any:
    """Torch's default would turn the poses into a tensor."""
    return batch


def _join_command(token: str | None, worker: int) -> None:
    """Let a worker share the command's temporary cache entries. A spawned one does not inherit their token."""
    if token:
        command.begin(token)


class _Loader(DataLoader):
    in_thread: bool
    strategy: Strategy | None  # It is set if each rank loads only a part of every batch.
    before_epoch: Callable[[], None] | None
    padding: float | None

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        """A lazy generator, since Lightning creates a resumed run's iterator before it sets the epoch."""
        if self.before_epoch:
            self.before_epoch()
        batches: Iterator[Any] = super().__iter__()
        if self.in_thread:
            batches = _prefetched(batches)
        yield from _gathered(batches, self.strategy, self.padding) if self.strategy else batches


def _prefetched(batches: Iterator[Any]) -> Iterator[Any]:
    """Load one batch ahead in a thread, which ends when the iterator is exhausted or dropped."""
    with ThreadPoolExecutor(1, THREAD_NAME) as thread:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch


def _gathered(parts: Iterator[Any], strategy: Strategy, padding: float | None) -> Iterator[Any]:
    """Give every rank the whole batches and the random state that a run on a single rank would have."""
    device = strategy.root_device
    set_random_state(device, strategy.broadcast(random_state(device)))
    for part in parts:
        yield part if isinstance(part, PlacerecError) else gather_batch(part, device, padding)


class _Steps(DistributedSampler):
    """The keys of an epoch's batches. Lightning sets the epoch.

    With `splits`, every rank gets every step, as (epoch, step, share). Otherwise the ranks take turns at (epoch, step).
    """

    def __init__(self, batches: Batches, share: Share, splits: bool) -> None:
        of_steps = Share() if splits else share
        super().__init__(batches, of_steps.ranks, of_steps.rank, shuffle=False)
        self.of_frames = (share,) if splits else ()

    def __iter__(self) -> Iterator[Any]:
        return ((self.epoch, step, *self.of_frames) for step in super().__iter__())
