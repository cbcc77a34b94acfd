"""Self-attention in int16, a few queries at a time, so that their logits never leave the cache."""

import numpy as np
from numba import njit

from placerec.inference.avx2.products import NO_FLOOR, in_threads, multiply, scratch
from placerec.inference.avx2.rounding import MAX_SHORT_NORM, index, kernel, pack_shorts, round_rows
from placerec.inference.avx2.tile import COLUMNS, ROWS

_QUERIES = 4 * ROWS
# The best key's weight is `_PEAK`, so a chunk of 256 weights has at most 16 times that norm. The sums fit in an int32.
_PEAK, _MAX_VALUE_NORM = 32760, 4080
# Least-squares fit of 2^t for t in [0, 1], highest power first. The relative error is under 1e-5.
_EXP2 = tuple(np.float32(_PEAK * each) for each in (0.01351138, 0.05199091, 0.2415072, 0.69297489, 1.0000052))
_MIN_EXPONENT = np.float32(-20)  # A key with less than 2 to this power of the best key's weight does not count.
# Keys form groups of `COLUMNS`, evenly spaced. If under this share holds a key that counts, key by key is faster.
_FEW_GROUPS = 0.4
_NO_KEY = np.float32(-1e30)  # the logit that fills up the last groups


def self_attention(qkv: np.ndarray, heads: int) -> np.ndarray:
    """N×3C finite queries, keys and values to N×C."""
    parts = np.ascontiguousarray(qkv, np.float32).reshape(len(qkv), 3, heads, -1)
    out = np.empty((len(qkv), heads, parts.shape[3]), np.float32)
    in_threads(heads, _attend, parts, out)
    return out.reshape(len(qkv), -1)


@kernel
def _attend(first_head: int, last_head: int, parts: np.ndarray, out: np.ndarray) -> None:
    count, _, heads, width = parts.shape
    bits, queries = np.int64(16), np.int64(_QUERIES)  # Numba would compile its callees again for a literal.
    keys = np.zeros((width, -(-count // COLUMNS) * COLUMNS), np.float32)
    values = np.zeros((count, -(-width // COLUMNS) * COLUMNS), np.float32)
    logits, peaks = np.empty((queries, keys.shape[1]), np.float32), np.empty(keys.shape[1] // COLUMNS, np.float32)
    padding, zeros = np.full(keys.shape[1], _NO_KEY), np.zeros(values.shape[1], np.float32)
    padding[:count] = 0
    mixed, dense = np.empty((queries, values.shape[1]), np.float32), np.empty(queries, np.int64)
    flat, factor = parts.reshape(-1), np.float32(np.log2(np.e) / np.sqrt(width))
    for head in range(first_head, last_head):
        for key in range(count):
            for k in range(width):  # A shift that all keys share changes no softmax, and would use up their bits.
                keys[k, key] = parts[key, 1, head, k] - parts[0, 1, head, k]
            for k in range(width):
                values[key, k] = parts[key, 2, head, k]
        key_panels = pack_shorts(keys, np.int64(MAX_SHORT_NORM))
        value_panels = pack_shorts(values, np.int64(_MAX_VALUE_NORM))
        (words, scales), (weights, weight_scales) = scratch(key_panels, queries), scratch(value_panels, queries)
        shorts, starts = weights.reshape(queries, -1).view(np.int16), (np.arange(count) * 3 * heads + head) * width
        for first in range(0, count, queries):
            rows, waiting = starts[first : first + queries], np.int64(0)
            round_rows(flat, rows, zeros[:width], bits, words, scales)
            multiply((words, scales, key_panels, padding, logits), len(rows), bits, NO_FLOOR)
            for row in range(len(rows)):
                peak, groups = _find_peaks(logits[row], factor, peaks)
                if groups < _FEW_GROUPS * len(peaks):
                    _mix_few(logits[row, :count], peak, factor, peaks, values, out[first + row, head])
                else:
                    weight_scales[waiting] = 1 / _round_weights(logits[row, :count], peak, factor, shorts[waiting])
                    dense[waiting] = first + row
                    waiting += 1
            multiply((weights, weight_scales, value_panels, zeros, mixed), waiting, bits, NO_FLOOR)
            for row in range(waiting):
                for k in range(width):
                    out[dense[row], head, k] = mixed[row, k]


@njit(inline="always")
def _weight(exponent: np.float32) -> np.float32:
    """`_PEAK` · 2^exponent without calls or branches, which lets the compiler vectorise the loop around it."""
    exponent = exponent if exponent > _MIN_EXPONENT else _MIN_EXPONENT
    whole, series = np.floor(exponent), np.float32(0)
    for coefficient in _EXP2:
        series = series * (exponent - whole) + coefficient
    return np.int32(np.float32(series).view(np.int32) + np.int32(np.int32(whole) << 23)).view(np.float32)


@kernel
def _find_peaks(logits: np.ndarray, factor: np.float32, peaks: np.ndarray) -> tuple[np.float32, np.int32]:
    """Fill `peaks` with each group's highest logit. Returns the highest of all, and how many groups count."""
    peak, groups = _NO_KEY, np.int32(0)
    for group in range(index(len(peaks))):
        highest = logits[group]
        for member in range(1, COLUMNS):
            highest = max(highest, logits[group + index(member * len(peaks))])
        peaks[group] = highest
    for group in range(len(peaks)):
        peak = peaks[group] if peaks[group] > peak else peak
    for group in range(len(peaks)):
        groups = np.int32(groups + (peaks[group] >= peak + _MIN_EXPONENT / factor))
    return peak, groups


@kernel
def _round_weights(logits: np.ndarray, peak: np.float32, factor: np.float32, shorts: np.ndarray) -> np.float32:
    """Fill `shorts` with the softmax's numerators, and return its denominator."""
    total = np.int32(0)
    for k in range(len(logits)):
        weight = np.int32(_weight((logits[k] - peak) * factor) + np.float32(0.5))
        shorts[k], total = weight, np.int32(total + weight)
    return np.float32(total)


@kernel
def _mix_few(
    logits: np.ndarray, peak: np.float32, factor: np.float32, peaks: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    least, total = peak + _MIN_EXPONENT / factor, np.float32(0)
    out[:] = 0
    for group in range(len(peaks)):
        if peaks[group] >= least:
            for key in range(group, len(logits), len(peaks)):
                if logits[key] >= least:
                    weight = _weight((logits[key] - peak) * factor)
                    total += weight
                    for k in range(len(out)):
                        out[k] += weight * values[key, k]
    for k in range(len(out)):
        out[k] /= total
