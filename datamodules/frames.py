"""Frames of several drives, read and preprocessed a batch at a time."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from placerec.cache import cached_array
from placerec.datasets.drive import Drive
from placerec.errors import PlacerecError
from placerec.methods.base import Preprocessor

Batch = dict[str, torch.Tensor]

log = logging.getLogger("placerec")


class FrameTable:
    """The distinct frames of some drives, numbered in order of first appearance."""

    def __init__(self, drives: Sequence[Drive]) -> None:
        self._numbers: dict[tuple[object, int], int] = {}
        self.frames: list[tuple[Drive, int]] = []
        self._reported: set[int] = set()
        for drive in drives:
            for index, row in enumerate(drive.rows.tolist()):
                if self._numbers.setdefault((drive.source, row), len(self.frames)) == len(self.frames):
                    self.frames.append((drive, index))

    def __len__(self) -> int:
        return len(self.frames)

    def numbers_of(self, drive: Drive) -> np.ndarray:
        return np.array([self._numbers[drive.source, row] for row in drive.rows.tolist()], np.int64)

    def inputs(
        self,
        numbers: Sequence[int],
        preprocess: Preprocessor,
        augment: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> Batch:
        """The frames' network `inputs`, and which are `usable`. Inputs without augmentation are cached."""
        inputs, usable = [], []
        for number in numbers:
            drive, index = self.frames[number]

            def compute(drive: Drive = drive, index: int = index) -> np.ndarray:
                frame = drive[index]
                if not len(frame.points):
                    return np.full_like(preprocess(frame), np.nan)
                return preprocess(replace(frame, points=augment(frame.points)) if augment else frame)

            item = compute() if augment else cached_array("inputs", [preprocess, drive.fingerprint(index)], compute)
            usable.append(not np.isnan(item.flat[0]))
            inputs.append(item if usable[-1] else np.zeros_like(item))
            if not usable[-1] and number not in self._reported:
                self._reported.add(number)
                log.warning(
                    f"{drive.name}: scan {drive.names[index]} has no valid points. "
                    "It is left out of training, and counts as a miss in evaluation."
                )
        return {"inputs": torch.from_numpy(np.stack(inputs)), "usable": torch.tensor(usable)}


class Batches(Dataset, ABC):
    """A dataset whose items are whole batches, so that a batch is the same on any rank or worker."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, epoch: int, step: int) -> Batch: ...

    def __getitem__(self, key: tuple[int, int]) -> Any:
        try:
            return self.batch(*key)
        except PlacerecError as error:
            return error  # raised in a worker, its message would be buried in a traceback


class EvaluationBatches(Batches):
    """Every frame once, in order, with its number in the table as `frames`."""

    def __init__(self, table: FrameTable, preprocess: Preprocessor, batch_size: int) -> None:
        self.table, self.preprocess, self.batch_size = table, preprocess, batch_size

    def __len__(self) -> int:
        return -(-len(self.table) // self.batch_size)

    def batch(self, epoch: int, step: int) -> Batch:
        numbers = range(step * self.batch_size, min((step + 1) * self.batch_size, len(self.table)))
        return self.table.inputs(numbers, self.preprocess) | {"frames": torch.tensor(numbers)}
