"""A place from above, in the Fourier domain: its signature, and its alignment with another.

A shift leaves the magnitude of an image's spectrum as it is, and a turn turns it. So the magnitudes alone give
the yaw between two places, and with that known, one correlation gives the shift.
"""

import math
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from numba import njit
from scipy import fft, sparse

from placerec.geometry.scene import Scene
from placerec.geometry.transforms import pose

SIZE = 128  # cells along a side. What lies farther out wraps around, which a spectrum does not notice.
CELL_VOXELS = 1.75
RINGS, HARMONICS = 24, 24
INVARIANTS = HARMONICS * (5 * RINGS - 6)
_ANGLES, _TURNS = 120, 180  # steps in half a circle, after which the magnitudes repeat
_LOWEST, _HIGHEST = 4, 44  # the rings' frequencies, in cycles a side
_BLUR_FREQUENCY = 50
_YAW_GUESSES = 3


@dataclass(frozen=True)
class PlanarPose:
    """Where one footprint lies in another."""

    score: float  # their correlation there, at most 1
    x: float
    y: float
    yaw: float

    @property
    def distance(self) -> float:
        return math.hypot(self.x, self.y)

    def matrix(self, z: float = 0.0) -> np.ndarray:
        c, s = math.cos(self.yaw), math.sin(self.yaw)
        return pose(np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]]), np.array([self.x, self.y, z]))


