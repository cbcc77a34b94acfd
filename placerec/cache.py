"""Arrays derived from a dataset, stored outside it under a hash of all that made them."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from placerec.files import replacing

# Part of every key. Raise it when a change to the code alters what any cached array would hold.
REVISION = 1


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
    name = digest(key)
    path = cache_root() / kind / name[:2] / f"{name}.npy"
    try:
        return np.load(path)
    except (FileNotFoundError, EOFError, ValueError):  # absent, or cut short by a power loss
        pass
    array = compute()
    with replacing(path) as scratch:
        np.save(scratch, array)
    return array
