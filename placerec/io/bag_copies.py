"""Temporary copies of the ROS 2 bags that cannot be read in place. The user's files are never written to."""

import shutil
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import zstandard

from placerec.errors import DataError
from placerec.files import file_stamp
from placerec.io.limits import parsing

_MIN_FREE_BYTES = 2**29  # A copy never fills the disk.


def readable_copy(path: Path) -> Path:
    """The file itself, or a copy that lasts as long as this process: unpacked, or with its write-ahead log merged."""
    if path.suffix.lower() != ".zstd" and _write_ahead_log(path) is None:
        return path
    return Path(_folder_with_copy(path, bag_stamp(path)).name) / unpacked_name(path)


def unpacked_name(path: Path) -> str:
    return path.stem if path.suffix.lower() == ".zstd" else path.name


def bag_stamp(path: Path) -> str:
    """A `file_stamp` that also covers the messages in a write-ahead log."""
    return "".join(file_stamp(part) for part in (path, _write_ahead_log(path)) if part)


def _write_ahead_log(path: Path) -> Path | None:
    """A recorder that was killed, or is still running, leaves its newest messages there."""
    log = path.with_name(f"{path.name}-wal")
    return log if log.is_file() and log.stat().st_size else None


@cache
def _folder_with_copy(path: Path, _cache_key: str) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(prefix="placerec-")
    copy = Path(folder.name) / unpacked_name(path)
    try:
        with parsing(path, "a bag", "Copy it again."), path.open("rb") as file:
            if (log := _write_ahead_log(path)) is None:
                _write(path, zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True), copy)
            else:
                _write(path, file, copy)
                with log.open("rb") as log_file:
                    _write(path, log_file, copy.with_name(log.name))
                with closing(sqlite3.connect(copy)) as database:
                    database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    except BaseException:
        folder.cleanup()
        raise
    return folder


def _write(origin: Path, content: BinaryIO, copy: Path) -> None:
    with copy.open("wb") as file:
        while piece := content.read(2**24):
            if shutil.disk_usage(copy.parent).free < _MIN_FREE_BYTES:
                raise DataError(
                    f"{origin}: can be read only from a temporary copy, and {copy.parent.parent} has no room for one. "
                    "Set TMPDIR to a folder on a larger disk."
                )
            file.write(piece)
