"""The products of `placerec.inference.avx2` for any CPU, and so for Arm: in ONNX Runtime and NumPy.

ONNX Runtime only multiplies. Left to round a whole network by itself, it is slower and twice as far off.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from placerec.inference.kernels import BLOCK, aligned_floats, block_means, in_threads, index, kernel
from placerec.inference.onnx_runtime import BYTE_OFFSET, byte_product, float_product
from placerec.inference.softmax import GROUP, NO_KEY, attend_to_few, weight

_MAX_WEIGHT = 63  # 7 bits, on which no CPU's instructions saturate
_MIN_STREAMED = 2**22  # weights; more than a cache holds, so that one row's product waits for memory
_QUERIES = 192  # at a time, so that their logits stay in the cache


class Linear:
    """rows · `matrix` + `bias` in float32, or in bytes with each block's mean row in float32."""

    def __init__(
        self, matrix: np.ndarray, bias: np.ndarray | None = None, relu: bool = False, in_bytes: bool = False
    ) -> None:
        self._matrix, self._bias, self._relu, self._in_bytes = matrix, bias, relu, in_bytes
        self._shorts = _in_steps(matrix, 32767, np.int16) if matrix.size >= _MIN_STREAMED else None
        if in_bytes:
            rounded, self._steps = _in_steps(matrix, _MAX_WEIGHT, np.int8)
            self._multiply = byte_product(rounded)

    def __call__(self, values: np.ndarray, starts: np.ndarray | None = None) -> np.ndarray:
        """N×K to N×M. With `starts`, the rows are the K values from each of these offsets in the flattened `values`."""
        rows = values if starts is None else sliding_window_view(values.reshape(-1), len(self._matrix))[starts]
        if not self._in_bytes:
            out = self._in_floats(rows)
            return np.maximum(out, 0, out=out) if self._relu else out
        rows, out = np.ascontiguousarray(rows), aligned_floats(len(rows), len(self._steps))
        means = block_means(rows.reshape(-1), np.arange(0, rows.size, rows.shape[1]), rows.shape[1])
        biases, floor = self._in_floats(means), np.float32(0 if self._relu else -np.inf)

        def multiply_blocks(first: int, last: int) -> None:
            share = slice(first * BLOCK, last * BLOCK)
            rounded, scales = _round(rows[share], means[first:])
            _rescale(self._multiply(rounded), scales, self._steps, biases[first:], floor, out[share])

        in_threads(len(means), multiply_blocks)
        return out

    def _in_floats(self, rows: np.ndarray) -> np.ndarray:
        if self._shorts and rows.shape == (1, len(self._matrix)):
            out = _row_product(np.ascontiguousarray(rows[0]), self._shorts[0].T) * self._shorts[1]
        else:
            out = rows @ self._matrix
        return out if self._bias is None else np.add(out, self._bias, out=out)


def _in_steps(matrix: np.ndarray, peak: int, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """Integers of up to `peak`, column by column in memory, and each column's step."""
    steps = np.abs(matrix).max(axis=0).clip(min=1e-30) / peak
    return np.rint(matrix / steps).astype(dtype, order="F"), steps


@kernel
def _row_product(row: np.ndarray, columns: np.ndarray) -> np.ndarray:
    out = np.empty((1, len(columns)), np.float32)
    for column in range(len(columns)):
        total = np.float32(0)
        for k in range(len(row)):
            total += row[k] * np.float32(columns[column, k])
        out[0, column] = total
    return out


@kernel
def _round(rows: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row less its block's mean, as unsigned bytes and a scale."""
    rounded, scales = np.empty(rows.shape, np.uint8), np.empty(len(rows), np.float32)
    for row in range(len(rows)):
        block, peak = index(row // BLOCK), np.int32(0)
        for k in range(rows.shape[1]):  # Sizes sort like their bits, whose maximum vectorises and keeps a NaN.
            peak = max(peak, np.float32(abs(rows[row, k] - means[block, k])).view(np.int32))
        scales[row] = scale = np.int32(peak).view(np.float32) / np.float32(127) + np.float32(1e-30)
        for k in range(rows.shape[1]):
            rounded[row, k] = np.int32((rows[row, k] - means[block, k]) / scale + np.float32(BYTE_OFFSET + 0.5))
    return rounded, scales


@kernel
def _rescale(
    sums: np.ndarray, scales: np.ndarray, steps: np.ndarray, biases: np.ndarray, floor: np.float32, out: np.ndarray
) -> None:
    for row in range(len(sums)):
        block, scale = index(row // BLOCK), scales[row]
        for k in range(len(steps)):
            value = np.float32(sums[row, k]) * scale * steps[k] + biases[block, k]
            out[row, k] = floor if value < floor else value


def self_attention(qkv: np.ndarray, heads: int) -> np.ndarray:
    """N×3C queries, keys and values to N×C."""
    count, parts = len(qkv), qkv.reshape(len(qkv), 3, heads, -1)
    out = np.empty((heads, count, parts.shape[3]), np.float32)
    multiply = float_product()

    def attend(first_head: int, last_head: int) -> None:
        keys = np.zeros((parts.shape[3], -(-count // GROUP) * GROUP), np.float32)
        for head in range(first_head, last_head):
            queries, keys[:, :count], values = parts[:, 0, head].copy(), parts[:, 1, head].T, parts[:, 2, head].copy()
            for first in range(0, count, _QUERIES):
                logits, results = multiply(queries[first : first + _QUERIES], keys), out[head, first:]
                logits[:, count:] = NO_KEY
                dense, weights, totals = _softmax(logits, values, results)
                if len(dense):
                    results[dense] = multiply(weights, values) / totals

    in_threads(heads, attend)
    return out.transpose(1, 0, 2).reshape(count, -1)


@kernel
def _softmax(logits: np.ndarray, values: np.ndarray, out: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fill `out` for the queries with few keys. Returns the others' indices, numerators and denominators."""
    dense, totals, waiting = np.empty(len(logits), np.int64), np.empty((len(logits), 1), np.float32), 0
    weights, peaks = np.empty((len(logits), len(values)), np.float32), np.empty(logits.shape[1] // GROUP, np.float32)
    factor = np.float32(np.log2(np.e) / np.sqrt(values.shape[1]))
    for row in range(len(logits)):
        done, peak = attend_to_few(logits[row], factor, peaks, values, out[row])
        if not done:
            total = np.float32(0)
            for k in range(len(values)):
                weights[index(waiting), k] = each = weight((logits[row, k] - peak) * factor)
                total += each
            dense[waiting], totals[waiting, 0] = row, total
            waiting += 1
    return dense[:waiting], weights[:waiting], totals[:waiting]
