"""Scan files that describe their own layout, to (N,) arrays by field name.

The `*_chunks` readers yield `chunk` points at a time. Without `chunk` they yield one scan, within its limits.
A malformed file raises whatever its parser raises. `scans.read_cloud` turns that into one message.
"""

import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from placerec.errors import DataError
from placerec.io.clouds import fields_of
from placerec.io.limits import check_bytes, check_point_count
from placerec.io.lzf_stream import LzfStream

_MAX_HEADER_LINES, _MAX_LINE_LENGTH = 1000, 2**14
_MAX_NPY_COLUMNS = 16
_MAX_CHUNK_BYTES = 2**27
_LAS_RECORD_HEADER_BYTES = 54
_PLY_ORDERS = {"ascii": "<", "binary_little_endian": "<", "binary_big_endian": ">"}
_PLY_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}

Fields = dict[str, np.ndarray]


def read_pcd(path: Path) -> Fields:
    return _whole(pcd_chunks(path))


def read_ply(path: Path) -> Fields:
    return _whole(ply_chunks(path))


def read_las(path: Path) -> Fields:
    return _whole(las_chunks(path))


def pcd_chunks(path: Path, chunk: int | None = None) -> Iterator[Fields]:
    with path.open("rb") as file:
        header = {words[0].upper(): words[1:] for words in _header_lines(file, "DATA")}
        names = header["FIELDS"]
        widths = [int(width) for width in header.get("COUNT", ["1"] * len(names))]
        types = [f"<{kind.lower()}{size}" for kind, size in zip(header["TYPE"], header["SIZE"], strict=True)]
        # Padding fields share the name "_", so the record's fields go by position.
        record = np.dtype([("", kind, (width,)) for kind, width in zip(types, widths, strict=True)])
        count = int(header["POINTS"][0]) if "POINTS" in header else int(header["WIDTH"][0]) * int(header["HEIGHT"][0])
        sizes, encoding = _chunk_sizes(path, count, record.itemsize, chunk), header["DATA"][0].lower()
        if encoding not in ("ascii", "binary", "binary_compressed"):
            raise ValueError(f"unknown encoding {encoding}")
        if encoding == "binary_compressed" and chunk and count:
            yield from _stream_compressed(path, file.tell(), count, record, names, sizes)
            return
        for size in sizes:
            is_compressed = encoding == "binary_compressed"
            columns = (
                _read_compressed(file, size, record) if is_compressed else _read_columns(file, size, record, encoding)
            )
            yield {name: column[:, 0] for name, column in zip(names, columns, strict=True)}


def ply_chunks(path: Path, chunk: int | None = None) -> Iterator[Fields]:
    with path.open("rb") as file:
        encoding, counts = "", {}
        properties: dict[str, list[list[str]]] = {}
        for keyword, *words in _header_lines(file, "END_HEADER"):
            if keyword == "format":
                encoding = words[0]
            elif keyword == "element":
                counts[words[0]], properties[words[0]] = int(words[1]), []
            elif keyword == "property":
                properties[list(counts)[-1]].append(words)
        for element, count in counts.items():
            record, lengths = _ply_record(file, properties[element], encoding, count)
            for size in _chunk_sizes(path, count, record.itemsize, chunk):
                columns, fields = iter(_read_columns(file, size, record, encoding)), {}
                for (*_, name), length in zip(properties[element], lengths, strict=True):
                    if length is None:
                        fields[name] = next(columns)[:, 0]
                    elif (next(columns) != length).any():
                        raise DataError(
                            f"{path}: the list property {name} of its {element} element varies in length. "
                            "Export the points without it."
                        )
                    else:
                        next(columns)  # These are the list's items.
                if element == "vertex":
                    yield fields
            if element == "vertex":
                return
    raise ValueError("no vertex element")


def las_chunks(path: Path, chunk: int | None = None) -> Iterator[Fields]:
    with open_las(path) as reader:
        for size in _chunk_sizes(path, reader.header.point_count, reader.header.point_format.size, chunk):
            records = reader.read_points(size)
            _check_complete(len(records), size)
            names = ["x", "y", "z", *{"intensity", "gps_time"} & set(records.point_format.dimension_names)]
            yield {name: np.asarray(records[name]) for name in names}


