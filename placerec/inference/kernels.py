"""What the integer products share: numba's settings, blocks of rows, and threads.

Numba's cache misses a change to a function that a kernel calls in another file. Delete `__pycache__` after one.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import njit

BLOCK = 78  # rows that are rounded together around their mean; they fit in the cache, and fill 13 AVX2 tiles

# These fastmath flags leave out "nnan", so that a NaN reaches the result through its row's scale.
kernel = njit(cache=True, nogil=True, fastmath={"contract", "arcp", "reassoc", "nsz"}, error_model="numpy")
index = np.uint64  # An index that cannot be negative lets the compiler vectorise its loop.
variable: Any = np.int64  # Numba compiles a callee anew for each literal integer, unless it is wrapped in this.


def keep_freed_memory() -> None:
    """Stop glibc from returning each pass's arrays to the system, whose page faults cost a tenth of the next pass.

    It keeps twice the largest block that was freed, counting blocks of up to 32 MiB (see mallopt's manual).
    """
    np.empty(30 * 2**20, np.uint8)


def in_threads(count: int, work: Callable[..., None], *arguments: object) -> None:
    """Call `work(first, last, *arguments)` on shares of `range(count)`, with as many threads as torch has."""
    threads = max(1, min(count, torch.get_num_threads()))
    shares = [(count * share // threads, count * (share + 1) // threads) for share in range(threads)]
    others = [_pool(os.getpid()).submit(work, *share, *arguments) for share in shares[1:]]
    work(*shares[0], *arguments)
    for other in others:
        other.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor()


@kernel
def aligned_floats(rows: int, columns: int) -> np.ndarray:
    """Numba aligns an array to a vector's size, and NumPy does not."""
    return np.empty((rows, columns), np.float32)


@kernel
def block_means(flat: np.ndarray, starts: np.ndarray, width: int) -> np.ndarray:
    """The mean of each `BLOCK` of the rows at `starts` in `flat`."""
    means = np.zeros((-(-len(starts) // BLOCK), width), np.float32)
    for block in range(len(means)):
        rows = starts[block * BLOCK : (block + 1) * BLOCK]
        share = np.float32(1 / len(rows))
        for start in rows:
            for k in range(index(width)):
                means[block, k] += share * flat[index(start) + k]
    return means
