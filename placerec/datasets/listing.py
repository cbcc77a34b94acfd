"""Folders that are listed once, so that a file which vanishes during a run is broken and not merely absent."""

import os
from pathlib import Path


def names_in(folder: Path) -> frozenset[str]:
    """A missing folder has none."""
    return frozenset(os.listdir(folder) if folder.is_dir() else ())  # noqa: PTH208 (Paths are ten times slower)
