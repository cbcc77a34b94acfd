"""The map file, as docs/map_format.md describes it. It holds JSON and plain arrays, and nothing that runs."""

import json
import os
import shutil
import struct
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from placerec.errors import DataError
from placerec.files import writing
from placerec.geometry.footprint import HARMONICS, RINGS
from placerec.io.limits import parsing
from placerec.localization.places import PLACE, Places

FORMAT_VERSION = 1
_MAGIC = b"PLACEMAP"
_PREAMBLE = struct.Struct("<8sIIQ")  # magic, version, checksum of the header and table, the header's length
_ALIGNMENT = 64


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
    mounts: list[np.ndarray] = field(default_factory=list)  # each drive's usual up, in its LiDAR's frame


def is_map(path: Path) -> bool:
    with parsing(path, "a file that can be read", "Check the path."), path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def write_map(path: Path, contents: MapContents) -> None:
    """Whatever happens on the way, `path` holds either what it held or the whole new map."""
    places = contents.places
    fields = {
        "voxel": places.voxel,
        "model": contents.model and asdict(contents.model),
        "descriptor_length": places.descriptors.shape[1],
        "drives": contents.drives,
        "mounts": [mount.tolist() for mount in contents.mounts],
        "names": places.names,
    }
    header = json.dumps(fields).encode()
    header += b" " * (-(_PREAMBLE.size + len(header)) % _ALIGNMENT)
    index = header + places.table.tobytes()
    with writing(path) as scratch, scratch.open("wb") as file:
        if path.exists():
            shutil.copymode(path, scratch)  # a private map stays private
        file.write(_PREAMBLE.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(index), len(header)) + index)
        file.write(places.descriptors.astype("<f4", copy=False).data)
        for row in range(len(places)):
            file.write(places.packed_points(row).tobytes())
        file.flush()
        os.fsync(file.fileno())


def read_map(path: Path) -> MapContents:
    """Reads the header and the poses. Descriptors and points are mapped into memory, and read when used."""
    if not path.is_file():
        raise DataError(f"{path}: no such map. Check the path, or build one with `map DRIVE --out FILE`.")
    if not is_map(path):
        raise DataError(f"{path}: not a placerec map. Pass a file written by `map DRIVE --out FILE`.")
    with parsing(path, "a map", "Copy it again, or rebuild it."):
        data = np.asarray(np.memmap(path, np.uint8, "r"))
        _, version, checksum, header_length = _PREAMBLE.unpack_from(data.data)
        if version > FORMAT_VERSION:
            raise DataError(
                f"{path}: written in format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade placerec."
            )
        table_start = _PREAMBLE.size + header_length
        header = json.loads(data[_PREAMBLE.size : table_start].tobytes())
        names, length = [str(name) for name in header["names"]], header["descriptor_length"]
        table_end = table_start + len(names) * PLACE.itemsize
        points_start = table_end + len(names) * length * 4
        if zlib.crc32(data[_PREAMBLE.size : table_end].data) != checksum:
            raise ValueError("its checksum is wrong")
        table = data[table_start:table_end].view(PLACE).copy()
        size = points_start + 6 * int(table["upright"].sum() + table["flat"].sum())
        if len(data) != size:
            raise ValueError(f"it has {len(data):,} bytes, not {size:,}")
        model = header["model"] and ModelReference(**header["model"])
        if not names or not 0 < header["voxel"] < 100 or not (model or length == 2 * HARMONICS * RINGS):
            raise ValueError("its header makes no sense")
        descriptors = data[table_end:points_start].view("<f4").reshape(len(names), length)
        points = data[points_start:].view("<i2").reshape(-1, 3)
        places = Places(float(header["voxel"]), names, table, descriptors, points, str(path))
        mounts = list(np.array(header["mounts"], float).reshape(len(header["drives"]), 3))
        return MapContents(places, model, header["drives"], mounts)
