"""The BEV spectrum of a scan: a descriptor for retrieval, and 2D registration in the manner of Fourier-Mellin.

Translating an image leaves the magnitude of its spectrum unchanged, and rotating the image rotates it. So the
magnitudes alone give the yaw between two scans. Once the yaw is known, one cross-correlation gives the translation.
"""

import math
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from numba import njit
from scipy import sparse

from placerec.geometry.fourier import HALF, SIZE, correlation, half_spectrum
from placerec.geometry.lanes import LANES, largest, load, maximum, spread, total
from placerec.geometry.scene import Scene

# The BEV has `SIZE` cells along a side. Points farther out wrap around, as the Fourier transform assumes.
CELL_VOXELS = 1.75  # the side of a cell: 0.7 m outdoors, where the BEV then spans 90 m
RINGS, HARMONICS = 24, 24  # the shape of a signature, which is part of the map file's format
INVARIANTS = HARMONICS * (5 * RINGS - 6)  # the length of a row of `turn_invariants`
_ANGLES, _YAW_STEPS = 120, 180  # samples of a ring, and yaws tried, in 180°. The magnitudes repeat after that.
_MIN_FREQUENCY, _MAX_FREQUENCY = 4, 44  # of the innermost and outermost rings, in cycles along a side
_BLUR_FREQUENCY = 50  # cycles along a side: the sigma of the low-pass filter in registration
_GREYS_A_POINT = 51  # A white pixel stands for five points, as in a column of voxels.
_YAW_GUESSES = 3  # Crossing streets fit at several yaws, so this many peaks are tried.


@dataclass(frozen=True)
class PlanarPose:
    """The 2D pose of one BEV in the frame of another, in metres and radians."""

    score: float  # their correlation there, at most 1
    x: float
    y: float
    yaw: float

    @property
    def distance(self) -> float:
        return math.hypot(self.x, self.y)

    def matrix(self, z: float = 0.0) -> np.ndarray:
        c, s = math.cos(self.yaw), math.sin(self.yaw)
        return np.array([[c, -s, 0, self.x], [s, c, 0, self.y], [0, 0, 1, z], [0, 0, 0, 1]])


@dataclass(frozen=True, eq=False)
class Footprint:
    """The BEV spectrum of a scan's upright points."""

    points: np.ndarray  # N×3 float32, of which only x and y are used
    cell: float  # metres
    weights: np.ndarray | None = None  # (N,) float32: how many points each stands for, if that is not one
    _by_yaw: dict[int, np.ndarray] = field(default_factory=dict, repr=False)

    @classmethod
    def of_scene(cls, scene: Scene) -> "Footprint":
        return cls(scene.upright, CELL_VOXELS * scene.voxel)

    @classmethod
    def of_image(cls, bev: np.ndarray, voxel: float) -> "Footprint":
        """From an H×W×3 uint8 density image without ground, forward up, whose pixels are a voxel wide."""
        rows, columns = np.nonzero(bev[..., 0])
        xy = ((np.array(bev.shape[:2]) - 1) / 2 - np.column_stack([rows, columns])) * voxel
        weights = bev[rows, columns, 0] / np.float32(_GREYS_A_POINT)
        return cls(np.pad(xy, ((0, 0), (0, 1))).astype(np.float32), CELL_VOXELS * voxel, weights)

    def _spectrum(self, yaw: float = 0.0) -> np.ndarray:
        return half_spectrum(_rasterise(self.points, self.weights, self.cell, yaw))

    @cached_property
    def _unrotated(self) -> tuple[np.ndarray, np.ndarray]:
        """The whitened spectrum, and the rings of its magnitudes before that."""
        magnitudes = _whiten(spectrum := self._spectrum(), _passband())
        return spectrum, (_polar_sampling() @ magnitudes).reshape(_ANGLES, RINGS)

    @cached_property
    def signature(self) -> np.ndarray:
        """The Fourier series of each ring of the magnitudes: HARMONICS×RINGS complex64 of unit length, or zero."""
        rings = self._unrotated[1]
        rings = np.sqrt(rings / (rings.sum(axis=0) / _ANGLES + 1e-9))
        return _unit(np.ascontiguousarray((rings.T @ _harmonics(_ANGLES).T).view(np.complex64).T))

    def poses_in(self, other: "Footprint", yaw: float = 0.0, max_turn: float = math.inf) -> list[PlanarPose]:
        """The likeliest poses of this footprint in the other's frame, best first, less those too far from `yaw`."""
        products = np.einsum("hr,hr->h", other.signature, self.signature.conj())
        steps, poses = _highest_peaks(products.view(np.float32) @ _harmonics(_YAW_STEPS)).tolist(), []
        for is_turned in (False, True):  # Each yaw is also tried 180° further.
            for step in steps:
                angle = math.pi * (step / _YAW_STEPS + is_turned)
                if abs(math.remainder(angle - yaw, math.tau)) <= max_turn:
                    score, y, x = _peak(correlation(other._unrotated[0], self._whitened_at(step), is_turned))
                    poses.append(PlanarPose(score / 2, x * self.cell, y * self.cell, angle))
        return sorted(poses, key=lambda each: -each.score)

    def _whitened_at(self, step: int) -> np.ndarray:
        if step not in self._by_yaw:
            _whiten(spectrum := self._spectrum(math.pi * step / _YAW_STEPS), _passband())
            self._by_yaw[step] = spectrum
        return self._by_yaw[step]


