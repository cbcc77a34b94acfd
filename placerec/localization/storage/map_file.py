"""The map file, as docs/map_format.md describes it. It holds JSON and plain arrays, and nothing that runs."""

import json
import math
import os
import shutil
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from placerec.errors import DataError
from placerec.files import writing
from placerec.geometry.footprint import HARMONICS, INVARIANTS, RINGS
from placerec.io.limits import parsing
from placerec.localization.pose_graph import EDGE
from placerec.localization.storage.disk_array import OpenFile, as_bytes
from placerec.localization.storage.index import CompressedIndex, array_shapes, code_bytes
from placerec.localization.storage.keys import MODEL_KEYS, SIGNATURE_KEYS, KeyRecipe
from placerec.localization.storage.places import MAX_UNINDEXED, PLACE, Places

FORMAT_VERSION = 3
_EARLIER_PLACE = np.dtype(PLACE.descr[:-1])  # Formats 1 and 2 have one voxel size, in the header, and no graph.
_MAGIC = b"PLACEMAP"  # the first bytes of every map file
_PREAMBLE = struct.Struct("<8sIIQ")  # magic, version, checksum of the header and table, the header's length
_ALIGNMENT = 64  # bytes. The header is padded to a multiple of it, so that the arrays after it are aligned.
_KEY_LENGTHS = range(8, 1025, 8)  # Any other length in a header is refused before memory is allocated for it.
_MAX_INDEX_VALUE = 1e9  # An index with a larger value, or with NaN, is refused before FAISS computes with it.


@dataclass(frozen=True)
class ModelReference:
    """The checkpoint whose descriptors a map holds."""

    method: str
    path: str
    sha256: str


@dataclass(eq=False)
class MapContents:
    places: Places
    model: ModelReference | None = None  # None: the training-free method
    drives: list[str] = field(default_factory=list)
    mounts: list[np.ndarray] = field(default_factory=list)  # each drive's usual up vector, in its LiDAR's frame
    index: CompressedIndex | None = None
    edges: np.ndarray = field(default_factory=lambda: np.empty(0, EDGE))  # of the pose graph
    movable: list[int] = field(default_factory=list)  # the drives whose poses follow from the graph
    version: int = FORMAT_VERSION  # of the file that it was read from
    training: Iterator[CompressedIndex | None] | None = None  # of the first index, while that is done in slices

    @property
    def key_recipe(self) -> KeyRecipe:
        return MODEL_KEYS if self.model else SIGNATURE_KEYS

    def update_index(self) -> None:
        """Give a large map an index of all its places, trained anew whenever the map has doubled."""
        descriptors, self.training = self.places.descriptors, None
        if len(descriptors) > MAX_UNINDEXED and (self.index is None or len(descriptors) >= 2 * self.index.trained_at):
            self.index = CompressedIndex.trained_on(descriptors, self.key_recipe)
        if self.index is not None:
            self.index.encode_new(descriptors)

    def work_on_index(self) -> None:
        """Do a fraction of a second's work on a large map's first index, for a caller that must not pause for long."""
        if self.index is None and len(self.places) > MAX_UNINDEXED:
            self.training = self.training or CompressedIndex.in_slices(self.places.descriptors, self.key_recipe)
            self.index = next(self.training)
            self.training = None if self.index else self.training

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"training": None}  # A generator cannot be pickled, so a copy begins anew.


def is_map(path: Path) -> bool:
    with parsing(path, "a file that can be read", "Check the path."), path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def write_map(path: Path, contents: MapContents, last_check: Callable[[], None] = lambda: None) -> None:
    """Write the map atomically. `last_check` runs just before it replaces `path`, and may raise to prevent that."""
    places, index = contents.places, contents.index
    fields = {
        "model": contents.model and asdict(contents.model),
        "descriptor_length": places.descriptors.width,
        "drives": contents.drives,
        "mounts": [mount.tolist() for mount in contents.mounts],
        "movable": contents.movable,
        "edges": len(contents.edges),
        "names": places.names,
    }
    if index:
        fields["index"] = {"key_length": index.key_length, "trained_at": index.trained_at, "checksum": _checksum(index)}
    header = json.dumps(fields).encode()
    header += b" " * (-(_PREAMBLE.size + len(header)) % _ALIGNMENT)
    checksum = zlib.crc32(as_bytes(contents.edges), zlib.crc32(as_bytes(places.table), zlib.crc32(header)))
    with writing(path) as scratch, scratch.open("wb") as file:
        if path.exists():
            shutil.copymode(path, scratch)  # a private map stays private
        file.write(_PREAMBLE.pack(_MAGIC, FORMAT_VERSION, checksum, len(header)) + header)
        tables = places.table, contents.edges
        parts = tables, places.descriptors.blocks(), places.all_packed_points(), _parts(index) if index else ()
        file.writelines(map(as_bytes, chain(*parts)))
        file.flush()
        os.fsync(file.fileno())  # This is slow, so it must come before the last check.
        last_check()


