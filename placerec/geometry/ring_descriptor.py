"""A descriptor of a scan's upright points that is invariant to yaw.

It samples two views on rings. The magnitude of the BEV's spectrum says which structures there are, wherever the sensor
stands among them. The blurred BEV, or layout, says where it stands. A turn shifts every ring alike, which multiplies a
harmonic of all rings by one phase. The products between every two rings cancel that phase, and lose nothing else of
the harmonic.
"""

import math
from functools import cache

import numpy as np
from numba import njit
from scipy import fft, sparse

from placerec.geometry.footprint import CELL_VOXELS, SIZE, bilinear_sampling, splat

_SPECTRUM_RINGS, _SPECTRUM_HARMONICS, _SPECTRUM_ANGLES = 16, 16, 96
_MIN_FREQUENCY, _MAX_FREQUENCY = 2, 32  # cycles along the BEV's side. Finer detail does not survive a sparse scan.
_LAYOUT_RINGS, _LAYOUT_HARMONICS, _LAYOUT_ANGLES = 12, 7, 64
_COARSE = SIZE // 2  # cells along a side of the layout
_LAYOUT_REACH, _BLUR = 28.5, 1.4  # coarse cells: 40 m and 2 m outdoors
_HIGH_VOXELS = 15  # From the sensor's height up to this, a point passes from the layout's low layer to its high one.
_LAYOUT_SHARE = 0.6  # of the descriptor's squared length
_SPECTRUM_LENGTH = _SPECTRUM_HARMONICS * _SPECTRUM_RINGS**2
LENGTH = _SPECTRUM_LENGTH + 2 * _LAYOUT_HARMONICS * _LAYOUT_RINGS**2


def ring_descriptor(points: np.ndarray, voxel: float, weights: np.ndarray | None = None) -> np.ndarray:
    """(LENGTH,) float32 of unit length for N×3 levelled upright points, or zero if none is within reach."""
    fine, layers = _rasterise(points, weights, CELL_VOXELS * voxel, _HIGH_VOXELS * voxel, _round_window())
    descriptor = np.zeros(LENGTH, np.float32)

    spectrum = fft.fft(fft.rfft(fine)[:, : _MAX_FREQUENCY + 2], axis=0)
    rings = (_spectrum_sampling() @ np.abs(spectrum).ravel()).reshape(_SPECTRUM_ANGLES, _SPECTRUM_RINGS)
    harmonics = _fourier_series(_SPECTRUM_HARMONICS + 1, _SPECTRUM_ANGLES) @ rings
    if not harmonics[0].all():
        return descriptor
    # Harmonic 0 is a ring's sum. Dividing by it gives every frequency the same say.
    _ring_products(harmonics[2:] / harmonics[0], 1 - _LAYOUT_SHARE, descriptor[:_SPECTRUM_LENGTH])

    blurred = np.sqrt(_blur() @ layers @ _blur())
    rings = (_layout_sampling() @ blurred.ravel()).reshape(2, _LAYOUT_ANGLES, _LAYOUT_RINGS)
    harmonics = _fourier_series(_LAYOUT_HARMONICS, _LAYOUT_ANGLES) @ rings
    _ring_products(harmonics.reshape(-1, _LAYOUT_RINGS), _LAYOUT_SHARE, descriptor[_SPECTRUM_LENGTH:])
    descriptor /= math.sqrt(descriptor @ descriptor)  # The layout is empty if all points lie beyond its reach.
    return descriptor


