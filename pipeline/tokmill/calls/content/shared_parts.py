"""This module lets requests share the messages and tools that they repeat.

Each request of an agent repeats the one before. What is shared is parsed, read and counted once.
"""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from tokmill.inputs.json_text import parse_json

T = TypeVar("T")
Value = TypeVar("Value")

_MOST_BYTES = 16 << 20  # of one generation of a cache
_BYTES_BESIDE_KEY = 400  # about what Python's objects add to an entry
_LONG_REQUEST = 4096  # a shorter one is parsed faster than it is remembered
_START_OF_LIST = ord("[")

_decode = msgspec.json.Decoder().decode
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder().decode


class SharedObject(dict[str, Any]):
    """Many requests hold this object, so it is never changed. It keeps what is derived from it."""

    __slots__ = ("derived",)

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.derived: dict[Hashable, Any] = {}


class SharedList(list[Any]):
    """Many requests hold this list, so it is never changed. It keeps what is derived from it."""

    __slots__ = ("derived",)

    def __init__(self, items: list[Any]) -> None:
        super().__init__(items)
        self.derived: dict[Hashable, Any] = {}


_SHARED_TYPES = (SharedObject, SharedList)


def derived(value: Value, name: Hashable, derive: Callable[[Value], T]) -> T:
    """Return `derive(value)`. A shared value keeps the result under `name`, for the next time."""
    known: dict[Hashable, T] | None = getattr(value, "derived", None)
    if known is None:
        return derive(value)
    result = known.get(name)
    if result is None:
        result = derive(value)
        known[name] = result
    return result


class _RecentValues(Generic[T]):
    """This cache has two generations, and drops the older when the newest is full.

    Callers look in `newest` themselves, which saves a call for each hit. Threads may share it.
    """

    def __init__(self) -> None:
        self.newest: dict[bytes, T] = {}
        self._older: dict[bytes, T] = {}
        self._newest_bytes = 0

    def add(self, key: bytes, make: Callable[[], T]) -> T:
        """Put the key's value in `newest`, from the older generation or else made anew."""
        value = self._older.get(key) or make()
        self.put(key, value, len(key))
        return value

    def put(self, key: bytes, value: T, more_bytes: int) -> None:
        self.newest[key] = value
        self._newest_bytes += more_bytes + _BYTES_BESIDE_KEY
        if self._newest_bytes > _MOST_BYTES:
            self._older = self.newest
            self.newest = {}
            self._newest_bytes = 0


class CachingReader(Generic[T]):
    """This wraps a reader of JSON values, so that a value which repeats is read only once.

    `read` takes a value and what to call it in an error, and returns a list of results.
    """

    def __init__(self, read: Callable[[Any, str], list[T]]) -> None:
        self._read = read
        self._recent: _RecentValues[list[T]] = _RecentValues()

    def read_all(self, values: list[Any], noun: str) -> list[T]:
        """Return the results of all the values, one after the other."""
        results: list[T] = []
        for number, value in enumerate(values, 1):
            if type(value) not in _SHARED_TYPES:
                results += self._read_unshared(value, f"{noun} {number}")
                continue
            # This does what `derived` does, without its calls.
            known = value.derived.get(self)
            if known is None:
                known = value.derived.setdefault(self, self._read(value, f"{noun} {number}"))
            results += known
        return results

    def _read_unshared(self, value: Any, what: str) -> list[T]:
        """Look the value up by the whole of its contents."""
        try:
            key = _pack(value)
        except (TypeError, OverflowError, RecursionError, UnicodeEncodeError):
            return self._read(value, what)
        known = self._recent.newest.get(key)
        if known is not None:
            return known
        # Read a copy, so that the result holds nothing that the caller could change later.
        return self._recent.add(key, lambda: self._read(_unpack(key), what))


class _ParsedList(NamedTuple):
    text: bytes
    items: list[Any]


_recent_values: _RecentValues[Any] = _RecentValues()  # by their JSON
_recent_lists: _RecentValues[_ParsedList] = _RecentValues()  # by how their JSON starts


def parse_request(data: memoryview) -> Any:
    """Parse a body or a list of messages, as `parse_json` does.

    A message or a list of tools whose JSON equals a recent one's is not parsed again, but shared.
    """
    if len(data) >= _LONG_REQUEST:
        # Whatever this cannot split is left to `parse_json`, which reads it or names its fault.
        with contextlib.suppress(ValueError, RecursionError):
            if data[0] == _START_OF_LIST:
                return _shared_items(data)
            return {name: _parse_field(name, text) for name, text in _split_object(data).items()}
    return parse_json(data)


def _parse_field(name: str, text: msgspec.Raw) -> Any:
    if name in ("messages", "input") and memoryview(text)[0] == _START_OF_LIST:
        return _shared_items(text)
    if name == "tools":
        return _shared_value(bytes(text))
    return _decode(text)


def _shared_items(data: memoryview | msgspec.Raw) -> list[Any]:
    """Parse a list. If it continues a recent one, only the new items are even split."""
    text = bytes(data)
    key = text[:_LONG_REQUEST]
    earlier = _recent_lists.newest.get(key)
    earlier_bytes = len(earlier.text) if earlier else 0
    if earlier and _continues(text, earlier):
        items = list(earlier.items)
        new_items = _split_list(b"[" + text[earlier_bytes:])
    else:
        items = []
        new_items = _split_list(text)
    items += map(_shared_value, map(bytes, new_items))
    _recent_lists.put(key, _ParsedList(text, items), len(text) - earlier_bytes)
    return list(items)


def _continues(text: bytes, earlier: _ParsedList) -> bool:
    """Tell whether the text is the earlier list's, with more items where that one closes."""
    unclosed = memoryview(earlier.text)[:-1]
    return (
        bool(earlier.items) and text.startswith(unclosed) and text.startswith(b",", len(unclosed))
    )


def _shared_value(text: bytes) -> Any:
    return _recent_values.newest.get(text) or _recent_values.add(text, lambda: _parse_shared(text))


def _parse_shared(text: bytes) -> Any:
    value = _decode(text)
    if isinstance(value, dict):
        return SharedObject(value)
    if isinstance(value, list):
        return SharedList(value)
    return value
