"""What a method does to a frame before its network sees it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar

import numpy as np

from placerec.datasets.drive import Frame
from placerec.errors import DataError
from placerec.io.clouds import cloud_from_fields, fields_of, has_return
from placerec.io.scans import valid_points

FULL_COLUMN = 10  # voxels above each other that make a pixel of a ready-made BEV white
_SAMPLE_STEP = 1009  # A quick look takes every 1009th point. The step is prime so that it meets every beam.


class UnusableFrame(DataError):
    """A frame that shows no place, such as an empty scan. Callers put the scan's name before the message."""


class Preprocessor(ABC):
    """Turns a frame into the one array that a network takes.

    It runs in loader workers, so it is picklable and single-threaded. Its outputs are cached under its `repr`, which a
    dataclass fills with its settings. Those of a user's preprocessor are kept only until the command ends.
    """

    accepts_bev: ClassVar[bool] = False  # whether a ready-made BEV can take the place of points
    cacheable: ClassVar[bool] = True  # False if it is cheap or random
    ignores_invalid_points: ClassVar[bool] = False  # True spares `describe` a pass over the scan
    padding: ClassVar[float | None] = None  # If inputs vary along their first axis, this fills a batch's shorter ones.

    @abstractmethod
    def __call__(self, frame: Frame) -> np.ndarray: ...

    def blank(self) -> np.ndarray:
        """What fills an unusable frame's slot in a batch."""
        return self(Frame(np.empty((0, 4), np.float32)))

    def pictures(self, inputs: np.ndarray) -> np.ndarray:
        """A batch of inputs as TensorBoard shows them. A preprocessor that packs its inputs unpacks them here."""
        return inputs


def metres_per_pixel(frame: Frame, unknown: float) -> float:
    """The scale of the frame's ready-made BEV, or `unknown` if the frame names no sensor."""
    assert frame.bev is not None
    return 2 * frame.sensor.projection.max_range / len(frame.bev) if frame.sensor else unknown


def as_points(array: np.ndarray, allow_empty: bool = False) -> np.ndarray:
    """A caller's scan as N×4 float32 valid points. It is N×3 or N×4, organised as H×W×3 or H×W×4, or has fields."""
    return valid_points(as_unfiltered_points(array, allow_empty))


def as_unfiltered_points(array: np.ndarray, allow_empty: bool = False) -> np.ndarray:
    """Like `as_points`, but invalid points stay in, for code that drops them itself."""
    if isinstance(array, np.ndarray) and array.dtype.names:
        array = cloud_from_fields("The scan", fields_of(array.reshape(-1))).points
    points = np.require(array, np.float32, ["C", "W", "E"])
    if points.ndim not in (2, 3) or points.shape[-1] not in (3, 4):
        raise DataError(
            "A scan is an N×3 or N×4 array, an H×W×3 or H×W×4 one, or one with the fields x, y and z, "
            f"not one of shape {points.shape}. See placerec.read_scan."
        )
    points = points.reshape(-1, points.shape[-1])
    if not (allow_empty or has_return(points[::_SAMPLE_STEP]).any() or has_return(points).any()):
        raise DataError("The scan has no valid points, so it shows no place. Skip it.")
    return points if points.shape[1] == 4 else np.pad(points, ((0, 0), (0, 1)))


def checked_scans(scans: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """`as_unfiltered_points` of one or more scans. An error names the scan that caused it."""
    number = -1
    for number, scan in enumerate(scans):
        try:
            yield as_unfiltered_points(scan)
        except DataError as error:
            raise DataError(f"Scan {number} of the batch: {error}") from None
    if number < 0:
        raise DataError("The batch holds no scan. Pass one or more.")
