"""The BEV spectrum of a scan: a descriptor for retrieval, and 2D registration in the manner of Fourier-Mellin.

Translating an image leaves the magnitude of its spectrum unchanged, and rotating the image rotates it. So the
magnitudes alone give the yaw between two scans. Once the yaw is known, one cross-correlation gives the translation.
"""

import math
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from numba import njit
from scipy import fft, sparse

from placerec.geometry.scene import Scene
from placerec.geometry.transforms import pose

SIZE = 128  # cells along a side of the BEV. Points farther out wrap around, as the Fourier transform assumes.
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
        return pose(np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]]), np.array([self.x, self.y, z]))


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
        # Near and tall objects collect the most points. The square root keeps them from dominating.
        return fft.rfft2(np.sqrt(_rasterise(self.points, self.weights, self.cell, yaw)))

    @cached_property
    def _unrotated(self) -> np.ndarray:
        return self._spectrum()

    @cached_property
    def signature(self) -> np.ndarray:
        """The Fourier series of each ring of the magnitudes: HARMONICS×RINGS complex64 of unit length, or zero."""
        rings = (_polar_sampling() @ np.abs(self._unrotated).ravel()).reshape(_ANGLES, RINGS)
        rings = np.sqrt(rings / (rings.mean(axis=0) + 1e-9))
        return _unit(fft.rfft(rings, axis=0)[1 : HARMONICS + 1])

    def poses_in(self, other: "Footprint") -> list[PlanarPose]:
        """The likeliest poses of this footprint in the other's frame, best first."""
        fit = _correlation_by_yaw(np.einsum("hr,hr->h", other.signature, self.signature.conj()))
        peaks = np.flatnonzero((fit >= np.roll(fit, 1)) & (fit >= np.roll(fit, -1)))
        steps = peaks[np.argsort(-fit[peaks])[:_YAW_GUESSES]].tolist()
        sources = np.array([self._whitened_at(step) for step in steps])
        # Each yaw is also tried 180° further, which only conjugates the spectrum.
        yaws = [math.pi * (step / _YAW_STEPS + half) for half in (0, 1) for step in steps]
        products = np.concatenate([sources.conj(), sources])
        products *= other._whitened_at(0)
        poses = []
        for yaw, correlation in zip(yaws, fft.irfft2(products, norm="forward", overwrite_x=True), strict=True):
            best = divmod(int(correlation.argmax()), SIZE)
            x, y = (((index + SIZE // 2) % SIZE - SIZE // 2) * self.cell for index in best)
            poses.append(PlanarPose(float(correlation[best]) / 2, x, y, yaw))
        return sorted(poses, key=lambda each: -each.score)

    def _whitened_at(self, step: int) -> np.ndarray:
        if step not in self._by_yaw:
            self._by_yaw[step] = _whitened(self._spectrum(math.pi * step / _YAW_STEPS) if step else self._unrotated)
        return self._by_yaw[step]


def similarities(signatures: np.ndarray, signature: np.ndarray) -> np.ndarray:
    """The correlation of each of N signatures with one other, at the best yaw. It is at most 1."""
    products = np.matmul(signatures.transpose(1, 0, 2), signature.conj()[:, :, None])[..., 0].T
    return _correlation_by_yaw(products).max(axis=-1)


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


def _correlation_by_yaw(products: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(products).view(np.float32) @ _inverse_dft()


def _unit(values: np.ndarray) -> np.ndarray:
    return values * np.float32(1 / (math.sqrt(np.vdot(values, values).real) + 1e-9))


def _whitened(spectrum: np.ndarray) -> np.ndarray:
    """The spectrum with its strongest frequencies damped, so that a long wall does not dominate the correlation."""
    return _unit(spectrum * (_passband() / np.sqrt(np.abs(spectrum) + np.float32(1e-6))))


@cache
def _passband() -> np.ndarray:
    squares = fft.fftfreq(SIZE, 1 / SIZE)[:, None] ** 2 + fft.rfftfreq(SIZE, 1 / SIZE) ** 2
    return (np.exp(-squares / (2 * _BLUR_FREQUENCY**2)) - np.exp(-squares / (2 * _MIN_FREQUENCY**2))).astype(np.float32)


@cache
def _inverse_dft() -> np.ndarray:
    """The matrix that maps the real and imaginary parts of the harmonics to their sum at each yaw."""
    phases = 2 * np.pi * np.outer(np.arange(1, HARMONICS + 1), np.arange(_YAW_STEPS)) / _YAW_STEPS
    return np.stack([np.cos(phases), -np.sin(phases)], axis=1).reshape(-1, _YAW_STEPS).astype(np.float32)


@cache
def _polar_sampling() -> sparse.csr_array:
    """The matrix that resamples a half spectrum to angles × rings, bilinearly and at two radii in each ring."""
    angles, radii = np.arange(_ANGLES) * np.pi / _ANGLES, np.linspace(_MIN_FREQUENCY, _MAX_FREQUENCY, 2 * RINGS)
    return bilinear_sampling(angles, radii, (SIZE, SIZE // 2 + 1), radii_a_ring=2)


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
    """The density BEV of the points, rotated by `yaw`."""
    image = np.zeros((SIZE, SIZE), np.float32)
    c, s = math.cos(yaw) / cell, math.sin(yaw) / cell
    for index in range(len(points)):
        x, y = c * points[index, 0] - s * points[index, 1], s * points[index, 0] + c * points[index, 1]
        splat(image, x, y, 1.0 if weights is None else weights[index])
    return image


@njit(inline="always")
def splat(image: np.ndarray, x: float, y: float, weight: float) -> None:
    """Share a point among its four nearest cells. The image's side is a power of two, and it wraps around."""
    row, column, last = math.floor(x), math.floor(y), len(image) - 1
    down, right = x - row, y - column
    image[row & last, column & last] += (1 - down) * (1 - right) * weight
    image[row & last, (column + 1) & last] += (1 - down) * right * weight
    image[(row + 1) & last, column & last] += down * (1 - right) * weight
    image[(row + 1) & last, (column + 1) & last] += down * right * weight
