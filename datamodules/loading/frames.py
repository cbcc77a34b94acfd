"""Frames of several drives, read and preprocessed a batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from datamodules.loading.unusable import Unusable
from placerec import cache
from placerec.datasets.drive import Drive, Frame
from placerec.errors import ConfigError, DataError, PlacerecError
from placerec.geometry.camera import Camera
from placerec.io.broken import BrokenFile
from placerec.methods.preprocessing import Preprocessor, UnusableFrame

Batch = dict[str, Any]
Input = np.ndarray | Unusable


class FrameTable:
    """The distinct frames of some drives, numbered in order of first appearance."""

    def __init__(self, drives: Sequence[Drive]) -> None:
        self._numbers: dict[tuple[object, int], int] = {}
        self.frames: list[tuple[Drive, int]] = []
        for drive in drives:
            for index, row in enumerate(drive.rows.tolist()):
                if self._numbers.setdefault((drive.source, row), len(self.frames)) == len(self.frames):
                    self.frames.append((drive, index))

    def __len__(self) -> int:
        return len(self.frames)

    def numbers_of(self, drive: Drive) -> np.ndarray:
        return np.array([self._numbers[drive.source, row] for row in drive.rows.tolist()], np.int64)


def load_input(
    drive: Drive, index: int, preprocess: Preprocessor, augment: Callable[[Frame], Frame] | None = None
) -> Input:
    """A frame's network input, or the reason why it has none. Without augmentation the input is cached."""
    try:
        if preprocess.cacheable and not augment:
            return _cached_input(drive, index, preprocess)
        frame = _checked(drive[index], drive, preprocess)
        return preprocess(augment(frame) if augment else frame)
    except (UnusableFrame, BrokenFile) as error:
        return _unusable(drive, index, error)


def _cached_input(drive: Drive, index: int, preprocess: Preprocessor) -> np.ndarray:
    """The key covers all of a frame but its cameras, so an input that was made from those is not stored."""
    known = drive.sensor, str(drive.names[index]), drive.T_world_lidar[index], float(drive.times[index])
    entry = cache.Entry("inputs", [preprocess, drive.fingerprint(index), *known])
    if (stored := entry.read()) is not None:
        return stored
    frame, used_cameras = _checked(drive[index], drive, preprocess), False

    def cameras() -> Sequence[Camera]:
        nonlocal used_cameras
        used_cameras = True
        return frame.cameras()

    made = preprocess(replace(frame, cameras=cameras))
    return made if used_cameras else entry.write(made)


def unreadable(drive: Drive) -> Iterator[Unusable]:
    """The drive's frames whose scan is broken or empty."""
    for index in range(len(drive)):
        try:
            _require_content(drive[index])
        except (UnusableFrame, BrokenFile) as error:
            yield _unusable(drive, index, error)


def _unusable(drive: Drive, index: int, error: DataError) -> Unusable:
    name, is_broken = str(drive.names[index]), isinstance(error, BrokenFile)
    return Unusable(drive.name, name, str(error) if is_broken else f"{drive.name}: scan {name} {error}.", is_broken)


def stack_inputs(inputs: Sequence[Input], preprocess: Preprocessor) -> Batch:
    """The stacked `inputs` with blanks for unusable frames, the mask `usable`, and the list of `unusable` frames."""
    filled = [preprocess.blank() if isinstance(item, Unusable) else item for item in inputs]
    # With more ranks than frames, a rank's share is empty, but it must still have the inputs' shape.
    stacked = _stacked(filled, preprocess) if filled else preprocess.blank()[None][:0]
    return {
        "inputs": torch.from_numpy(stacked),
        "usable": torch.tensor([not isinstance(item, Unusable) for item in inputs], dtype=torch.bool),
        "unusable": [item for item in inputs if isinstance(item, Unusable)],
    }


def _stacked(inputs: Sequence[np.ndarray], preprocess: Preprocessor) -> np.ndarray:
    padding = preprocess.padding
    length = () if padding is None else (max(1, *map(len, inputs)),)
    if len(shapes := sorted({length + each.shape[len(length) :] for each in inputs})) > 1:
        raise ConfigError(
            f"{type(preprocess).__name__} made inputs of the shapes {shapes[0]} and {shapes[-1]}. Only their first "
            "axis may vary, and only if the class sets `padding`."
        )
    if padding is None:
        return np.stack(inputs)
    stacked = np.empty((len(inputs), *shapes[0]), np.result_type(*{each.dtype for each in inputs}))
    for row, each in zip(stacked, inputs, strict=True):
        row[: len(each)], row[len(each) :] = each, padding
    return stacked


def _checked(frame: Frame, drive: Drive, preprocess: Preprocessor) -> Frame:
    if frame.bev is not None and not preprocess.accepts_bev:
        raise DataError(f"{drive.name}: holds ready-made BEV images, and this method needs points. Use C-LaV on it.")
    return _require_content(frame)


def _require_content(frame: Frame) -> Frame:
    if frame.bev is None and not len(frame.points):
        raise UnusableFrame("has no valid points")
    return frame


class Batches(Dataset, ABC):
    """A dataset whose items are whole batches, so that a batch is the same on any rank or worker."""

    preprocess: Preprocessor

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, epoch: int, step: int) -> Batch: ...

    def __getitem__(self, key: tuple[int, int]) -> Any:
        try:
            batch = self.batch(*key)
            remarks = {"unusable": batch.pop("unusable", None), "cache_failure": cache.pending_warning()}
            return batch | {name: remark for name, remark in remarks.items() if remark}
        except PlacerecError as error:
            return error  # If a worker raised it, its message would be buried in a traceback.


class EvaluationBatches(Batches):
    """The frames with these `numbers`, or else all, in order. A batch holds their numbers as `frames`."""

    def __init__(
        self, table: FrameTable, preprocess: Preprocessor, batch_size: int, numbers: np.ndarray | None = None
    ) -> None:
        self.table, self.preprocess, self.batch_size = table, preprocess, batch_size
        self.numbers = np.arange(len(table)) if numbers is None else numbers

    def __len__(self) -> int:
        return -(-len(self.numbers) // self.batch_size)

    def batch(self, epoch: int, step: int) -> Batch:
        numbers: list[int] = self.numbers[step * self.batch_size : (step + 1) * self.batch_size].tolist()
        inputs = [load_input(*self.table.frames[number], self.preprocess) for number in numbers]
        return stack_inputs(inputs, self.preprocess) | {"frames": torch.tensor(numbers)}
