"""The three containers of ROS messages, behind one interface with random access."""

import bz2
import io
import sqlite3
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import lz4.frame
import zstandard

from placerec.io.limits import MAX_SCAN_BYTES, check_bytes

Address = tuple[int, int]  # where a message lies in its file

_DECOMPRESSORS: dict[str, Callable[[io.BytesIO], Any]] = {
    "bz2": bz2.open,
    "lz4": lz4.frame.open,
    "zstd": lambda packed: zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True),
}


class Storage(ABC):
    """One open file. Not to be shared between processes or threads."""

    types: dict[str, str]  # of each topic that has messages, such as "nav_msgs/msg/Odometry"
    is_ros1: bool

    @abstractmethod
    def messages(self, topic: str) -> Iterator[tuple[Address, bytes]]:
        """The topic's messages in the order of recording."""

    @abstractmethod
    def message(self, topic: str, address: Address) -> bytes: ...


def decompress(path: Path, compression: str, packed: bytes) -> bytes:
    """Stops at the size limit, whatever size the file declares."""
    pieces, size = [], 0
    with _DECOMPRESSORS[compression](io.BytesIO(packed)) as stream:
        while piece := stream.read(2**22):
            check_bytes(f"{path}, one block", size := size + len(piece))
            pieces.append(piece)
    return b"".join(pieces)


class Ros1Bag(Storage):
    """An address is the time of recording and a count among the topic's messages of that time."""

    is_ros1 = True

    def __init__(self, path: Path) -> None:
        from rosbags.rosbag1.reader import Reader, decompressors

        self.reader = Reader(path)
        self.reader.open()
        self.types = {link.topic: link.msgtype for link in self.reader.connections if link.msgcount}
        bounded = {decompressors[name]: partial(decompress, path, name) for name in ("bz2", "lz4")}
        for position, chunk in self.reader.chunks.items():
            check_bytes(f"{path}, one block", chunk.datasize)
            if chunk.decompressor in bounded:
                self.reader.chunks[position] = chunk._replace(decompressor=bounded[chunk.decompressor])

    def messages(self, topic: str, start: int | None = None) -> Iterator[tuple[Address, bytes]]:
        address = (-1, 0)
        links = [link for link in self.reader.connections if link.topic == topic]
        for _, time, content in self.reader.messages(links, start):
            address = (time, address[1] + 1 if time == address[0] else 0)
            yield address, content

    def message(self, topic: str, address: Address) -> bytes:
        return next(islice(self.messages(topic, address[0]), address[1], None))[1]


class SqliteBag(Storage):
    """An address is the message's row."""

    is_ros1 = False

    def __init__(self, path: Path) -> None:
        # Opened as immutable, SQLite writes no lock or journal beside the file.
        self.database = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True, check_same_thread=False)
        self.database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_SCAN_BYTES)
        self.database.execute("SELECT id FROM messages LIMIT 1")

    @property
    def types(self) -> dict[str, str]:  # type: ignore[override]
        return dict(self.database.execute("SELECT name, type FROM topics WHERE id IN (SELECT topic_id FROM messages)"))

    def messages(self, topic: str) -> Iterator[tuple[Address, bytes]]:
        query = "SELECT id FROM messages WHERE topic_id IN (SELECT id FROM topics WHERE name = ?) ORDER BY timestamp"
        for (row,) in self.database.execute(query, [topic]):
            yield (row, 0), self.message(topic, (row, 0))

    def message(self, topic: str, address: Address) -> bytes:
        return self.database.execute("SELECT data FROM messages WHERE id = ?", [address[0]]).fetchone()[0]


class McapFile(Storage):
    """An address is the offset of a top-level record, mostly a chunk, and a count among the records in it."""

    def __init__(self, path: Path) -> None:
        from mcap.reader import SeekingReader
        from mcap.records import Channel, Schema
        from mcap.summary import Summary

        self.path, self.file = path, path.open("rb")
        self.file.seek(max(0, path.stat().st_size - 8))
        if self.file.read() != b"\x89MCAP0\r\n":
            raise ValueError("it has no closing mark")
        self.file.seek(0)
        self.summary = SeekingReader(self.file, record_size_limit=MAX_SCAN_BYTES).get_summary() or Summary()
        if not self.summary.channels or not self.summary.schemas:
            for record in (record for offset in self._offsets() for record in self._records(offset)):
                if isinstance(record, Schema):
                    self.summary.schemas[record.id] = record
                elif isinstance(record, Channel):
                    self.summary.channels[record.id] = record
        counts = self.summary.statistics.channel_message_counts if self.summary.statistics else None
        channels = [
            channel
            for channel in self.summary.channels.values()
            if channel.message_encoding in ("ros1", "cdr") and (not counts or counts.get(channel.id))
        ]
        names = {channel.topic: self.summary.schemas[channel.schema_id].name for channel in channels}
        self.types = {topic: name.replace("/msg/", "/").replace("/", "/msg/") for topic, name in names.items()}
        self.is_ros1 = any(channel.message_encoding == "ros1" for channel in channels)

    def messages(self, topic: str) -> Iterator[tuple[Address, bytes]]:
        from mcap.records import Message

        wanted = {channel.id for channel in self.summary.channels.values() if channel.topic == topic}
        indexed = [
            chunk.chunk_start_offset
            for chunk in self.summary.chunk_indexes
            if not chunk.message_index_offsets or wanted & chunk.message_index_offsets.keys()
        ]
        for offset in indexed or self._offsets():
            for count, record in enumerate(self._records(offset)):
                if isinstance(record, Message) and record.channel_id in wanted:
                    yield (offset, count), record.data

    def message(self, topic: str, address: Address) -> bytes:
        return self._records(address[0])[address[1]].data

    def _offsets(self) -> Iterator[int]:
        from mcap.opcode import Opcode

        offset = 8  # past the opening mark
        while (head := self._head(offset))[0] not in (Opcode.DATA_END, Opcode.FOOTER):
            yield offset
            offset += 9 + head[1]

    def _head(self, offset: int) -> tuple[int, int]:
        """A record's opcode and length."""
        self.file.seek(offset)
        return struct.unpack("<BQ", self.file.read(9))

    def _records(self, offset: int) -> list[Any]:
        from mcap.data_stream import ReadDataStream
        from mcap.opcode import Opcode
        from mcap.records import Channel, Chunk, Message, Schema
        from mcap.stream_reader import breakup_chunk

        opcode, length = self._head(offset)
        if opcode not in (Opcode.CHUNK, Opcode.MESSAGE, Opcode.SCHEMA, Opcode.CHANNEL):
            return []
        check_bytes(f"{self.path}, one block", length)
        stream = ReadDataStream(io.BytesIO(self.file.read(length)))
        if opcode == Opcode.MESSAGE:
            return [Message.read(stream, length)]
        if opcode != Opcode.CHUNK:
            return [Schema.read(stream) if opcode == Opcode.SCHEMA else Channel.read(stream)]
        chunk = Chunk.read(stream)
        check_bytes(f"{self.path}, one block", chunk.uncompressed_size)
        if chunk.compression:
            chunk = replace(chunk, compression="", data=decompress(self.path, chunk.compression, chunk.data))
        return breakup_chunk(chunk, validate_crc=True)


STORAGES: dict[str, Callable[[Path], Storage]] = {".bag": Ros1Bag, ".db3": SqliteBag, ".mcap": McapFile}