def read_map(path: Path) -> MapContents:
    """Reads the header and the poses, and checks the index. Descriptors and points are read when used."""
    if not path.is_file():
        raise DataError(f"{path}: no such map. Check the path, or build one with `map`.")
    if not is_map(path):
        raise DataError(f"{path}: not a placerec map. Pass a file written by `map` or `Map.save`.")
    with parsing(path, "a map", "Copy it again, or rebuild it."):
        file, size = OpenFile(path.open("rb"), path), path.stat().st_size
        _, version, checksum, header_length = _PREAMBLE.unpack(_read(file, 0, _PREAMBLE.size, np.uint8, size).data)
        if version > FORMAT_VERSION:
            raise DataError(
                f"{path}: written in format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade placerec."
            )
        text = _read(file, _PREAMBLE.size, header_length, np.uint8, size).tobytes()
        header, offset = json.loads(text), _PREAMBLE.size + header_length
        names, length = list(map(str, header["names"])), header["descriptor_length"]
        stored = _read(file, offset, len(names), PLACE if version == FORMAT_VERSION else _EARLIER_PLACE, size)
        edges = _read(file, offset + stored.nbytes, header.get("edges", 0), EDGE, size)
        offset += stored.nbytes + edges.nbytes
        if zlib.crc32(as_bytes(edges), zlib.crc32(as_bytes(stored), zlib.crc32(text))) != checksum:
            raise ValueError("its checksum is wrong")
        table = stored if version == FORMAT_VERSION else _with_voxel(stored, header["voxel"])

        model, about_index = header["model"] and ModelReference(**header["model"]), header.get("index")
        fits_method = length > 0 if model else length == 2 * HARMONICS * RINGS
        fits_version = version == FORMAT_VERSION or version == (2 if about_index else 1)
        has_scale = ((table["voxel"] > 0) & (table["voxel"] < 100)).all()
        has_rows = (edges["first"] < len(names)).all() and (edges["second"] < len(names)).all()
        if not (names and fits_method and fits_version and has_scale and has_rows):
            raise ValueError("its header makes no sense")

        places, movable = Places(str(path)), list(map(int, header.get("movable", ())))
        mounts = list(np.array(header["mounts"], float).reshape(len(header["drives"]), 3))
        contents = MapContents(places, model, header["drives"], mounts, None, edges, movable, version)
        point_count = places.start_with(names, table, length)
        points_start = offset + len(names) * length * 4
        points_end = points_start + 6 * point_count
        expected = points_end + (_index_bytes(contents, about_index["key_length"]) if about_index else 0)
        if size != expected:
            raise ValueError(f"it has {size:,} bytes, not {expected:,}")
        places.descriptors.start_with(file, offset, len(names), keep_in_memory=len(names) <= MAX_UNINDEXED)
        places.points.start_with(file, points_start, point_count)
        if about_index:
            contents.index = _read_index(contents, about_index, file, points_end)
        return contents


def _read(file: OpenFile, offset: int, count: int, dtype: DTypeLike, file_size: int) -> np.ndarray:
    if offset + count * np.dtype(dtype).itemsize > file_size:
        raise ValueError("it ends within its header or its table")
    file.read_into(as_bytes(array := np.empty(count, dtype)), offset)
    return array


def _with_voxel(earlier: np.ndarray, voxel: float) -> np.ndarray:
    table = np.empty(len(earlier), PLACE)
    table[list(_EARLIER_PLACE.names or ())], table["voxel"] = earlier, voxel
    return table


def _index_shapes(contents: MapContents, key_length: int) -> list[tuple[int, ...]]:
    if key_length not in _KEY_LENGTHS:
        raise ValueError(f"its index has keys of length {key_length!r}")
    return array_shapes(contents.places.descriptors.width if contents.model else INVARIANTS, key_length)


def _index_bytes(contents: MapContents, key_length: int) -> int:
    return 4 * sum(map(math.prod, _index_shapes(contents, key_length))) + len(contents.places) * code_bytes(key_length)


def _read_index(contents: MapContents, about: dict, file: OpenFile, offset: int) -> CompressedIndex:
    arrays = [np.empty(shape, "<f4") for shape in _index_shapes(contents, about["key_length"])]
    for array in arrays:
        file.read_into(as_bytes(array), offset)
        offset += array.nbytes
    index = CompressedIndex(contents.key_recipe, int(about["trained_at"]), *arrays)
    index.codes.start_with(file, offset, len(contents.places))
    if _checksum(index) != about["checksum"]:
        raise ValueError("its index's checksum is wrong")
    if not all(np.abs(array).max() < _MAX_INDEX_VALUE for array in arrays):
        raise ValueError("its index holds numbers that make no sense")
    return index


def _parts(index: CompressedIndex) -> Iterator[np.ndarray]:
    return chain(index.arrays, index.codes.blocks())


def _checksum(index: CompressedIndex) -> int:
    checksum = 0
    for part in _parts(index):
        checksum = zlib.crc32(as_bytes(part), checksum)
    return checksum
