"""Telling a merged cloud, or a folder of its tiles, from a folder of scans."""

import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from placerec.datasets.recording.discovery import find_bags
from placerec.datasets.recording.scan_folder import find_files
from placerec.datasets.recording.slam_dumps import find_dump
from placerec.errors import DataError
from placerec.io.clouds import has_return
from placerec.io.merged_clouds import CLOUD_SUFFIXES, read_chunks

_PAIRS = 6  # of successive files that are looked at
_MAX_OVERLAP = 0.25  # of the smaller of two tiles' bounding boxes. Tiles may have a buffer around them.
_FAR_METRES, _FAR_SHARE = 20.0, 0.25  # A scan comes within these metres of its origin, or this share of its own size.
_POSES = re.compile(r"pose|odom|\.(g2o|tum)$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class _Sample:
    low: np.ndarray  # the corners of a box around most of a file's first points
    high: np.ndarray
    is_large: bool  # It has more points than a LiDAR gives in one sweep.

    @property
    def is_far_from_origin(self) -> bool:
        gap = np.linalg.norm(np.maximum(self.low, -self.high).clip(0))
        return bool(gap > max(_FAR_METRES, _FAR_SHARE * np.linalg.norm(self.high - self.low)))

    def overlaps(self, other: "_Sample") -> bool:
        shared = (np.minimum(self.high, other.high) - np.maximum(self.low, other.low)).clip(0)
        return bool(shared.prod() >= _MAX_OVERLAP * min((each.high - each.low).prod() for each in (self, other)))


def cloud_files(path: Path) -> list[Path]:
    """The file itself, or the tiles in a folder."""
    if path.is_file():
        return [path]
    if not (files := find_files(path, CLOUD_SUFFIXES)):
        raise DataError(f"{path}: is no cloud, and no folder of {', '.join(CLOUD_SUFFIXES)} files. Check the path.")
    return files


def is_cloud(path: Path) -> bool:
    """Scans all lie around the origin of their frame. Tiles lie beside each other, or far from the origin."""
    if path.is_file():
        return path.suffix.lower() in CLOUD_SUFFIXES
    files = find_files(path, CLOUD_SUFFIXES)
    if not files or find_bags(path) or find_files(path, (".bin", ".npy")) or find_dump(path):
        return False
    is_numbered = any(
        re.search(r"\d", each.stem if each.parent == path else each.parent.name + each.stem) for each in files
    )
    if len(files) == 1 and not is_numbered:
        return True
    if any(_POSES.search(each.name) for folder in {path, files[0].parent} for each in folder.iterdir()):
        return False
    firsts = np.unique(np.linspace(0, max(len(files) - 2, 0), _PAIRS, dtype=int))
    samples = {row: each for row in {*firsts, *(firsts + 1)} if row < len(files) and (each := _sample(files[row]))}
    overlaps = [samples[row].overlaps(samples[row + 1]) for row in firsts if row in samples and row + 1 in samples]
    if len(files) == 1 or (overlaps and np.mean(overlaps) < 0.5):
        return True
    if 3 * sum(each.is_far_from_origin for each in samples.values()) > len(samples):
        return True
    are_large = 2 * sum(each.is_large for each in samples.values()) > len(samples)
    if are_large or not is_numbered:
        doubt = "each has over a million points" if are_large else "their names have no numbers"
        raise DataError(
            f"{path}: its files all lie around one origin, as scans do, but {doubt}. Pass --cloud if they are parts "
            "of one cloud in one frame, --no-cloud if they are scans, or just one of them."
        )
    return False


def _sample(path: Path) -> _Sample | None:
    """None for a file that is empty or broken. Whatever reads the folder next reports that."""
    try:
        chunks = list(islice(read_chunks(path), 2))
    except DataError:
        return None
    if not chunks or not len(points := chunks[0][has_return(chunks[0])]):
        return None
    low, high = np.percentile(points[:: len(points) // 20_000 + 1], [1, 99], axis=0)
    return _Sample(low - 0.5, high + 0.5, len(chunks) > 1)  # A flat tile's box needs a volume too.
