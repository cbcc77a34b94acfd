"""A cloud in cubic blocks, at six bytes a point. Empty space costs nothing, and UTM keeps its precision."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np

from placerec.geometry.voxels import voxel_downsample

SIDE = 32.0  # metres. A block's centre is its key times this.
FINEST = 0.1  # metres: the voxel to which the cloud is downsampled
_STEP = SIDE / (2**16 - 2)  # of the int16 coordinates within a block
_KEY_BITS = 21
MAX_COORDINATE = SIDE * (2 ** (_KEY_BITS - 1) - 1)  # metres, so that a key fits in one int64
_MIN_GROWTH = 2**16  # bytes. A block is downsampled whenever it has doubled, and grown by this much.

Key = tuple[int, ...]


class Blocks:
    def __init__(self) -> None:
        self._packed: dict[Key, bytearray] = defaultdict(bytearray)
        self._downsampled_size: dict[Key, int] = defaultdict(int)
        self.count = 0  # of the points that are held

    def add(self, points: np.ndarray) -> None:
        """Take one or more N×3 float64 points, in metres and within `MAX_COORDINATE`."""
        keys = np.rint(points / SIDE).astype(np.int64)
        order = np.argsort(numbers := keys @ (1 << _KEY_BITS * np.arange(3)), kind="stable")
        packed = _pack(points - keys * SIDE)[order]
        starts = np.flatnonzero(np.diff(numbers[order])) + 1
        self.count += len(points)
        for key, part in zip(
            map(tuple, keys[order[np.append(0, starts)]].tolist()), np.split(packed, starts), strict=True
        ):
            self._packed[key] += part.tobytes()
            if len(self._packed[key]) > 2 * self._downsampled_size[key] + _MIN_GROWTH:
                self._downsample(key)

    def finish(self) -> None:
        for key in self._packed:
            self._downsample(key)

    def __len__(self) -> int:
        return len(self._packed)

    def sizes(self) -> dict[Key, int]:
        """How many points each block holds."""
        return {key: len(packed) // 6 for key, packed in self._packed.items()}

    def points(self, key: Key, voxel: float = FINEST) -> np.ndarray:
        """N×3 float32, relative to the block's centre."""
        points = np.frombuffer(self._packed[key], np.int16).reshape(-1, 3) * np.float32(_STEP)
        return points if voxel == FINEST else voxel_downsample(points, voxel)[0]

    def near(self, position: np.ndarray, reach: float) -> Iterator[tuple[Key, np.ndarray]]:
        """The blocks that come within `reach` of a position on every axis, and their centres relative to it."""
        low, high = np.rint((position + np.array([[-reach], [reach]])) / SIDE).astype(int).tolist()
        for key in product(*(range(first, last + 1) for first, last in zip(low, high, strict=True))):
            if key in self._packed:
                yield key, (centre_of(key) - position).astype(np.float32)

    def _downsample(self, key: Key) -> None:
        points = self.points(key)
        self._packed[key] = bytearray(_pack(kept := voxel_downsample(points, FINEST)[0]).tobytes())
        self._downsampled_size[key] = len(self._packed[key])
        self.count += len(kept) - len(points)


def centre_of(key: Key) -> np.ndarray:
    return np.multiply(key, SIDE)


def _pack(offsets: np.ndarray) -> np.ndarray:
    return np.rint(offsets / _STEP).astype(np.int16)
