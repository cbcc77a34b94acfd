"""The scan files in a user's folder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from placerec.datasets.recording.scan_names import frame_numbers_in, stamps_in
from placerec.errors import DataError
from placerec.files import file_stamp
from placerec.io.clouds import Cloud
from placerec.io.scans import read_cloud


@dataclass(frozen=True, eq=False)
class FolderScans:
    """Scans with one file each, in the order of capture."""

    paths: Sequence[Path]
    names: np.ndarray  # (N,) file stems
    stamps: np.ndarray | None  # (N,) rising seconds, from the names or from a times.txt
    frame_numbers: np.ndarray | None  # (N,) rising, if the names are numbered

    @property
    def origin(self) -> str:
        return str(self.paths[0].with_name(f"*{self.paths[0].suffix}"))

    def cloud(self, row: int) -> Cloud:
        return read_cloud(self.paths[row])

    def fingerprint(self, row: int) -> str:
        return file_stamp(self.paths[row])


def find_files(root: Path, suffixes: Sequence[str]) -> list[Path]:
    """The files of these kinds in `root` or in its subfolders, in natural order."""
    paths = [
        path
        for path in [*root.glob("*"), *root.glob("*/*")]
        if path.suffix.lower() in suffixes
        and not path.name.startswith(".")
        and (path.parent == root or not path.parent.name.startswith("."))
    ]
    paths.sort(key=lambda path: [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.stem)])
    return paths


def require_one_folder(root: Path, paths: Sequence[Path]) -> None:
    if len(folders := sorted({str(path.parent) for path in paths})) > 1:
        raise DataError(
            f"{root}: holds recordings in several folders: {', '.join(folders[:8])}. "
            "Pass one of them, with `poses=` if its poses lie elsewhere."
        )


def scans_in_folder(root: Path, paths: list[Path]) -> FolderScans:
    require_one_folder(root, paths)
    names = [path.stem for path in paths]
    if len(set(names)) < len(names):
        suffixes = " and ".join(sorted({path.suffix for path in paths}))
        raise DataError(f"{paths[0].parent}: holds scans of the same name as {suffixes}. Keep one format in it.")
    stamps = stamps_in(names)
    if stamps is None:
        return FolderScans(paths, np.array(names), None, frame_numbers_in(names))
    order = stamps.argsort()  # Natural order would put 1.5 before 1.25.
    return FolderScans([paths[row] for row in order], np.array(names)[order], stamps[order], None)
