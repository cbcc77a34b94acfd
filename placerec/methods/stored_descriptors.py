"""Descriptors that other code has made, as a method. It is what `test --descriptors` scores."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from placerec.datasets.drive import Frame
from placerec.errors import ConfigError
from placerec.methods.base import Method
from placerec.methods.history import TrainingHistory
from placerec.methods.interface import data_of
from placerec.methods.preprocessing import Preprocessor
from placerec.methods.weightless import WeightlessMethod
from placerec.retrieval.exchange import DescriptorFile
from placerec.retrieval.index import Distance


class _Placeholder(Preprocessor):
    """The scans are still read, so that a broken one is a miss here as it is for every method."""

    accepts_bev, cacheable = True, False

    def __call__(self, frame: Frame) -> np.ndarray:
        return np.zeros(1, np.float32)


class StoredDescriptors(WeightlessMethod):
    """Looks each frame's descriptor up in a file.

    Args:
        file: Descriptors in the form that `predict` writes.
        distance_of: The method whose own distance compares them, if the file names one.
    """

    name = "descriptors"

    def __init__(self, file: Path, distance_of: Method | None = None) -> None:
        super().__init__(_Placeholder())
        self.file, self._distance = DescriptorFile.read(file), None
        self.history, self.training_seed = TrainingHistory(places=None), self.file.seed
        if (needed := self.file.label("distance")) is not None:
            if not (isinstance(distance_of, WeightlessMethod) and distance_of.name == needed):
                raise ConfigError(
                    f"{file}: its descriptors are compared by the distance of the method {needed!r}. Use a config of "
                    "that method. If it has weights, test its checkpoint in place of this file."
                )
            self._distance = distance_of.own_distance

    @property
    def own_distance(self) -> Distance | None:
        return self._distance

    def result_labels(self) -> dict[str, str]:
        return {"method": self.file.method, "descriptors": str(self.file.path)}

    def setup(self, stage: str) -> None:
        self._descriptors = torch.from_numpy(self.file.descriptors_of(data_of(self.trainer)))

    def predict_step(self, batch: dict[str, Tensor]) -> Tensor:
        return self._descriptors[batch["frames"].cpu()].to(self.device)
