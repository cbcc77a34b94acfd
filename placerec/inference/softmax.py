"""The softmax of attention, in base 2, with a shortcut for a query that attends to few keys."""

import numpy as np
from numba import njit

from placerec.inference.kernels import index, kernel

GROUP = 16  # evenly spaced keys that are passed over together
NO_KEY = np.float32(-1e30)  # the logit that fills up the last groups

_FEW_GROUPS = 0.4  # If under this share of the groups holds a key that counts, key by key is faster than a product.
_MIN_EXPONENT = np.float32(-20)  # A key with less than 2 to this power of the best key's weight does not count.
_NO_WEIGHT = np.float32(-60)  # The exponent stops here, before it would leave a float's range.
# Least-squares fit of 2^t for t in [0, 1], highest power first, to 1e-5. It is scaled so that weights fill an int16.
_EXP2 = tuple(np.float32(32760 * each) for each in (0.01351138, 0.05199091, 0.2415072, 0.69297489, 1.0000052))


@njit(inline="always")
def weight(exponent: np.float32) -> np.float32:
    """32,760 · 2^exponent without calls or branches, which lets the compiler vectorise the loop around it."""
    exponent = exponent if exponent > _NO_WEIGHT else _NO_WEIGHT
    whole, series = np.floor(exponent), np.float32(0)
    for coefficient in _EXP2:
        series = series * (exponent - whole) + coefficient
    return np.int32(np.float32(series).view(np.int32) + np.int32(np.int32(whole) << 23)).view(np.float32)


@kernel
def attend_to_few(
    logits: np.ndarray, factor: np.float32, peaks: np.ndarray, values: np.ndarray, out: np.ndarray
) -> tuple[bool, np.float32]:
    """Fill `out` with one query's mean of `values`, if few keys count. Returns whether it did, and the best logit.

    `factor` turns logits into exponents, and `peaks` is room for each group's best logit.
    """
    peak, groups, total = NO_KEY, 0, np.float32(0)
    for group in range(index(len(peaks))):
        highest = logits[group]
        for member in range(1, GROUP):
            highest = max(highest, logits[group + index(member * len(peaks))])
        peaks[group] = highest
    for k in range(len(peaks)):
        peak = peaks[k] if peaks[k] > peak else peak
    least = peak + _MIN_EXPONENT / factor
    for k in range(len(peaks)):
        groups += peaks[k] >= least
    if groups >= _FEW_GROUPS * len(peaks):
        return False, peak
    out[:] = 0
    for first in range(len(peaks)):
        if peaks[first] >= least:
            for key in range(first, len(values), len(peaks)):
                if logits[key] >= least:
                    each = weight((logits[key] - peak) * factor)
                    total += each
                    for k in range(len(out)):
                        out[k] += each * values[key, k]
    for k in range(len(out)):
        out[k] /= total
    return True, peak
