"""What the weather models share: each point is a beam whose echo may move along it, dim or vanish."""

import math

import numpy as np
from numba import njit

from placerec.errors import ConfigError

LOST = -1.0  # the range of a beam without an echo


def require_amount(name: str, value: float) -> None:
    if not 0 <= value < math.inf:
        raise ConfigError(f"{name} must be a finite number of 0 or more, not {value}.")


def ranges_of(points: np.ndarray) -> np.ndarray:
    x, y, z = points[:, :3].T
    return np.sqrt(x * x + y * y + z * z)


@njit(cache=True)
def move_along_beams(points: np.ndarray, clear: np.ndarray, ranges: np.ndarray, intensities: np.ndarray) -> np.ndarray:
    """Points moved from their `clear` ranges to `ranges`, in their order and without the LOST ones."""
    moved = np.empty((len(points), 4), np.float32)
    count = 0
    for beam in range(len(points)):
        if ranges[beam] == LOST:
            continue
        scale = ranges[beam] / clear[beam] if clear[beam] > 0 else 1.0
        for axis in range(3):
            moved[count, axis] = points[beam, axis] * scale
        moved[count, 3] = intensities[beam]
        count += 1
    return moved[:count]
