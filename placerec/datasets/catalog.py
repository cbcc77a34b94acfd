"""The datasets that placerec knows, and recognising which of them a path holds. Anything else is a user's recording."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

from placerec.datasets import bev_images, boreas, ford, haomo, kitti, nclt, nuscenes
from placerec.datasets.drive import Drive
from placerec.datasets.recording import read_recording
from placerec.errors import ConfigError

ENTRY_POINTS = "placerec.datasets"


class Reader(Protocol):
    """A module that reads one dataset. Its `TITLE`, if it has one, names the dataset in messages."""

    def list_drives(self, root: Path, /) -> list[str]:
        """The names of the dataset's drives under a folder. It is empty if the folder holds something else."""

    def read_drive(self, root: Path, name: str, /) -> Drive: ...


# Ford precedes KITTI because its conversion has KITTI's layout.
READERS: dict[str, Reader] = {
    "ford": ford,
    "kitti": kitti,
    "nclt": nclt,
    "boreas": boreas,
    "nuscenes": nuscenes,
    "haomo": haomo,
    "bev_images": bev_images,
}


@dataclass(frozen=True)
class Contents:
    title: str
    drives: dict[str, Callable[[], Drive]]  # by name; each is read only when called


def recognise(
    path: Path,
    reader: str | None = None,
    odometry_frames: slice = slice(None),
    estimate_poses: bool = True,
    **recording_options: Any,
) -> Contents:
    """`reader` names a dataset or a module. With options for `read_recording`, the path is taken for a recording."""
    if reader and recording_options:
        raise ConfigError(f"`{next(iter(recording_options))}=` is for a recording. Leave it out with `reader=`.")
    if path.is_dir() and not recording_options:
        for key, module in ({reader: _reader_named(reader)} if reader else _installed_readers() | READERS).items():
            if names := module.list_drives(path):
                drives = {name: partial(module.read_drive, path, name) for name in names}
                return Contents(getattr(module, "TITLE", key), dict(drives))
    if reader:
        raise ConfigError(f"{path}: {reader} finds no drive there. Pass the dataset's folder, or another `reader=`.")
    drive = read_recording(path, odometry_frames=odometry_frames, estimate_poses=estimate_poses, **recording_options)
    return Contents("a recording", {drive.name: lambda: drive})


def _installed_readers() -> dict[str, Reader]:
    from importlib.metadata import entry_points

    return {each.name: each.load() for each in entry_points(group=ENTRY_POINTS)}


def _reader_named(name: str) -> Reader:
    try:
        module = (_installed_readers() | READERS).get(name) or import_module(name)
    except ImportError as error:
        raise ConfigError(f"The reader {name} cannot be imported ({error}). Put its folder on PYTHONPATH.") from error
    if not (hasattr(module, "list_drives") and hasattr(module, "read_drive")):
        raise ConfigError(f"{name} is no reader. It needs `list_drives(root)` and `read_drive(root, name)`.")
    return cast(Reader, module)