@contextmanager
def open_las(path: Path) -> Iterator[Any]:
    import laspy

    # laspy trusts these two header fields, so damage to them would make it allocate gigabytes or loop for minutes.
    with path.open("rb") as file:
        points_offset, record_count = struct.unpack_from("<II", file.read(104), 96)
    if not record_count * _LAS_RECORD_HEADER_BYTES <= points_offset <= path.stat().st_size:
        raise ValueError("the header is longer than the file")
    # The parallel backend's thread pool would hang a forked loader worker.
    with laspy.open(path, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as reader:
        if reader.header.are_points_compressed and reader.header.point_count:
            _check_chunk_table(path, points_offset)
        yield reader


def _check_chunk_table(path: Path, points_offset: int) -> None:
    """The LAZ decoder allocates by the table's count of chunks, and aborts the whole process if it cannot."""
    size = path.stat().st_size
    with path.open("rb") as file:
        for place in (points_offset, size - 8):  # A writer that cannot seek puts the table's offset last.
            file.seek(place)
            if (table_offset := int.from_bytes(file.read(8), "little", signed=True)) > points_offset:
                file.seek(min(table_offset + 4, size))
                if int.from_bytes(file.read(4), "little") > size:
                    raise ValueError("more chunks than bytes")
                return


def read_npy(path: Path) -> Fields:
    array: np.ndarray = np.lib.format.open_memmap(path, mode="r")  # This reads only the header, and never unpickles.
    if array.dtype.names:
        check_point_count(path, array.size)
        return fields_of(array.reshape(-1))
    if array.shape == (0,):
        array = array.reshape(0, 3)
    if array.ndim not in (2, 3) or not 3 <= array.shape[-1] <= _MAX_NPY_COLUMNS or array.dtype.kind not in "iuf":
        raise ValueError(f"a {array.shape} array of {array.dtype}; expected a row of x, y, z, intensity a point")
    check_point_count(path, array.size // array.shape[-1])
    return dict(zip(("x", "y", "z", "intensity"), array.reshape(-1, array.shape[-1]).T, strict=False))


def _header_lines(file: BinaryIO, last_keyword: str) -> Iterator[list[str]]:
    for _ in range(_MAX_HEADER_LINES):
        if words := file.readline(_MAX_LINE_LENGTH).decode("utf-8-sig", errors="replace").split():
            yield words
            if words[0].upper() == last_keyword:
                return
    raise ValueError("the header has no end")


def _ply_type(name: str, encoding: str) -> np.dtype:
    return np.dtype(_PLY_ORDERS[encoding] + np.dtype(_PLY_TYPES.get(name, name)).char)  # NumPy knows the other names.


def _ply_record(
    file: BinaryIO, properties: list[list[str]], encoding: str, count: int
) -> tuple[np.dtype, list[int | None]]:
    """The layout of the next record, and the length of each property that is a list. PCL writes padding as lists."""
    start, parts = file.tell(), []
    lengths: list[int | None] = []
    numbers = file.readline(_MAX_LINE_LENGTH).split() if encoding == "ascii" else []
    for *kinds, _ in properties:
        if kinds[0] != "list":
            parts.append(("", _ply_type(kinds[0], encoding), (1,)))
            lengths.append(None)
            continue
        counter, length = _ply_type(kinds[1], encoding), 0
        if count and encoding == "ascii":
            length = int(numbers[sum(width for _, _, (width,) in parts)])
        elif count:
            file.seek(start + np.dtype(parts).itemsize)
            length = int(_read_binary(file, 1, counter)[0])
        parts += [("", counter, (1,)), ("", _ply_type(kinds[2], encoding), (length,))]
        lengths.append(length)
    file.seek(start)
    return np.dtype(parts), lengths


def _whole(chunks: Iterator[Fields]) -> Fields:
    (fields,) = chunks
    return fields


def _chunk_sizes(path: Path, count: int, bytes_per_point: int, chunk: int | None) -> Iterable[int]:
    if count < 0:
        raise ValueError(f"{count} points")
    if chunk is None:
        check_point_count(path, count)
        check_bytes(path, count * bytes_per_point)
        return [count]
    chunk = max(1, min(chunk, _MAX_CHUNK_BYTES // max(bytes_per_point, 1)))
    return (min(chunk, count - start) for start in range(0, count, chunk))


def _check_complete(found: int, count: int) -> None:
    if found != count:
        raise ValueError(f"{found} of {count} points")


def _read_columns(file: BinaryIO, count: int, record: np.dtype, encoding: str) -> list[np.ndarray]:
    """A count×width array for each of the record's fields."""
    names = record.names or ()
    if encoding == "ascii":
        widths = [record[name].shape[0] for name in names]
        return np.split(_read_text(file, count, sum(widths)), np.cumsum(widths)[:-1], axis=1)
    records = _read_binary(file, count, record)
    return [records[name] for name in names]


def _read_text(file: BinaryIO, count: int, width: int) -> np.ndarray:
    if not count:
        return np.empty((0, width))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # NumPy warns of blank lines and empty input.
        table = np.loadtxt(file, max_rows=count, ndmin=2)
    _check_complete(len(table), count)
    if table.shape[1] != width:
        raise ValueError(f"{table.shape[1]} numbers a row for {width} fields")
    return table


def _read_binary(file: BinaryIO, count: int, record: np.dtype) -> np.ndarray:
    content = file.read(count * record.itemsize)
    _check_complete(len(content) // record.itemsize, count)
    return np.frombuffer(content, record)


def _read_compressed(file: BinaryIO, count: int, record: np.dtype) -> list[np.ndarray]:
    """PCD's LZF block, which holds one whole field after another."""
    import lzf

    content = b""
    if count:
        packed_size, size = struct.unpack("<II", file.read(8))
        _check_complete(size // record.itemsize, count)
        content = lzf.decompress(file.read()[:packed_size], size) or b""
        _check_complete(len(content) // record.itemsize, count)
    return [np.frombuffer(content, kind, count, count * offset) for kind, offset, *_ in (record.fields or {}).values()]


def _stream_compressed(
    path: Path, start: int, count: int, record: np.dtype, names: list[str], sizes: Iterable[int]
) -> Iterator[Fields]:
    """Only x, y and z. Each has its own pass through the LZF block, which may be too large to hold."""
    with ExitStack() as stack:
        streams = {}
        for name, (kind, offset, *_) in zip(names, (record.fields or {}).values(), strict=True):
            if name.lower() in ("x", "y", "z"):
                (file := stack.enter_context(path.open("rb"))).seek(start)
                _check_complete(struct.unpack("<II", file.read(8))[1] // record.itemsize, count)
                streams[name] = LzfStream(file), kind
                streams[name][0].skip(count * offset)
        for size in sizes:
            yield {
                name: np.frombuffer(each.read(size * kind.itemsize), kind)[:, 0]
                for name, (each, kind) in streams.items()
            }
