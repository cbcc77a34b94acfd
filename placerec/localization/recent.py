"""Keeping what was used last."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """The `most` values that were asked for last. Unlike `lru_cache`, it belongs to one object and can be pickled."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.values: dict[Hashable, Value] = {}

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        value = self.values[key] = self.values.pop(key) if key in self.values else make()
        if len(self.values) > self.most:
            del self.values[next(iter(self.values))]
        return value