@dataclass(frozen=True, eq=False)
class Footprint:
    points: np.ndarray  # N×3 float32, of which x and y count
    cell: float  # metres
    _by_turn: dict[int, np.ndarray] = field(default_factory=dict, repr=False)

    @classmethod
    def of_scene(cls, scene: Scene) -> "Footprint":
        return cls(scene.upright, CELL_VOXELS * scene.voxel)

    @classmethod
    def of_image(cls, bev: np.ndarray, voxel: float) -> "Footprint":
        """From an H×W×3 uint8 density image without ground, forward up, whose pixels are a voxel wide."""
        rows, columns = np.nonzero(bev[..., 0])
        xy = ((np.array(bev.shape[:2]) - 1) / 2 - np.column_stack([rows, columns])) * voxel
        stacked = np.repeat(xy, bev[rows, columns, 0] // 52 + 1, axis=0)  # 1 to 5 points, as in a column of voxels
        return cls(np.pad(stacked, ((0, 0), (0, 1))).astype(np.float32), CELL_VOXELS * voxel)

    def _spectrum(self, yaw: float = 0.0) -> np.ndarray:
        # The root keeps near and tall things, which collect the most points, from drowning the rest.
        return fft.rfft2(np.sqrt(_draw(self.points, self.cell, yaw)))

    @cached_property
    def _unturned(self) -> np.ndarray:
        return self._spectrum()

    @cached_property
    def signature(self) -> np.ndarray:
        """HARMONICS×RINGS complex64 of unit length, or zero: the Fourier series of each ring of magnitudes."""
        rings = (_polar_sampling() @ np.abs(self._unturned).ravel()).reshape(_ANGLES, RINGS)
        rings = np.sqrt(rings / (rings.mean(axis=0) + 1e-9))
        return _unit(fft.rfft(rings, axis=0)[1 : HARMONICS + 1])

    @cached_property
    def descriptor(self) -> np.ndarray:
        """The part of the signature that no turn changes, for search by Euclidean distance. 1-D float32."""
        return turn_invariants(self.signature[None])[0]

    def poses_in(self, other: "Footprint") -> list[PlanarPose]:
        """The likeliest poses of this footprint in the other's frame, best first."""
        fit = _fit_by_turn(np.einsum("hr,hr->h", other.signature, self.signature.conj()))
        peaks = np.flatnonzero((fit >= np.roll(fit, 1)) & (fit >= np.roll(fit, -1)))
        turns = peaks[np.argsort(-fit[peaks])[:_YAW_GUESSES]].tolist()
        sources = np.array([self._whitened_at(turn) for turn in turns])
        # Half a turn more conjugates a spectrum.
        yaws = [math.pi * (turn / _TURNS + half) for half in (0, 1) for turn in turns]
        products = np.concatenate([sources.conj(), sources])
        products *= other._whitened_at(0)
        poses = []
        for yaw, correlation in zip(yaws, fft.irfft2(products, norm="forward", overwrite_x=True), strict=True):
            best = divmod(int(correlation.argmax()), SIZE)
            x, y = (((index + SIZE // 2) % SIZE - SIZE // 2) * self.cell for index in best)
            poses.append(PlanarPose(float(correlation[best]) / 2, x, y, yaw))
        return sorted(poses, key=lambda each: -each.score)

    def _whitened_at(self, turn: int) -> np.ndarray:
        if turn not in self._by_turn:
            self._by_turn[turn] = _whitened(self._spectrum(math.pi * turn / _TURNS) if turn else self._unturned)
        return self._by_turn[turn]


def similarities(signatures: np.ndarray, signature: np.ndarray) -> np.ndarray:
    """How like one signature each of N is, at its best turn: at most 1."""
    products = np.matmul(signatures.transpose(1, 0, 2), signature.conj()[:, :, None])[..., 0].T
    return _fit_by_turn(products).max(axis=-1)


def turn_invariants(signatures: np.ndarray) -> np.ndarray:
    """N×INVARIANTS float32 of unit length: each harmonic's magnitudes, and its phases between nearby rings."""
    magnitudes = np.abs(signatures)
    roots = signatures * (1 / np.sqrt(magnitudes + 1e-9))
    parts = [magnitudes, *(roots[..., step:] * roots[..., :-step].conj() for step in (1, 2))]
    return _unit_rows(np.hstack([_unit_rows(part.reshape(len(part), -1).view(np.float32)) for part in parts]))


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows * (1 / (np.sqrt(np.einsum("ij,ij->i", rows, rows)) + 1e-9))[:, None]


def _fit_by_turn(products: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(products).view(np.float32) @ _waves()


def _unit(values: np.ndarray) -> np.ndarray:
    return values * np.float32(1 / (math.sqrt(np.vdot(values, values).real) + 1e-9))


def _whitened(spectrum: np.ndarray) -> np.ndarray:
    """With its strongest waves damped, so that a long wall does not outvote all else."""
    return _unit(spectrum * (_passband() / np.sqrt(np.abs(spectrum) + np.float32(1e-6))))


@cache
def _passband() -> np.ndarray:
    squares = fft.fftfreq(SIZE, 1 / SIZE)[:, None] ** 2 + fft.rfftfreq(SIZE, 1 / SIZE) ** 2
    return (np.exp(-squares / (2 * _BLUR_FREQUENCY**2)) - np.exp(-squares / (2 * _LOWEST**2))).astype(np.float32)


@cache
def _waves() -> np.ndarray:
    """Takes the real and imaginary parts of the harmonics to their sum at each turn."""
    phases = 2 * np.pi * np.outer(np.arange(1, HARMONICS + 1), np.arange(_TURNS)) / _TURNS
    return np.stack([np.cos(phases), -np.sin(phases)], axis=1).reshape(-1, _TURNS).astype(np.float32)


@cache
def _polar_sampling() -> sparse.csr_array:
    """Takes a half spectrum to angles × rings, by bilinear samples at two radii in each ring."""
    angles, radii = np.arange(_ANGLES) * np.pi / _ANGLES, np.linspace(_LOWEST, _HIGHEST, 2 * RINGS)
    u, v = np.outer(np.cos(angles), radii).ravel(), np.outer(np.sin(angles), radii).ravel()
    rows, columns = np.floor([[u, u, u + 1, u + 1], [v, v + 1, v, v + 1]])
    weights = (1 - np.abs(u - rows)) * (1 - np.abs(v - columns))
    pixels = (rows % SIZE * (SIZE // 2 + 1) + columns).astype(np.int32)
    places = np.tile(np.arange(len(u)) // 2, 4), pixels.ravel()
    return sparse.csr_array((weights.ravel(), places), (_ANGLES * RINGS, SIZE * (SIZE // 2 + 1)), np.float32)


@njit(cache=True, nogil=True)
def _draw(points: np.ndarray, cell: float, yaw: float) -> np.ndarray:
    """How many points stand in each cell after a turn, each shared among its four nearest cells."""
    image = np.zeros((SIZE, SIZE), np.float32)
    c, s = math.cos(yaw) / cell, math.sin(yaw) / cell
    for index in range(len(points)):
        x, y = c * points[index, 0] - s * points[index, 1], s * points[index, 0] + c * points[index, 1]
        row, column = math.floor(x), math.floor(y)
        down, right = x - row, y - column
        image[row % SIZE, column % SIZE] += (1 - down) * (1 - right)
        image[row % SIZE, (column + 1) % SIZE] += (1 - down) * right
        image[(row + 1) % SIZE, column % SIZE] += down * (1 - right)
        image[(row + 1) % SIZE, (column + 1) % SIZE] += down * right
    return image
