"""Arrays derived from a dataset, stored outside it under a hash of all that made them."""

import hashlib
import logging
import multiprocessing
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tokenize import TokenError
from types import SimpleNamespace

import numpy as np
from platformdirs import user_cache_path

from placerec.errors import ConfigError

# Part of every key. Raise it when a change to the code alters what any cached array would hold.
REVISION = 2
# The kinds that the budget covers. The others, labels and indexes, are small and slow to make, and always stay.
_PER_FRAME = ("inputs", "latents", "masks", "vggt")
_STARTED = time.time() - 1  # file times come from a coarser clock
_KEPT_FREE = 1e9  # bytes of the disk, for checkpoints and maps
_HASH = "[0-9a-f]" * 32

_failures: dict[Path, str] = {}  # by root
warn_once = cache(logging.getLogger("placerec").warning)


def cache_root() -> Path:
    return Path(os.environ.get("PLACEREC_CACHE") or user_cache_path("placerec"))


def failure() -> str | None:
    """Why this process could not store an entry. A loader worker passes it on, so that a run warns once."""
    return _failures.get(cache_root())


def digest(parts: Iterable[object]) -> str:
    """A hash of arrays (by type, shape and content) and other values (by `repr`, which must show all their state)."""
    hasher = hashlib.sha256(str(REVISION).encode())
    for part in parts:
        text = (f"{part.dtype.str}{part.shape}" if isinstance(part, np.ndarray) else repr(part)).encode()
        hasher.update(len(text).to_bytes(8) + text)
        if isinstance(part, np.ndarray):
            hasher.update(part.tobytes())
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
        except (OSError, EOFError, ValueError, SyntaxError, TokenError):  # absent, or damaged by a power loss
            return None

    def write(self, array: np.ndarray) -> np.ndarray:
        """Store the array if there is room for it, and return it."""
        try:
            _remove_abandoned_files(self.root)
            if not self.budgeted or _budget(self.root, os.environ.get("PLACEREC_CACHE_GB", "20")).take(array.nbytes):
                self._store(array)
        except FileNotFoundError:
            pass  # another process has just tidied up, or the user has deleted the cache
        except OSError as error:
            _report(self.root, error.strerror)
        return array

    def _store(self, array: np.ndarray) -> None:
        # Unfinished files have a folder of their own, so that finding those of killed runs takes no search.
        scratch = self.path.parents[1] / "unfinished" / uuid.uuid4().hex
        for folder in (scratch.parent, self.path.parent):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("wb") as file:
                # Given a real file, NumPy writes through C, and loses the cause of a failure.
                np.save(SimpleNamespace(write=file.write), array)
            scratch.replace(self.path)
        finally:
            scratch.unlink(missing_ok=True)


@cache
def _remove_abandoned_files(root: Path) -> None:
    for path in root.glob(f"*/unfinished/{_HASH}"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < _STARTED:
                path.unlink()


def _report(root: Path, cause: str | None) -> None:
    message = (
        f"{root}: the cache cannot be written ({cause}), so work will be repeated. "
        "Free some space, or set PLACEREC_CACHE to another folder."
    )
    _failures.setdefault(root, message)
    if multiprocessing.parent_process() is None:
        warn_once(_failures[root])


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
            self.root.mkdir(parents=True, exist_ok=True)
            self.allowance = min(wanted, self._free(wanted))
            self.full = self.allowance < size
        if self.allowance < size:
            return False
        self.allowance -= size
        return True

    def _free(self, wanted: float) -> float:
        entries = []
        for path in (path for kind in _PER_FRAME for path in self.root.glob(f"{kind}*/??/{_HASH}.npy")):
            with suppress(FileNotFoundError):  # another process is making room too
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        in_budget = self.limit - sum(size for _, size, _ in entries)
        on_disk = shutil.disk_usage(self.root).free - _KEPT_FREE
        free = min(in_budget, on_disk)
        for last_used, size, path in sorted(entries):
            if free >= wanted or last_used >= _STARTED:
                break
            path.unlink(missing_ok=True)
            free += size
        if free < wanted and on_disk < in_budget:
            _report(self.root, "its disk is nearly full")
        return free


_budget = cache(_Budget)