def similarities(signatures: np.ndarray, signature: np.ndarray) -> np.ndarray:
    """The correlation of each of N signatures with one other, at the best yaw. It is at most 1."""
    stored, own = (np.ascontiguousarray(each, np.complex64) for each in (signatures, signature))
    real, imaginary = _harmonic_products(stored.view(np.float32), own.view(np.float32), (1j * own).view(np.float32))
    # A yaw and its negative share the cosines and differ in the sign of the sines, so half of the yaws will do.
    cosines, sines = (_harmonics(_YAW_STEPS)[part::2, : _YAW_STEPS // 2 + 1].T for part in (0, 1))
    odd = sines @ imaginary.T
    np.abs(odd, out=odd)
    odd += cosines @ real.T
    return odd.max(axis=0)


def turn_invariants(signatures: np.ndarray) -> np.ndarray:
    """The rotation-invariant descriptors of N signatures: N×INVARIANTS float32 of unit length.

    They hold each harmonic's magnitudes, and the differences of its phase between nearby rings.
    """
    magnitudes = np.abs(signatures)
    roots = signatures * (1 / np.sqrt(magnitudes + 1e-9))
    parts = [magnitudes, *(roots[..., step:] * roots[..., :-step].conj() for step in (1, 2))]
    return _unit_rows(np.hstack([_unit_rows(part.reshape(len(part), -1).view(np.float32)) for part in parts]))


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows * (1 / (np.sqrt(np.einsum("ij,ij->i", rows, rows)) + 1e-9))[:, None]


def _unit(values: np.ndarray) -> np.ndarray:
    return values * np.float32(1 / (math.sqrt(np.vdot(values, values).real) + 1e-9))


@cache
def _passband() -> np.ndarray:
    squares = np.fft.fftfreq(SIZE, 1 / SIZE)[:, None] ** 2 + np.arange(HALF) ** 2
    return (np.exp(-squares / (2 * _BLUR_FREQUENCY**2)) - np.exp(-squares / (2 * _MIN_FREQUENCY**2))).astype(np.float32)


@cache
def _harmonics(angles: int) -> np.ndarray:
    """The Fourier matrix between the harmonics' real and imaginary parts, in turn, and samples at so many angles."""
    phases = 2 * np.pi * np.outer(np.arange(1, HARMONICS + 1), np.arange(angles)) / angles
    return np.stack([np.cos(phases), -np.sin(phases)], axis=1).reshape(-1, angles).astype(np.float32)


@cache
def _polar_sampling() -> sparse.csr_array:
    """The matrix that resamples a half spectrum to angles × rings, bilinearly and at two radii in each ring."""
    angles, radii = np.arange(_ANGLES) * np.pi / _ANGLES, np.linspace(_MIN_FREQUENCY, _MAX_FREQUENCY, 2 * RINGS)
    return bilinear_sampling(angles, radii, (SIZE, HALF), radii_a_ring=2)


def bilinear_sampling(
    angles: np.ndarray, radii: np.ndarray, shape: tuple[int, int], centre: int = 0, radii_a_ring: int = 1
) -> sparse.csr_array:
    """The matrix that resamples a flattened image to angles × rings around a pixel. Rows wrap around."""
    u, v = np.outer(np.cos(angles), radii).ravel() + centre, np.outer(np.sin(angles), radii).ravel() + centre
    rows, columns = np.floor([[u, u, u + 1, u + 1], [v, v + 1, v, v + 1]])
    weights = (1 - np.abs(u - rows)) * (1 - np.abs(v - columns))
    pixels = (rows % shape[0] * shape[1] + columns).astype(np.int32)
    places = np.tile(np.arange(len(u)) // radii_a_ring, 4), pixels.ravel()
    return sparse.csr_array((weights.ravel(), places), (len(u) // radii_a_ring, shape[0] * shape[1]), np.float32)


@njit(cache=True, nogil=True)
def _rasterise(points: np.ndarray, weights: np.ndarray | None, cell: float, yaw: float) -> np.ndarray:
    """The density BEV of the points, rotated by `yaw`, with a row for each y."""
    image = np.zeros((SIZE, SIZE), np.float32)
    c, s = math.cos(yaw) / cell, math.sin(yaw) / cell
    for index in range(len(points)):
        x, y = c * points[index, 0] - s * points[index, 1], s * points[index, 0] + c * points[index, 1]
        splat(image, y, x, 1.0 if weights is None else weights[index])
    # Near and tall objects collect the most points. The square root keeps them from dominating.
    cells = image.ravel()
    for index in range(len(cells)):
        cells[index] = np.sqrt(cells[index])
    return image


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _whiten(spectrum: np.ndarray, passband: np.ndarray) -> np.ndarray:
    """Damp the strongest frequencies, so that a long wall does not dominate a correlation, and scale to unit length.

    It works in place, and returns the magnitudes that the spectrum had, flattened.
    """
    real, imaginary, gains = spectrum[0].ravel(), spectrum[1].ravel(), passband.ravel()
    magnitudes, power = np.empty_like(real), np.float32(0)
    for index in range(len(real)):
        magnitudes[index] = np.sqrt(real[index] * real[index] + imaginary[index] * imaginary[index])
        power += gains[index] * gains[index] * magnitudes[index]
    scale = np.float32(1 / (math.sqrt(power) + 1e-9))
    for index in range(len(real)):
        gain = scale * gains[index] / np.sqrt(magnitudes[index] + np.float32(1e-6))
        real[index], imaginary[index] = gain * real[index], gain * imaginary[index]
    return magnitudes


@njit(cache=True, nogil=True)
def _harmonic_products(signatures: np.ndarray, own: np.ndarray, own_times_i: np.ndarray) -> np.ndarray:
    """2×N×HARMONICS: the real and imaginary parts of each signature times the conjugate of `own`, summed over rings."""
    products = np.empty((2, len(signatures), HARMONICS), np.float32)
    for row in range(len(signatures)):
        for harmonic in range(HARMONICS):
            real = imaginary = spread(0)
            for part in range(2 * RINGS // LANES):
                first = 2 * RINGS * harmonic + part * LANES
                values = load(signatures, row * 2 * RINGS * HARMONICS + first)
                real, imaginary = real + values * load(own, first), imaginary + values * load(own_times_i, first)
            products[0, row, harmonic], products[1, row, harmonic] = total(real), total(imaginary)
    return products


@njit(cache=True, nogil=True)
def _highest_peaks(fit: np.ndarray) -> np.ndarray:
    """Where a circular array has its highest local maxima, best first."""
    peaks, count = np.empty(_YAW_GUESSES + 1, np.int64), 0
    for step in range(len(fit)):
        if fit[step] >= fit[step - 1] and fit[step] >= fit[(step + 1) % len(fit)]:
            rank = count
            while rank and fit[peaks[rank - 1]] < fit[step]:
                peaks[rank] = peaks[rank - 1]
                rank -= 1
            peaks[rank], count = step, min(count + 1, _YAW_GUESSES)
    return peaks[:count]


@njit(cache=True, nogil=True)
def _peak(image: np.ndarray) -> tuple[float, int, int]:
    """The highest value of an image that wraps around, and its row and column, from -SIZE / 2 on."""
    best, row, column = -np.inf, 0, 0
    for each in range(SIZE):
        highest = load(image, each * SIZE)
        for first in range(LANES, SIZE, LANES):
            highest = maximum(highest, load(image, each * SIZE + first))
        if largest(highest) > best:
            best, row = largest(highest), each
    while column < SIZE - 1 and image[row, column] != best:
        column += 1
    return best, (row + SIZE // 2) % SIZE - SIZE // 2, (column + SIZE // 2) % SIZE - SIZE // 2


@njit(inline="always")
def splat(image: np.ndarray, x: float, y: float, weight: float) -> None:
    """Share a point among its four nearest cells. The image's side is a power of two, and it wraps around."""
    row, column, last = math.floor(x), math.floor(y), len(image) - 1
    down, right = x - row, y - column
    image[row & last, column & last] += (1 - down) * (1 - right) * weight
    image[row & last, (column + 1) & last] += (1 - down) * right * weight
    image[(row + 1) & last, column & last] += down * (1 - right) * weight
    image[(row + 1) & last, (column + 1) & last] += down * right * weight
