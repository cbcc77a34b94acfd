"""ROS 1 bags, ROS 2 bags and MCAP files to decoded messages."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from placerec.files import file_stamp
from placerec.io.bag_copies import bag_stamp, readable_copy
from placerec.io.bag_storage import STORAGES, Storage, decompress
from placerec.io.limits import parsing
from placerec.io.messages import LIVOX_TYPES, decode_livox

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # A ROS 2 bag may compress each message by itself.


@dataclass(frozen=True, eq=False)
class Bag:
    """A recording in one file or several. It holds no open file, so it can be pickled and forked."""

    root: Path
    files: Sequence[Path]

    @cached_property
    def _readable(self) -> list[Path]:
        """The files or their temporary copies. Workers inherit this list, so they make no copies of their own."""
        return [readable_copy(path) for path in self.files]

    @cached_property
    def _types_by_file(self) -> list[dict[str, str]]:
        types = []
        for number in range(len(self.files)):
            with self._reading(number) as storage:
                types.append(storage.types)
        return types

    @property
    def types(self) -> dict[str, str]:
        """The message type of each topic that has messages."""
        return {topic: name for types in self._types_by_file for topic, name in types.items()}

    def cache_key(self) -> list[str]:
        """A key that changes whenever any of the recording's files does."""
        return [bag_stamp(path) for path in self.files]

    def messages(self, topic: str) -> Iterator[tuple[tuple[int, int, int], Any]]:
        """The address and the message for each of a topic's messages. `message` takes the address."""
        for number in range(len(self.files)):
            if topic in self._types_by_file[number]:
                with self._reading(number) as storage:
                    for address, content in storage.messages(topic):
                        yield (number, *address), self._decode(number, topic, content, storage.is_ros1)

    def message(self, topic: str, address: Sequence[int]) -> Any:
        number, first, second = map(int, address)
        with self._reading(number) as storage:
            return self._decode(number, topic, storage.message(topic, (first, second)), storage.is_ros1)

    def _decode(self, number: int, topic: str, content: bytes, is_ros1: bool) -> Any:
        name = self._types_by_file[number][topic]
        if not is_ros1 and content.startswith(_ZSTD_MAGIC):
            content = decompress(self.files[number], "zstd", content)
        deserialize = _typestore(True).deserialize_ros1 if is_ros1 else _typestore(False).deserialize_cdr
        return decode_livox(content, is_ros1, deserialize) if name in LIVOX_TYPES else deserialize(content, name)

    @contextmanager
    def _reading(self, number: int) -> Iterator[Storage]:
        """A file, opened once for each process and thread, so that no worker moves its parent's position."""
        path = self._readable[number]
        repair = {".bag": "rosbag reindex", ".mcap": "mcap recover", ".db3": "sqlite3's .recover"}[path.suffix.lower()]
        with parsing(
            self.files[number], "a bag", f"Copy it again, or repair a recording that was cut off with {repair}."
        ):
            yield _open(path, file_stamp(path), os.getpid(), threading.get_ident())


@lru_cache(maxsize=64)
def _open(path: Path, *_cache_key: object) -> Storage:
    return STORAGES[path.suffix.lower()](path)


@cache
def _typestore(is_ros1: bool) -> Any:
    """The standard messages, whose layout is the same in every release."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    if is_ros1:
        for name in ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage"):
            store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return store
