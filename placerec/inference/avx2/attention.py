"""Self-attention in int16, a few queries at a time, so that their logits never leave the cache."""

import numpy as np

from placerec.inference.avx2.products import NO_FLOOR, multiply, scratch
from placerec.inference.avx2.rounding import MAX_SHORT_NORM, pack_shorts, round_rows
from placerec.inference.avx2.tile import COLUMNS, ROWS
from placerec.inference.kernels import in_threads, kernel, variable
from placerec.inference.softmax import GROUP, NO_KEY, attend_to_few, weight

_QUERIES = 4 * ROWS
# A chunk of 256 softmax weights has at most 16 times the norm of an int16's peak, so its sums fit in an int32.
_MAX_VALUE_NORM = 4080


def self_attention(qkv: np.ndarray, heads: int) -> np.ndarray:
    """N×3C queries, keys and values to N×C."""
    parts = np.ascontiguousarray(qkv, np.float32).reshape(len(qkv), 3, heads, -1)
    out = np.empty((len(qkv), heads, parts.shape[3]), np.float32)
    in_threads(heads, _attend, parts, out)
    return out.reshape(len(qkv), -1)


@kernel
def _attend(first_head: int, last_head: int, parts: np.ndarray, out: np.ndarray) -> None:
    count, _, heads, width = parts.shape
    bits, queries = variable(16), variable(_QUERIES)
    keys = np.zeros((width, -(-count // COLUMNS) * COLUMNS), np.float32)
    values = np.zeros((count, -(-width // COLUMNS) * COLUMNS), np.float32)
    logits, peaks = np.empty((queries, keys.shape[1]), np.float32), np.empty(keys.shape[1] // GROUP, np.float32)
    padding, zeros = np.full(keys.shape[1], NO_KEY), np.zeros(values.shape[1], np.float32)
    padding[:count] = 0
    mixed, dense = np.empty((queries, values.shape[1]), np.float32), np.empty(queries, np.int64)
    flat, factor = parts.reshape(-1), np.float32(np.log2(np.e) / np.sqrt(width))
    for head in range(first_head, last_head):
        for key in range(count):
            for k in range(width):  # A shift that all keys share changes no softmax, and would use up their bits.
                keys[k, key] = parts[key, 1, head, k] - parts[0, 1, head, k]
            for k in range(width):
                values[key, k] = parts[key, 2, head, k]
        key_panels = pack_shorts(keys, variable(MAX_SHORT_NORM))
        value_panels = pack_shorts(values, variable(_MAX_VALUE_NORM))
        (words, scales), (weights, weight_scales) = scratch(key_panels, queries), scratch(value_panels, queries)
        shorts, starts = weights.reshape(queries, -1).view(np.int16), (np.arange(count) * 3 * heads + head) * width
        for first in range(0, count, queries):
            rows, waiting = starts[first : first + queries], variable(0)
            round_rows(flat, rows, zeros[:width], bits, words, scales)
            multiply((words, scales, key_panels, padding, logits), len(rows), bits, NO_FLOOR)
            for row in range(len(rows)):
                done, peak = attend_to_few(logits[row], factor, peaks, values, out[first + row, head])
                if not done:
                    weight_scales[waiting] = 1 / _round_weights(logits[row, :count], peak, factor, shorts[waiting])
                    dense[waiting] = first + row
                    waiting += 1
            multiply((weights, weight_scales, value_panels, zeros, mixed), waiting, bits, NO_FLOOR)
            for row in range(waiting):
                for k in range(width):
                    out[dense[row], head, k] = mixed[row, k]


@kernel
def _round_weights(logits: np.ndarray, peak: np.float32, factor: np.float32, shorts: np.ndarray) -> np.float32:
    """Fill `shorts` with the softmax's numerators, and return its denominator."""
    total = np.int32(0)
    for k in range(len(logits)):
        rounded = np.int32(weight((logits[k] - peak) * factor) + np.float32(0.5))
        shorts[k], total = rounded, np.int32(total + rounded)
    return np.float32(total)
