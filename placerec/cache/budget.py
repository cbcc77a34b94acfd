"""The cache's size limits, and the eviction of old entries."""

import math
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from placerec.cache import notices
from placerec.errors import ConfigError
from placerec.files import SCRATCH_GLOB

TEMPORARY = ".temporary-"  # This marks a folder whose entries serve only one command.

# The budget covers these kinds. The others, labels and indexes, are small and slow to make, so they are always stored.
_BUDGETED_KINDS = ("images", "inputs", "latents", "masks", "vggt")
_MAX_OTHER_BYTES = 2e9  # Every change to the code leaves a stale set of labels and indexes behind.
_MIN_FREE_BYTES = 1e9  # This much of the disk is left for checkpoints and maps.
_STARTED = time.time() - 1  # The margin allows for the coarser clock of file times.
_HASH = "[0-9a-f]" * 32

_Stored = list[tuple[float, int, Path]]  # each entry's last use, size and file


def reserve(root: Path, kind: str, size: int) -> bool:
    """Whether an entry of `size` bytes may be stored."""
    _clean_up(root)
    return not kind.startswith(_BUDGETED_KINDS) or _budget(root, limit()).reserve(size)


def warn_if_over_budget(size: float) -> None:
    """Tell a run that would store up to `size` bytes, before it begins, which budget would hold them."""
    if 0 < (budget := limit()) < size:
        notices.warn_once(
            f"This run would cache up to {size / 1e9:,.1f} GB, and the cache's budget is {budget / 1e9:g} GB. What "
            "does not fit is computed again in every epoch, which is much slower and changes no result. If the disk "
            f"has room, run again with PLACEREC_CACHE_GB={math.ceil(1.05 * size / 1e9)}."
        )


def limit() -> float:
    """The budget in bytes."""
    gigabytes = os.environ.get("PLACEREC_CACHE_GB", "20")
    try:
        return float(gigabytes) * 1e9
    except ValueError:
        raise ConfigError(f"PLACEREC_CACHE_GB is {gigabytes!r}. Set it to a plain number, such as 20.") from None


def measure_again() -> None:
    """Forget that the budget is full, since entries have been deleted."""
    _budget.cache_clear()


@cache
def _clean_up(root: Path) -> None:
    """Delete the scratch files of killed runs, and the least recently used labels and indexes beyond their limit."""
    for path in root.glob(f"*/??/{SCRATCH_GLOB}"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < _STARTED:
                path.unlink()
    others = _stored(folder for folder in root.glob("*") if not folder.name.startswith(_BUDGETED_KINDS))
    _evict(others, sum(size for _, size, _ in others) - _MAX_OTHER_BYTES)


def _stored(folders: Iterable[Path]) -> _Stored:
    entries = []
    for path in (path for folder in folders for path in folder.glob(f"??/{_HASH}.npy")):
        with suppress(FileNotFoundError):  # Another process may be evicting it.
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    return entries


def _evict(entries: _Stored, wanted: float) -> int:
    """Free `wanted` bytes of entries that this run has not used: temporary ones, then the oldest. Return the bytes."""
    freed = 0
    for last_used, size, path in sorted(entries, key=lambda entry: (TEMPORARY not in entry[2].parts[-3], entry)):
        if freed < wanted and last_used < _STARTED:
            path.unlink(missing_ok=True)
            freed += size
    return freed


class _Budget:
    """Evicts only entries that this run has not used. When none is left, it stops storing.

    Training reads its entries in a cycle, so plain LRU eviction would delete each one before its next use.
    """

    def __init__(self, root: Path, limit: float) -> None:
        self.root, self.limit = root, limit
        self.allowance = 0.0  # bytes that may be written before the disk, which others share, is measured again
        self.full = self.limit <= 0  # A budget of 0 turns the cache off, without a warning.

    def reserve(self, size: int) -> bool:
        if self.allowance < size and not self.full:
            if size > self.limit:
                self._report_full()
            else:
                self._renew(size)
        if self.allowance < size:
            return False
        self.allowance -= size
        return True

    def _renew(self, size: int) -> None:
        wanted = max(size, self.limit / 100)
        self.root.mkdir(parents=True, exist_ok=True)
        entries = _stored(folder for kind in _BUDGETED_KINDS for folder in self.root.glob(f"{kind}*"))
        in_budget = self.limit - sum(size for _, size, _ in entries)
        on_disk = shutil.disk_usage(self.root).free - _MIN_FREE_BYTES
        free = min(in_budget, on_disk)
        self.allowance = min(wanted, free + _evict(entries, wanted - free))
        self.full = self.allowance < size
        if self.full and on_disk < in_budget:
            notices.report_unwritable(self.root, "its disk is nearly full")
        elif self.full:
            self._report_full()

    def _report_full(self) -> None:
        gigabytes = self.limit / 1e9
        notices.report(
            self.root,
            f"{self.root}: the cache's budget of {gigabytes:g} GB is full. Network inputs and frozen encoders' outputs "
            "that do not fit are computed again each time they are needed, which slows every epoch and changes no "
            f"result. To raise the budget, run again with, say, PLACEREC_CACHE_GB={5 * gigabytes:g}.",
        )


_budget = cache(_Budget)
