"""Arrays derived from a dataset, cached under a hash of the data, settings and code that made them.

Only placerec's code is hashed. What a user's code makes is kept for one command, or is keyed by its content.
"""

import hashlib
import io
import math
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tokenize import TokenError
from types import SimpleNamespace

import numpy as np
from platformdirs import user_cache_path

from placerec.cache import budget, command, notices
from placerec.cache.notices import warn_once
from placerec.cache.own_code import is_own, source_hash
from placerec.files import replacing

__all__ = [
    "Entry",
    "cache_root",
    "cached_array",
    "command",
    "digest",
    "is_own",
    "pending_warning",
    "record",
    "warn_once",
]


def cache_root() -> Path:
    return Path(os.environ.get("PLACEREC_CACHE") or user_cache_path("placerec"))


def pending_warning() -> str | None:
    """A warning about the cache, which a loader worker hands to the main process so that a run shows it once."""
    return notices.next_message(cache_root())


def digest(parts: Iterable[object]) -> str:
    """A hash of arrays (by type, shape and content) and other values (by `repr`, which must show all their state)."""
    hasher = hashlib.sha256(b"2")  # Do not change this prefix: `reproduce` finds its finished runs by these hashes.
    for part in parts:
        text = (f"{part.dtype.str}{part.shape}" if isinstance(part, np.ndarray) else repr(part)).encode()
        hasher.update(len(text).to_bytes(8) + text)
        if isinstance(part, np.ndarray):
            hasher.update(part.data if part.dtype == np.uint8 and part.flags.c_contiguous else part.tobytes())
    return hasher.hexdigest()[:32]


def cached_array(kind: str, key: Iterable[object], compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The array cached for `key`, computed if there is none."""
    entry = Entry(kind, key)
    array = entry.read()
    return entry.write(compute()) if array is None else array


def record(**arrays: np.ndarray) -> np.ndarray:
    """Arrays as the fields of one, so that they share an entry."""
    return np.array(tuple(arrays.values()), [(name, array.dtype, array.shape) for name, array in arrays.items()])


class Entry:
    """The file of one array in the cache.

    If the key holds an object that is not ours, or placerec was edited while it ran, the entry lasts only until the
    running command ends. With no command running, its `path` is None and nothing is cached.

    Args:
        key: The data, settings and objects that determine the array. placerec's code is added to them.
        module: Hash only this module and its imports, so that a costly array survives edits to the rest of placerec.
    """

    def __init__(self, kind: str, key: Iterable[object], module: str | None = None) -> None:
        self.root, self.kind, self.module, parts = cache_root(), kind, module, list(key)
        self.code = self._source_hash()
        self.path: Path | None = None
        if self.code and is_own(parts):
            name = digest([self.code, *parts])
            self.path = self.root / f"{kind}/{name[:2]}/{name}.npy"
        elif command.token:
            # A `repr` may show a memory address, which differs between loader workers.
            name = digest(part if is_own(part) else re.sub(r" at 0x\w+", "", repr(part)) for part in parts)
            self.path = self.root / f"{kind}{budget.TEMPORARY}{command.token}" / name[:2] / f"{name}.npy"

    def read(self) -> np.ndarray | None:
        if self.path is None:
            return None
        with suppress(OSError):
            os.utime(self.path)  # Eviction takes the modification time as the time of last use.
        try:
            return _load(self.path)
        except (OSError, EOFError, ValueError, SyntaxError, TokenError):  # The file is absent or damaged.
            return None

    def write(self, array: np.ndarray) -> np.ndarray:
        """Store the array if there is room for it, and return it."""
        # The source is checked again, since computing the array may have imported an edited module.
        if self.path is None or self._source_hash() != self.code:
            return array
        try:
            if budget.reserve(self.root, self.kind, array.nbytes):
                with replacing(self.path) as scratch, scratch.open("wb") as file:
                    # Given a real file, NumPy writes through C and loses the cause of a failure.
                    np.save(SimpleNamespace(write=file.write), array)
        except FileNotFoundError:
            pass  # Another process has just cleaned up, or the user has deleted the cache.
        except OSError as error:
            notices.report_unwritable(self.root, error.strerror)
        return array

    def _source_hash(self) -> str | None:
        if (code := source_hash(self.module)) is None:
            notices.report(
                self.root,
                "The files of placerec have changed since this process started, so what they make is not kept for "
                "later commands. Start Python anew to use the cache again.",
            )
        return code


def _load(path: Path) -> np.ndarray:
    """`np.load`, which would spend longer on parsing the same header again than on reading a megabyte."""
    with path.open("rb", buffering=0) as file:
        start = file.read(10)  # It ends with the header's length.
        shape, is_fortran, dtype = _parsed(start + file.read(int.from_bytes(start[8:], "little")))
        return np.fromfile(file, dtype, math.prod(shape)).reshape(shape, order="F" if is_fortran else "C")


@lru_cache(64)
def _parsed(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    np.lib.format.read_magic(stream := io.BytesIO(header))
    return np.lib.format.read_array_header_1_0(stream)
