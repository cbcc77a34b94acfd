"""What a method, a datamodule and the evaluation callback ask of each other. None of them writes into another."""

import typing
from collections.abc import Sequence

import numpy as np
from lightning import Trainer

from placerec.datasets.drive import Drive
from placerec.datasets.sensor import Sensor
from placerec.methods.history import TrainingHistory
from placerec.methods.preprocessing import Preprocessor
from placerec.retrieval.protocol import Protocol

Results = dict[str, float | int | bool | str | None]  # as in metrics.json


class MethodInputs(typing.Protocol):
    """What a datamodule reads from the method to make its batches, and to refuse queries that it has seen."""

    preprocess: Preprocessor
    history: TrainingHistory

    @property
    def seed(self) -> int: ...
    @property
    def needs_clear_pairs(self) -> bool: ...


class Data(typing.Protocol):
    """What the method and the callbacks read from a datamodule that has been set up."""

    protocols: list[Protocol]  # the evaluation sets of this stage
    batch_size: int

    @property
    def sensor(self) -> Sensor: ...
    @property
    def trained_drives(self) -> list[Drive]: ...
    @property
    def evaluation_frames(self) -> Sequence[tuple[Drive, int]]: ...
    def rows_to_describe(self) -> np.ndarray: ...
    def evaluation_rows(self, drive: Drive) -> np.ndarray: ...
    def history_after_fit(self, before: TrainingHistory) -> TrainingHistory: ...
    def result_labels(self, history: TrainingHistory) -> Results: ...
    def completeness(self, broken_files: Sequence[str] = ()) -> Results: ...


@typing.runtime_checkable
class Evaluator(typing.Protocol):
    """What the commands read from the evaluation callback."""

    results: Results

    def logged_keys(self, data: Data) -> set[str]: ...


@typing.runtime_checkable
class Selective(typing.Protocol):
    """What a datamodule reads from a callback that may need the descriptors of only some `evaluation_frames`."""

    def needed_rows(self, data: Data) -> np.ndarray: ...


def data_of(trainer: Trainer) -> Data:
    return trainer.datamodule  # type: ignore[attr-defined]
