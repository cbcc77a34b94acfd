"""The base of methods whose preprocessing is their descriptor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from placerec.datasets.drive import Frame
from placerec.errors import ConfigError
from placerec.geometry.camera import Camera
from placerec.methods.base import Method
from placerec.methods.loading import NOTHING_TO_TRAIN
from placerec.methods.preprocessing import Preprocessor, as_points


class WeightlessMethod(Method):
    """It has no checkpoint, and `test` scores it at once."""

    def __init__(self, preprocess: Preprocessor) -> None:
        super().__init__()
        self.preprocess, self.network = preprocess, nn.Identity()

    def stored_settings(self) -> dict[str, dict[str, Any]]:
        return {}

    def rebuild(self, settings: dict[str, dict[str, Any]]) -> None:
        """There is nothing to rebuild."""

    def describe(self, points: np.ndarray, cameras: Sequence[Camera] = (), *, exact: bool = False) -> np.ndarray:
        return self.preprocess(Frame(as_points(points), lambda: cameras))

    def training_step(self) -> None:
        raise ConfigError(NOTHING_TO_TRAIN)

    def configure_optimizers(self) -> None:
        raise ConfigError(NOTHING_TO_TRAIN)
