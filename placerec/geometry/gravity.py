"""The direction against gravity in a world frame, and the horizontal plane perpendicular to it."""

import numpy as np

from placerec.geometry.levelling import SAME_MOUNT

# An estimate within 10° of an axis is snapped to that axis. The difference is taken to be the slope of the ground.
_MIN_AXIS_COSINE = np.cos(np.radians(10))


def estimate_up(guesses: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The world's unit up vector, from M×3 ground normals estimated in scans and the N×3 positions of a drive.

    A scan may take a wall for the ground. So a guess counts less the more the vehicle travels along it, and the
    direction in which it travels least counts as one more guess.
    """
    steps = np.diff(positions, axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    # For a unit vector u, u·travel·u is the mean squared cosine between u and the steps.
    travel = steps.T @ (steps / lengths.clip(1e-9)[:, None]) / max(lengths.sum(), 1e-9)
    agree = guesses @ guesses.T > SAME_MOUNT
    clusters = agree @ guesses
    least_travelled = np.linalg.eigh(travel)[1][:, 0]
    least_travelled *= np.copysign(1, least_travelled @ guesses.sum(axis=0))
    candidates = np.vstack([clusters / np.linalg.norm(clusters, axis=1, keepdims=True), least_travelled])
    votes = np.append(agree.sum(axis=1), 0.9)  # The 0.9 lets any scan's guess win on a straight road.
    up = candidates[np.argmax(votes * np.exp(-10 * (candidates @ travel * candidates).sum(axis=-1)))]
    return nearest_axis(up) if np.abs(up).max() > _MIN_AXIS_COSINE else up


def nearest_axis(direction: np.ndarray) -> np.ndarray:
    """The unit vector along ±x, ±y or ±z that is nearest to `direction`."""
    axis = np.abs(direction).argmax()
    return np.eye(3)[axis] * np.copysign(1, direction[axis])


def ground_axes(up: np.ndarray) -> list[int]:
    """The two axes of the world that are nearest to horizontal."""
    return np.flatnonzero(nearest_axis(up) == 0).tolist()


def horizontal_basis(up: np.ndarray) -> np.ndarray:
    """2×3 orthonormal rows perpendicular to `up`. In a level world they are its `ground_axes`."""
    first, second = np.eye(3)[ground_axes(up)]
    first = first - (first @ up) * up
    first /= np.linalg.norm(first)
    across = np.cross(up, first)
    return np.array([first, across * np.sign(across @ second)])
