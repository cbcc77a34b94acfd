"""OverlapTransformer's yaw sweep: queries are turned about the vertical, described again and searched for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from placerec.datasets.augmented import augmented_frame
from placerec.datasets.drive import Drive, Frame
from placerec.datasets.mounting import sensor_up
from placerec.geometry.augmentation import Augmentation
from placerec.geometry.levelling import SAME_MOUNT, Z
from placerec.geometry.transforms import pose
from placerec.reporting.outcome import Outcome
from placerec.retrieval.evaluation import hits_among
from placerec.retrieval.index import Distance, search
from placerec.retrieval.protocol import Protocol

ANGLES = range(0, 360, 30)  # degrees
_SHARE_OF_TEST, _MAX_QUERIES = 0.1, 200
_MIN_QUERIES, _MIN_IF_QUICK = 8, 32


@dataclass(frozen=True, eq=False)
class Sweep:
    right: np.ndarray  # queries × ANGLES: whether the first candidate is right
    among: int  # the number of queries that the sample was drawn from

    @property
    def recalls(self) -> np.ndarray:
        return self.right.mean(axis=0)


def sample_size(is_quick: bool, frames: int) -> int:
    """The number of queries to turn, so that the sweep adds about a tenth to the `frames` that a test describes."""
    minimum = _MIN_IF_QUICK if is_quick else _MIN_QUERIES
    return int(np.clip(_SHARE_OF_TEST * frames / len(ANGLES), minimum, _MAX_QUERIES))


def spread_sample(outcomes: Sequence[Outcome], size: int) -> list[tuple[int, int]]:
    """At most `size` pairs of an outcome's number and a query's index, at even steps through all their queries."""
    numbers = np.repeat(np.arange(len(outcomes)), [len(outcome.queries) for outcome in outcomes])
    queries = np.concatenate([outcome.queries for outcome in outcomes])
    size = min(size, len(queries))
    chosen = (2 * np.arange(size) + 1) * len(queries) // (2 * size)
    return list(zip(numbers[chosen].tolist(), queries[chosen].tolist(), strict=True))


def yaw_rotations(drive: Drive) -> np.ndarray:
    """`R_view_lidar` for each of ANGLES: about the sensor's z, or about the vertical if z is far from that."""
    up = sensor_up(drive)
    return Rotation.from_rotvec(np.outer(ANGLES, Z if abs(up @ Z) > SAME_MOUNT else up), degrees=True).as_matrix()


def turned(frame: Frame, R_view_lidar: np.ndarray) -> Frame:
    """The frame with its points, or its ready-made BEV, rotated by `R_view_lidar`."""
    return augmented_frame(frame, Augmentation(), pose(R_view_lidar, np.zeros(3)), np.random.default_rng(0))


def right_when_turned(
    protocol: Protocol, database: np.ndarray, queries: list[int], views: np.ndarray, distance: Distance | None = None
) -> np.ndarray:
    """Queries × ANGLES: whether the first answer is right. `views` holds queries × ANGLES × D descriptors, or NaN."""
    repeated = np.repeat(queries, len(ANGLES))
    candidates = search(database, views.reshape(len(repeated), -1), protocol.searchable[repeated], 1, distance=distance)
    return hits_among(candidates.indices, protocol.truth[repeated]).reshape(len(queries), len(ANGLES))
