"""Writing files so that a reader never sees half of one, and telling when a file has changed."""

import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from placerec.errors import DataError

# A scratch name holds its writer's machine and process, which tell an abandoned one from one that is being written.
_MACHINE = f"{zlib.crc32(os.uname().nodename.encode()):08x}"
_OWN_SCRATCH = re.compile(rf"\.{_MACHINE}([0-9a-f]{{6}})[0-9a-f]{{6}}\.")
SCRATCH_GLOB = f".{'[0-9a-f]' * 20}.*"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, for a file or a folder, that becomes `path` if the block succeeds.

    What killed processes of this machine have left beside it is removed first.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(path.parent)
    scratch = path.with_name(f".{_MACHINE}{os.getpid():06x}{secrets.token_hex(3)}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        _remove(scratch)


@contextmanager
def writing(path: Path, advice: str = "Free some space, or choose another path.") -> Iterator[Path]:
    """`replacing` for a file that the user counts on.

    It follows a link, is on the disk before it takes the old file's place, and a full or locked disk gives one message.
    """
    with reporting_failure(path, advice), replacing(path.resolve()) as scratch:
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())


@contextmanager
def reporting_failure(path: Path, advice: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{path}: not written ({error.strerror or error}). {advice}") from error


def file_stamp(path: Path) -> str:
    """Text that changes whenever the file is rewritten or replaced, found without reading it."""
    status = path.stat()
    return f"{path.absolute()}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _clear_abandoned(folder: Path) -> None:
    for name in os.listdir(folder):  # noqa: PTH208 (a cache folder is long, and Paths are slow to make)
        if writer := _OWN_SCRATCH.match(name):
            with suppress(OSError):  # another user's, or another process is removing it too
                try:
                    os.kill(int(writer[1], 16), 0)  # sends nothing
                except ProcessLookupError:
                    _remove(folder / name)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
