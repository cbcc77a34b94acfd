"""Running an ONNX file in ONNX Runtime against the torch model that it was made from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from placerec.datasets import kitti
from placerec.datasets.drive import Frame
from placerec.geometry.range_image import RangeProjection
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.inference.onnx_runtime import session
from placerec.inference.runtime import Runner
from placerec.methods.base import Method
from placerec.simulation.town import Town
from placerec.simulation.trip import Trip, laps

_MAX_ERROR = 1e-3  # Euclidean distance between unit descriptors
# The error is also limited to this share of the gap between two places, as a model may put all places close.
_MAX_ERROR_RATIO = 0.01
_YAWS = (20, -33)  # degrees; a street parallel to the BEV's edges would not test C-LaV's heading alignment
_SENSOR_HEIGHT, _SCAN_SPACING = 1.73, 20.0  # metres


@dataclass(frozen=True)
class Agreement:
    """How well an exported file agrees with its model, in Euclidean distances between descriptors."""

    error: float  # the largest between ONNX Runtime's and torch's
    gap: float  # between torch's for two different places

    @property
    def limit(self) -> float:
        return min(_MAX_ERROR, _MAX_ERROR_RATIO * self.gap)

    @property
    def passed(self) -> bool:
        return self.error < self.limit  # An error of NaN fails.

    def __str__(self) -> str:
        return f"{self.error:.1e} from torch's (limit {self.limit:.1e}; two places lie {self.gap:.3f} apart)"


def onnx_runner(path: Path) -> Runner:
    """The file in ONNX Runtime on the CPU, with as many threads as torch has."""
    return session(path)


def compare(path: Path, method: Method) -> Agreement:
    """Compare the file with the method on `two_places` as one batch, and on the first of them alone."""
    scans = two_places(method)
    expected = np.stack([method.describe(scan, exact=True) for scan in scans])
    inputs, run = np.stack([method.preprocess(Frame(scan)) for scan in scans]), onnx_runner(path)
    differences = np.concatenate([run(inputs) - expected, run(inputs[:1]) - expected[:1]])
    return Agreement(float(np.linalg.norm(differences, axis=1).max()), float(np.linalg.norm(expected[0] - expected[1])))


def two_places(method: Method) -> list[np.ndarray]:
    """Two N×4 scans of a simulated town, with the beams of the method's range image or else KITTI's."""
    projection = getattr(method.preprocess, "projection", None)
    beams = projection if isinstance(projection, RangeProjection) else kitti.SENSOR.projection
    town = Town(seed=0, blocks=1)
    trip = Trip(town, laps(town), _SCAN_SPACING)
    mounts = [pose(rotation_from_rpy(np.radians([0, 0, yaw])), np.array([0, 0, _SENSOR_HEIGHT])) for yaw in _YAWS]
    return [trip.scan(frame, mount, beams) for frame, mount in zip((1, len(trip) // 2 + 1), mounts, strict=True)]
