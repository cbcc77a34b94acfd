"""LZF decompression a piece at a time. The library decompresses only whole blocks, and a cloud's may have gigabytes."""

from typing import BinaryIO

import numpy as np
from numba import njit

_WINDOW = 2**13  # bytes: how far back a match may start
_MAX_TOKEN, _MAX_MATCH = 33, 264  # the bytes that one token takes, and those that it gives
_PIECE = 2**22  # bytes


class LzfStream:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._packed = file, b""
        self._unpacked, self._position = np.empty(0, np.uint8), 0  # What lies before the position has been read.

    def read(self, size: int) -> bytes:
        first, end = max(self._position - _WINDOW, 0), len(self._unpacked)
        start, filled = self._position - first, end - first
        unpacked = np.empty(start + size + _MAX_MATCH, np.uint8)
        unpacked[:filled] = self._unpacked[first:]
        while filled < start + size:
            if len(self._packed) < _MAX_TOKEN:
                self._packed += self._file.read(_PIECE)
            used, filled = _decode(np.frombuffer(self._packed, np.uint8), unpacked, filled, start + size)
            if not used:
                raise ValueError("its compressed data end early")
            self._packed = self._packed[used:]
        self._unpacked, self._position = unpacked[:filled], start + size
        return unpacked[start : start + size].tobytes()

    def skip(self, size: int) -> None:
        for start in range(0, size, _PIECE):
            self.read(min(_PIECE, size - start))


@njit(cache=True, nogil=True)
def _decode(packed: np.ndarray, unpacked: np.ndarray, filled: int, wanted: int) -> tuple[int, int]:
    """Decode whole tokens until `wanted` bytes are filled. Returns the bytes that were used, and those filled."""
    used = 0
    while filled < wanted and used < len(packed):
        control = int(packed[used])
        kind, low = control >> 5, control & 31
        size = low + 2 if kind == 0 else 3 if kind == 7 else 2
        if used + size > len(packed):
            break
        if kind == 0:  # These bytes are literal.
            length = low + 1
            for index in range(length):
                unpacked[filled + index] = packed[used + 1 + index]
        else:  # These repeat earlier ones.
            length = kind + 2 + (int(packed[used + 1]) if kind == 7 else 0)
            source = filled - (low << 8) - int(packed[used + size - 1]) - 1
            if source < 0:
                raise ValueError("its compressed data refer to bytes before their start")
            for index in range(length):
                unpacked[filled + index] = unpacked[source + index]
        used, filled = used + size, filled + length
    return used, filled
