"""A merged cloud of any size, read a chunk at a time."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from placerec.errors import DataError
from placerec.io.limits import parsing
from placerec.io.scan_formats import las_chunks, open_las, pcd_chunks, ply_chunks

CHUNK = 1_000_000  # points
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "us-ft": 1200 / 3937}
_READERS = {".pcd": pcd_chunks, ".ply": ply_chunks, ".las": las_chunks, ".laz": las_chunks}
CLOUD_SUFFIXES = tuple(_READERS)
_GEOTIFF_UNITS = {9001: "m", 9002: "ft", 9003: "us-ft"}
_HORIZONTAL_KEY, _VERTICAL_KEY = 3076, 4099  # GeoTIFF's ProjLinearUnitsGeoKey and VerticalUnitsGeoKey
_WKT_FACTOR = re.compile(r'(?<![A-Z])(?:LENGTH)?UNIT\[\s*"[^"]*(?:met|f[oe][oe]t|ft)[^"]*"\s*,\s*([\d.]+)', re.I)


def read_chunks(path: Path) -> Iterator[np.ndarray]:
    """The file's points as N×3 float64 arrays, in its own units. Invalid ones are still among them."""
    if path.suffix.lower() not in _READERS:
        raise DataError(f"{path}: not a cloud format that placerec reads. Use one of {', '.join(CLOUD_SUFFIXES)}.")
    with _parsing(path):
        for fields in _READERS[path.suffix.lower()](path, CHUNK):
            fields = {name.lower(): values for name, values in fields.items()}
            if not {"x", "y", "z"} <= fields.keys():
                raise DataError(f"{path}: has the fields {', '.join(fields)}, not x, y and z. Export it as a cloud.")
            with np.errstate(invalid="ignore"):
                points = np.stack([fields[axis] for axis in "xyz"], axis=1, dtype=np.float64)
            yield points


def stated_units(path: Path) -> np.ndarray | None:
    """The metres in a unit of x, y and z, if a LAS file's coordinate system states them. Many surveys are in feet."""
    if _READERS.get(path.suffix.lower()) is not las_chunks:
        return None
    with _parsing(path), open_las(path) as reader:
        records = reader.header.vlrs
        # WKT ends with the horizontal unit, or with that and then the vertical one if the system is compound.
        factors = [
            float(each) for wkt in records.get("WktCoordinateSystemVlr") for each in _WKT_FACTOR.findall(wkt.string)
        ]
        keys = {key.id: key.value_offset for each in records.get("GeoKeyDirectoryVlr") for key in each.geo_keys}
    if factors:
        is_compound = any(re.search("VERT_?C", wkt.string) for wkt in records.get("WktCoordinateSystemVlr"))
        horizontal = factors[-2] if is_compound and len(factors) > 1 else factors[-1]
        return np.array([horizontal, horizontal, factors[-1]])
    if (unit := _GEOTIFF_UNITS.get(keys.get(_HORIZONTAL_KEY, 0))) is None:
        return None
    vertical = _GEOTIFF_UNITS.get(keys.get(_VERTICAL_KEY, 0), unit)
    return np.array([METRES_PER_UNIT[each] for each in (unit, unit, vertical)])


def _parsing(path: Path) -> AbstractContextManager[None]:
    return parsing(path, f"a {path.suffix.lower()} cloud", "Check the path, or copy or export it again.")
