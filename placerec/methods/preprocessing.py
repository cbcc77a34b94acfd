"""What a method does to a frame before its network sees it."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from placerec.datasets.drive import Frame
from placerec.errors import DataError


class UnusableFrame(DataError):
    """A frame that shows no place, such as an empty scan. The message goes on from "scan 17"."""


class Preprocessor(ABC):
    """A frame to one array.

    It runs in loader workers, so it is picklable and single-threaded. Its `repr` keys the cache and must show
    all of its settings: make it a frozen dataclass.
    """

    accepts_bev: ClassVar[bool] = False  # whether a ready-made BEV can take the place of points
    cacheable: ClassVar[bool] = True  # False if it reads what `Source.fingerprint` does not cover, such as cameras

    @abstractmethod
    def __call__(self, frame: Frame) -> np.ndarray: ...

    def blank(self) -> np.ndarray:
        """What fills an unusable frame's slot in a batch."""
        return self(Frame(np.empty((0, 4), np.float32)))
