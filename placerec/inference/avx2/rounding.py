"""Rounding both sides of a product to integers whose sums cannot overflow.

By the Cauchy-Schwarz inequality, a sum of products is at most the product of the two norms. So a chunk is scaled by its
norm, and not by its peak. With bytes, each of a word's two pairs has its own 16-bit sum, and so its own norm.
"""

import numpy as np

from placerec.inference.avx2.tile import COLUMNS, HEADER
from placerec.inference.kernels import index, kernel, variable

MAX_SHORT_NORM = 32767  # of a chunk of int16, on either side
# Rounding adds at most 4 to the norm of 64 bytes, and (127 + 4) · (246 + 4) fits in an int16.
_MAX_ROW_NORM, _MAX_WEIGHT_NORM = 127, 246
_MAX_BYTE_STEPS, _MAX_SHORT_STEPS = 32, 128  # words in a chunk; longer chunks are faster and coarser
_BYTE_OFFSET = 128  # makes the rows' bytes unsigned
_FIRST_PAIR = np.tile(np.array([1, 1, 0, 0], np.float32), _MAX_BYTE_STEPS)
_TINY = np.float32(1e-30)  # keeps the scale of a chunk of zeros above zero


@kernel
def round_rows(
    flat: np.ndarray, starts: np.ndarray, centre: np.ndarray, bits: int, words: np.ndarray, scales: np.ndarray
) -> None:
    """Fill `words` and `scales` with the rows at `starts` in `flat`. They are as long as `centre`, which bytes lose."""
    _, chunks, steps = words.shape
    length = steps * 32 // bits
    as_bytes, as_shorts = words.reshape(-1).view(np.uint8), words.reshape(-1).view(np.int16)
    for row in range(len(starts)):
        for chunk in range(chunks):
            column, count = index(chunk * length), index(max(0, min(length, len(centre) - chunk * length)))
            source, target = index(starts[row]) + column, index((row * chunks + chunk) * length)
            squares = first = _TINY
            if bits == 8:
                for k in range(count):
                    value = flat[source + k] - centre[column + k]
                    squares += value * value
                    first += value * value * _FIRST_PAIR[k]
                scale = np.sqrt(max(first, squares - first)) / np.float32(_MAX_ROW_NORM)
                for k in range(count):
                    value = (flat[source + k] - centre[column + k]) / scale
                    as_bytes[target + k] = np.int32(value + np.float32(_BYTE_OFFSET + 0.5))
            else:
                for k in range(count):
                    squares += flat[source + k] * flat[source + k]
                scale = np.sqrt(squares) / np.float32(MAX_SHORT_NORM)
                for k in range(count):
                    as_shorts[target + k] = np.int32(np.rint(flat[source + k] / scale))
            scales[row, chunk] = scale


@kernel
def _zero_panels(rows: int, columns: int, per_word: int, max_steps: int) -> np.ndarray:
    chunks = -(-rows // (per_word * max_steps))
    return np.zeros((-(-columns // COLUMNS), chunks, HEADER - (-rows // (per_word * chunks)), COLUMNS), np.int32)


@kernel
def pack_shorts(matrix: np.ndarray, max_norm: int) -> np.ndarray:
    """The K×M right side of a product as panels of int16. M is a multiple of `COLUMNS`."""
    rows, columns = matrix.shape
    panels = _zero_panels(rows, columns, variable(2), variable(_MAX_SHORT_STEPS))
    length, line = 2 * (panels.shape[2] - HEADER), np.empty(columns, np.int32)
    for chunk in range(panels.shape[1]):
        part, factors = matrix[chunk * length : (chunk + 1) * length], np.full(columns, _TINY)
        for row in range(len(part)):
            for column in range(columns):
                factors[column] += part[row, column] * part[row, column]
        for column in range(columns):
            scale = np.float32(np.sqrt(factors[column]) / np.float32(max_norm))
            panels[column // COLUMNS, chunk, 0, column % COLUMNS], factors[column] = scale.view(np.int32), 1 / scale
        for step in range((len(part) + 1) // 2):
            second = min(2 * step + 1, len(part) - 1)  # A row past the last meets only zeros on the left.
            for column in range(columns):
                low = np.int32(np.rint(part[2 * step, column] * factors[column]))
                line[column] = low & 0xFFFF | np.int32(np.rint(part[second, column] * factors[column])) << 16
            for panel in range(len(panels)):
                for column in range(COLUMNS):
                    panels[panel, chunk, HEADER + step, column] = line[panel * COLUMNS + column]
    return panels


def pack_bytes(matrix: np.ndarray) -> np.ndarray:
    """The same as panels of bytes."""
    panels = _zero_panels(len(matrix), matrix.shape[1], 4, _MAX_BYTE_STEPS)
    chunks, steps = panels.shape[1], panels.shape[2] - HEADER
    padded = np.pad(matrix, ((0, 4 * chunks * steps - len(matrix)), (0, 0)))
    pairs = padded.reshape(chunks, steps, 2, 2, -1, COLUMNS).transpose(4, 0, 1, 5, 2, 3)  # a word's bytes come last
    # The instruction saturates the sum of a pair's two products, each with an unsigned byte of up to 255.
    peaks = np.maximum(np.abs(pairs).max(axis=5), np.abs(pairs.sum(axis=5))).max(axis=2)
    norms = np.sqrt(np.square(pairs).sum(axis=(2, 5)) + _TINY)
    scales = np.maximum(peaks / 127, norms / _MAX_WEIGHT_NORM).max(axis=3)
    rounded = np.rint(pairs / scales[:, :, None, :, None, None]).astype(np.int8, order="C")
    panels[:, :, 0] = scales.view(np.int32)
    # Sums wrap around, so only their final value must fit. They start at minus what the rows' offset will add.
    panels[:, :, 1] = (-_BYTE_OFFSET * rounded.sum(axis=(2, 5))).astype(np.int16).view(np.int32)[..., 0]
    panels[:, :, HEADER:] = rounded.reshape(*rounded.shape[:4], 4).view(np.int32)[..., 0]
    return panels
