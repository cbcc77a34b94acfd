"""Fourier transforms of real images of one small size, in vector instructions. SciPy's take three times as long.

Both passes of a transform work on strips of `LANES` columns. Each row of a strip has their real parts, and then their
imaginary parts. Two real strips are transformed at once, as the two parts of a complex one.
"""

import numpy as np
from numba import njit

from placerec.geometry.lanes import LANES, Lanes, load, load_columns, store

SIZE = 128
HALF = SIZE // 2 + LANES  # columns of a half spectrum: the SIZE / 2 + 1 that it has, and zeros that fill the lanes
_MIDDLE, _PITCH = SIZE // 2, 2 * LANES
_IMAGINARY = SIZE * HALF  # where that part of a spectrum begins
_TWIDDLES = np.exp(-2j * np.pi * np.arange(SIZE // 2) / SIZE).astype(np.complex64)
_REVERSED = np.array([int(f"{row:0{SIZE.bit_length() - 1}b}"[::-1], 2) for row in range(SIZE)], np.int64)

_Complex = tuple[Lanes, Lanes]


@njit(cache=True, nogil=True)
def half_spectrum(image: np.ndarray) -> np.ndarray:
    """`rfft2(image.T)` of SIZE×SIZE float32, as 2×SIZE×HALF: the real part, and the imaginary part."""
    strip, halfway = np.empty((SIZE, _PITCH), np.float32), np.zeros((2, HALF, SIZE), np.float32)
    for first in range(0, _MIDDLE, LANES):
        for row in range(SIZE):
            start = row * SIZE + first
            _put(strip, _REVERSED[row], (load(image, start), load(image, start + _MIDDLE)))
        _transform_columns(strip)
        for row in range(_MIDDLE + 1):
            ahead, behind, start = _get(strip, row), _get(strip, -row % SIZE), row * SIZE + first
            store(halfway, start, 0.5 * (ahead[0] + behind[0]))
            store(halfway, start + _IMAGINARY, 0.5 * (ahead[1] - behind[1]))
            store(halfway, start + _MIDDLE, 0.5 * (ahead[1] + behind[1]))
            store(halfway, start + _MIDDLE + _IMAGINARY, 0.5 * (behind[0] - ahead[0]))
    spectrum = np.empty((2, SIZE, HALF), np.float32)
    for first in range(0, HALF, LANES):
        for part in range(2):
            for top in range(0, SIZE, LANES):
                columns = load_columns(halfway, part * _IMAGINARY + first * SIZE + top, SIZE)
                for lane in range(LANES):
                    store(strip, _REVERSED[top + lane] * _PITCH + part * LANES, columns[lane])
        _transform_columns(strip)
        for row in range(SIZE):
            real, imaginary = _get(strip, row)
            store(spectrum, row * HALF + first, real)
            store(spectrum, row * HALF + first + _IMAGINARY, imaginary)
    return spectrum


@njit(cache=True, nogil=True)
def correlation(a: np.ndarray, b: np.ndarray, is_turned: bool) -> np.ndarray:
    """`irfft2(a * conj(b), norm="forward").T` of two half spectra. A turn of b's image by 180° conjugates it again."""
    strip, halfway = np.empty((SIZE, _PITCH), np.float32), np.empty((2, HALF, SIZE), np.float32)
    sign = -1 if is_turned else 1
    for first in range(0, HALF, LANES):
        for row in range(SIZE):
            start = row * HALF + first
            ax, ay = load(a, start), load(a, start + _IMAGINARY)
            bx, by = load(b, start), sign * load(b, start + _IMAGINARY)
            # Since the result is real, the forward transform of the conjugate is the inverse one.
            _put(strip, _REVERSED[row], (ax * bx + ay * by, ax * by - ay * bx))
        _transform_columns(strip)
        for part in range(2):
            for top in range(0, SIZE, LANES):
                columns = load_columns(strip, top * _PITCH + part * LANES, _PITCH)
                for lane in range(LANES):
                    store(halfway, part * _IMAGINARY + (first + lane) * SIZE + top, columns[lane])
    image = np.empty((SIZE, SIZE), np.float32)
    for first in range(0, _MIDDLE, LANES):
        for row in range(_MIDDLE + 1):
            start = row * SIZE + first
            ax, ay = load(halfway, start), load(halfway, start + _IMAGINARY)
            bx, by = load(halfway, start + _MIDDLE), load(halfway, start + _MIDDLE + _IMAGINARY)
            _put(strip, _REVERSED[-row % SIZE], (ax + by, bx - ay))
            _put(strip, _REVERSED[row], (ax - by, bx + ay))
        _transform_columns(strip)
        for row in range(SIZE):
            left, right = _get(strip, row)
            store(image, row * SIZE + first, left)
            store(image, row * SIZE + first + _MIDDLE, right)
    return image


@njit
def _transform_columns(strip: np.ndarray) -> None:
    """Cooley-Tukey in place, on rows that are in bit-reversed order."""
    for row in range(0, SIZE, 2):
        a, b = _get(strip, row), _get(strip, row + 1)
        _put(strip, row, (a[0] + b[0], a[1] + b[1]))
        _put(strip, row + 1, (a[0] - b[0], a[1] - b[1]))
    for length in (2, 8, 32):  # Four transforms of this length become one, in two stages that stay in registers.
        groups = SIZE // (4 * length)
        for offset in range(length):
            inner, outer = _TWIDDLES[2 * offset * groups], _TWIDDLES[offset * groups]
            quarter_on = _TWIDDLES[offset * groups + SIZE // 4]
            for group in range(groups):
                row = 4 * length * group + offset
                a, b = _butterfly(_get(strip, row), _get(strip, row + length), inner)
                c, d = _butterfly(_get(strip, row + 2 * length), _get(strip, row + 3 * length), inner)
                (a, c), (b, d) = _butterfly(a, c, outer), _butterfly(b, d, quarter_on)
                _put(strip, row, a)
                _put(strip, row + length, b)
                _put(strip, row + 2 * length, c)
                _put(strip, row + 3 * length, d)


@njit
def _butterfly(a: _Complex, b: _Complex, twiddle: complex) -> tuple[_Complex, _Complex]:
    cosine, sine = twiddle.real, twiddle.imag
    total = a[0] + b[0] * cosine - b[1] * sine, a[1] + b[0] * sine + b[1] * cosine
    return total, (2 * a[0] - total[0], 2 * a[1] - total[1])  # In this form, every operation is a multiply-add.


@njit
def _get(strip: np.ndarray, row: int) -> _Complex:
    return load(strip, row * _PITCH), load(strip, row * _PITCH + LANES)


@njit
def _put(strip: np.ndarray, row: int, values: _Complex) -> None:
    store(strip, row * _PITCH, values[0])
    store(strip, row * _PITCH + LANES, values[1])