@njit(cache=True, nogil=True, fastmath=True)
def _ring_products(harmonics: np.ndarray, share: float, products: np.ndarray) -> None:
    """Fill `products` with each harmonic's Gram matrix over the rings, scaled to a squared length of `share`.

    The rows of `harmonics` are real and imaginary parts in turn. A Gram matrix has a symmetric real part and an
    antisymmetric imaginary one, so their sum keeps both.
    """
    rings, squares = harmonics.shape[1], 0.0
    matrices = products.reshape(-1, rings, rings)
    for number, matrix in enumerate(matrices):
        real, imaginary = harmonics[2 * number], harmonics[2 * number + 1]
        energy = (real**2 + imaginary**2).sum()
        scale = np.float32(1 / math.sqrt(energy + 1e-18))  # Strong harmonics must not drown the weak ones.
        squares += energy
        for row in range(rings):
            plus, minus = scale * (real[row] + imaginary[row]), scale * (imaginary[row] - real[row])
            for column in range(rings):
                matrix[row, column] = plus * real[column] + minus * imaginary[column]
    products *= np.float32(math.sqrt(share / (squares + 1e-18)))


@njit(cache=True, nogil=True, fastmath=True)
def _rasterise(
    points: np.ndarray, weights: np.ndarray | None, cell: float, high: float, window: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The BEV with the sensor at its centre, and those of the low and the high points at half the size."""
    fine, layers = np.zeros((SIZE, SIZE), np.float32), np.zeros((2, _COARSE, _COARSE), np.float32)
    for index in range(len(points)):
        x, y = points[index, 0] / cell + SIZE // 2, points[index, 1] / cell + SIZE // 2
        if min(x, y) >= 0 and max(x, y) < SIZE - 2:
            weight, share = 1.0 if weights is None else weights[index], min(max(points[index, 2] / high, 0.0), 1.0)
            splat(fine, x, y, weight)
            splat(layers[0], x / 2, y / 2, weight * (1 - share))
            splat(layers[1], x / 2, y / 2, weight * share)
    # Near and tall objects collect the most points. The square root keeps them from dominating.
    for row in range(SIZE):
        for column in range(SIZE):
            fine[row, column] = math.sqrt(fine[row, column]) * window[row, column]
    return fine, np.sqrt(layers)


@cache
def _round_window() -> np.ndarray:
    """It fades the BEV out inside its corners, which would hold other points after a turn."""
    radii = np.hypot(*np.meshgrid(*2 * [np.arange(SIZE) - SIZE // 2])) / (SIZE // 2 - 1)
    return np.clip(5 * (1 - radii), 0, 1).astype(np.float32)


@cache
def _blur() -> np.ndarray:
    offsets = np.subtract.outer(np.arange(_COARSE), np.arange(_COARSE)) / _BLUR
    return np.where(np.abs(offsets) < 5, np.exp(-(offsets**2) / 2), 0).astype(np.float32)


@cache
def _fourier_series(harmonics: int, angles: int) -> np.ndarray:
    """The matrix from samples around a ring to the real and imaginary parts of its first harmonics, in turn."""
    phases = 2 * np.pi * np.outer(np.arange(harmonics), np.arange(angles)) / angles
    return np.stack([np.cos(phases), -np.sin(phases)], axis=1).reshape(-1, angles).astype(np.float32)


@cache
def _spectrum_sampling() -> sparse.csr_array:
    angles = np.arange(_SPECTRUM_ANGLES) * np.pi / _SPECTRUM_ANGLES
    radii = np.linspace(_MIN_FREQUENCY, _MAX_FREQUENCY, 2 * _SPECTRUM_RINGS)
    return bilinear_sampling(angles, radii, (SIZE, _MAX_FREQUENCY + 2), radii_a_ring=2)


@cache
def _layout_sampling() -> sparse.csr_array:
    """For both layers. Outer rings weigh more, since they are longer, and change less as the sensor moves."""
    angles = np.arange(_LAYOUT_ANGLES) * 2 * np.pi / _LAYOUT_ANGLES
    radii = (np.arange(_LAYOUT_RINGS) + 0.5) * _LAYOUT_REACH / _LAYOUT_RINGS
    weights = sparse.diags_array(np.tile(radii**0.75, _LAYOUT_ANGLES).astype(np.float32))
    of_layer = weights @ bilinear_sampling(angles, radii, (_COARSE, _COARSE), centre=_COARSE // 2)
    return sparse.csr_array(sparse.block_diag([of_layer, of_layer]))
