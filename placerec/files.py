"""Writing files so that a reader never sees half of one, and telling when a file has changed."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from placerec.errors import DataError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, for a file or a folder, that becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """`replacing` for a file that the user named: it follows a link, and a full or locked disk gives one message."""
    try:
        with replacing(path.resolve()) as scratch:
            yield scratch
    except OSError as error:
        raise DataError(f"{path}: not written ({error.strerror}). Free some space, or choose another path.") from error


def file_stamp(path: Path) -> str:
    """Text that changes whenever the file is rewritten or replaced, found without reading it."""
    status = path.stat()
    return f"{path.absolute()}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
