"""Rows of floats times packed weights, a block of rows at a time."""

import numpy as np

from placerec.inference.avx2.rounding import MAX_SHORT_NORM, pack_bytes, pack_shorts, round_rows
from placerec.inference.avx2.tile import COLUMNS, HEADER, ROWS, multiply_tile
from placerec.inference.kernels import BLOCK, aligned_floats, block_means, in_threads, kernel

NO_FLOOR = np.float32(-np.inf)


class Linear:
    """rows · `matrix` + `bias` in int16, with an error of about 0.02%.

    Args:
        matrix: K×M float32.
        bias: M values.
        relu: Whether a ReLU follows.
        in_bytes: Twice as fast, with an error of about 2% that pooling must average out. Each block's mean row still
            goes through int16, since its error would be the same in all of the block's rows.
    """

    def __init__(
        self, matrix: np.ndarray, bias: np.ndarray | None = None, relu: bool = False, in_bytes: bool = False
    ) -> None:
        self.inputs, self.outputs = matrix.shape
        matrix = _in_whole_panels(matrix)
        self._shorts, self._bytes = pack_shorts(matrix, MAX_SHORT_NORM), pack_bytes(matrix) if in_bytes else None
        self._bias = np.zeros((1, matrix.shape[1]), np.float32) if bias is None else _in_whole_panels(bias[None])
        self._floor, self._origin = np.float32(0) if relu else NO_FLOOR, np.zeros((1, self.inputs), np.float32)

    def __call__(self, values: np.ndarray, starts: np.ndarray | None = None) -> np.ndarray:
        """N×K to N×M. With `starts`, the rows are the K values from each of these offsets in the flattened `values`."""
        flat = np.ascontiguousarray(values, np.float32).reshape(-1)
        if starts is None and values.shape[1:] == (self.inputs,):
            starts = np.arange(0, flat.size, self.inputs)
        elif starts is None or starts.min() < 0 or starts.max() + self.inputs > flat.size:
            raise ValueError(f"Values of shape {values.shape} do not hold these rows of {self.inputs}.")
        if self._bytes is None:
            out = _product(flat, starts, self._origin, self._shorts, self._bias, 16, self._floor)
        else:
            means = block_means(flat, starts, self.inputs)
            mean_starts = np.arange(0, means.size, self.inputs)
            biases = _product(means.reshape(-1), mean_starts, self._origin, self._shorts, self._bias, 16, NO_FLOOR)
            out = _product(flat, starts, means, self._bytes, biases, 8, self._floor)
        return np.ascontiguousarray(out[:, : self.outputs])


def _in_whole_panels(matrix: np.ndarray) -> np.ndarray:
    """A contiguous float32 matrix, with columns of zeros up to a multiple of `COLUMNS`."""
    missing = -matrix.shape[1] % COLUMNS
    return np.ascontiguousarray(np.pad(matrix, ((0, 0), (0, missing))) if missing else matrix, np.float32)


def _product(
    flat: np.ndarray,
    starts: np.ndarray,
    centres: np.ndarray,
    panels: np.ndarray,
    biases: np.ndarray,
    bits: int,
    floor: np.float32,
) -> np.ndarray:
    """`centres` and `biases` have a row for each block, or one for all."""
    out = aligned_floats(len(starts), len(panels) * COLUMNS)
    in_threads(-(-len(starts) // BLOCK), _multiply_blocks, flat, starts, centres, panels, biases, bits, floor, out)
    return out


@kernel
def scratch(panels: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The words and scales of `rows` rows that fit `panels`."""
    _, chunks, lines, _ = panels.shape
    return np.zeros((rows, chunks, lines - HEADER), np.int32), np.empty((rows, chunks), np.float32)


@kernel
def multiply(arrays: tuple, rows: int, bits: int, floor: np.float32) -> None:
    """`multiply_tile` for all tiles of the first `rows` rows."""
    for panel in range(len(arrays[2])):
        row = 0
        while row < rows:
            height = ROWS if row + ROWS <= rows else 1
            multiply_tile(arrays, (row, panel), height, bits, floor)  # type: ignore[call-arg]
            row += height


@kernel
def _multiply_blocks(
    first: int,
    last: int,
    flat: np.ndarray,
    starts: np.ndarray,
    centres: np.ndarray,
    panels: np.ndarray,
    biases: np.ndarray,
    bits: int,
    floor: np.float32,
    out: np.ndarray,
) -> None:
    words, scales = scratch(panels, min(len(starts), BLOCK))
    for block in range(first, last):
        rows = starts[block * BLOCK : (block + 1) * BLOCK]
        round_rows(flat, rows, centres[block % len(centres)], bits, words, scales)
        multiply((words, scales, panels, biases[block % len(biases)], out[block * BLOCK :]), len(rows), bits, floor)
