"""Arrays derived from a dataset, stored outside it under a hash of all that made them."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from placerec.errors import ConfigError
from placerec.files import replacing

# Part of every key. Raise it when a change to the code alters what any cached array would hold.
REVISION = 1
# The kinds that the budget covers. The others, labels and indexes, are small and slow to make, and always stay.
_PER_FRAME = ("inputs", "latents", "masks", "vggt")
_STARTED = time.time() - 1  # file times come from a coarser clock


def cache_root() -> Path:
    return Path(os.environ.get("PLACEREC_CACHE") or user_cache_path("placerec"))


def digest(parts: Iterable[object]) -> str:
    """A hash of arrays (by content) and other values (by `repr`, which must show all their state)."""
    hasher = hashlib.sha256(str(REVISION).encode())
    for part in parts:
        content = part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
        hasher.update(len(content).to_bytes(8) + content)
    return hasher.hexdigest()[:32]


def cached_array(kind: str, key: Iterable[object], compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The array stored for `key`, computed and stored first if there is none."""
    entry = Entry(kind, key)
    array = entry.read()
    return entry.write(compute()) if array is None else array


class Entry:
    """The place of one array in the cache."""

    def __init__(self, kind: str, key: Iterable[object]) -> None:
        name = digest(key)
        self.root, self.budgeted = cache_root(), kind.startswith(_PER_FRAME)
        self.path = self.root / kind / name[:2] / f"{name}.npy"

    def read(self) -> np.ndarray | None:
        with suppress(OSError):
            os.utime(self.path)  # marks it as in use
        try:
            return np.load(self.path)
        except (OSError, EOFError, ValueError):  # absent, or cut short by a power loss
            return None

    def write(self, array: np.ndarray) -> np.ndarray:
        """Store the array if there is room for it, and return it."""
        try:
            if not self.budgeted or _budget(self.root, os.environ.get("PLACEREC_CACHE_GB", "20")).take(array.nbytes):
                with replacing(self.path) as scratch:
                    np.save(scratch, array)
        except OSError as error:
            _warn_once(f"{cache_root()}: cannot be written ({error.strerror}), so work will be repeated.")
        return array


class _Budget:
    """Makes room by deleting what this process has not used, oldest first, and else stops storing.

    Training reads its entries in a cycle, in which deleting the least recently used would never give a hit.
    """

    def __init__(self, root: Path, gigabytes: str) -> None:
        try:
            self.root, self.limit = root, float(gigabytes) * 1e9
        except ValueError:
            raise ConfigError(f"PLACEREC_CACHE_GB is {gigabytes!r}. Set it to a plain number, such as 20.") from None
        self.allowance = 0.0  # bytes to write before the next look at the disk, which others fill too
        self.full = False

    def take(self, size: int) -> bool:
        if self.allowance < size and not self.full and size <= self.limit:
            wanted = max(size, self.limit / 100)
            self.allowance = min(wanted, self._free(wanted))
            self.full = self.allowance < size
        if self.allowance < size:
            return False
        self.allowance -= size
        return True

    def _free(self, wanted: float) -> float:
        entries = []
        for path in (path for kind in _PER_FRAME for path in self.root.glob(f"{kind}*/??/{'[0-9a-f]' * 32}.npy")):
            with suppress(FileNotFoundError):  # another process is making room too
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        free = self.limit - sum(size for _, size, _ in entries)
        for last_used, size, path in sorted(entries):
            if free >= wanted or last_used >= _STARTED:
                break
            path.unlink(missing_ok=True)
            free += size
        return free


_budget = cache(_Budget)
_warn_once = cache(logging.getLogger("placerec").warning)
