"""Each request of an agent repeats the one before. What repeats is read, and counted, once."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")
Value = TypeVar("Value")

_MOST_BYTES = 16 << 20
_BYTES_BESIDE_KEY = 400  # about what Python's objects add to an entry

_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


class SharedObject(dict[str, Any]):
    """A value that many requests hold, so it is never changed. It keeps what is derived from it."""

    __slots__ = ("derived",)

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.derived: dict[Hashable, Any] = {}


class SharedList(list[Any]):
    """The same, for a list."""

    __slots__ = ("derived",)

    def __init__(self, items: list[Any]) -> None:
        super().__init__(items)
        self.derived: dict[Hashable, Any] = {}


def derived(value: Value, name: Hashable, derive: Callable[[Value], T]) -> T:
    """`derive(value)`, worked out once for a shared value. `name` stands for `derive`."""
    known: dict[Hashable, T] | None = getattr(value, "derived", None)
    if known is None:
        return derive(value)
    if (found := known.get(name)) is None:
        found = known[name] = derive(value)
    return found


class Repeats(Generic[T]):
    """A reader of JSON values that remembers its latest results, by the whole of each value.

    `read` takes a value and what to call it in an error. Threads may share this.
    """

    def __init__(self, read: Callable[[Any, str], list[T]]) -> None:
        self._read = read
        self._recent: dict[bytes, list[T]] = {}
        self._older: dict[bytes, list[T]] = {}
        self._size = 0

    def read_all(self, values: list[Any], noun: str) -> list[T]:
        """The results for each value, one after the other."""
        results: list[T] = []
        try:
            keys = list(map(_pack, values))
        except (TypeError, OverflowError, RecursionError, UnicodeEncodeError):
            return [one for n, v in enumerate(values, 1) for one in self._read(v, f"{noun} {n}")]
        for place, found in enumerate(map(self._recent.get, keys)):
            results += self._add(keys[place], f"{noun} {place + 1}") if found is None else found
        return results

    def _add(self, key: bytes, what: str) -> list[T]:
        # From the key, so that the result holds nothing that its caller could change later.
        found = self._recent[key] = self._older.get(key) or self._read(_unpack(key), what)
        self._size += len(key) + _BYTES_BESIDE_KEY
        if self._size > _MOST_BYTES:
            self._older, self._recent, self._size = self._recent, {}, 0
        return found
