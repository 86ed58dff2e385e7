"""Each request of an agent repeats the one before. What repeats is read, and counted, once."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import msgspec

from tokmill.inputs.json_text import parse_json

T = TypeVar("T")
Value = TypeVar("Value")

_MOST_BYTES = 16 << 20
_BYTES_BESIDE_KEY = 400  # about what Python's objects add to an entry
_LONG_REQUEST = 4096  # a shorter one is parsed faster than it is remembered
_LIST = ord("[")

_decode = msgspec.json.Decoder().decode
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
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


class _Recent(Generic[T]):
    """What was lately made of some bytes. Threads may share this."""

    def __init__(self) -> None:
        self.newest: dict[bytes, T] = {}
        self._older: dict[bytes, T] = {}
        self._size = 0

    def add(self, key: bytes, make: Callable[[], T]) -> T:
        self.put(key, found := self._older.get(key) or make(), len(key))
        return found

    def put(self, key: bytes, value: T, more_bytes: int) -> None:
        self.newest[key] = value
        self._size += more_bytes + _BYTES_BESIDE_KEY
        if self._size > _MOST_BYTES:
            self._older, self.newest, self._size = self.newest, {}, 0


class Repeats(Generic[T]):
    """A reader of JSON values that remembers its latest results, by the whole of each value.

    `read` takes a value and what to call it in an error.
    """

    def __init__(self, read: Callable[[Any, str], list[T]]) -> None:
        self._read, self._recent = read, _Recent[list[T]]()

    def read_all(self, values: list[Any], noun: str) -> list[T]:
        """The results for each value, one after the other."""
        results: list[T] = []
        for number, value in enumerate(values, 1):
            if type(value) not in _SHARED:
                results += self._by_contents(value, f"{noun} {number}")
            elif (found := value.derived.get(self)) is None:
                results += value.derived.setdefault(self, self._read(value, f"{noun} {number}"))
            else:
                results += found
        return results

    def _by_contents(self, value: Any, what: str) -> list[T]:
        try:
            key = _pack(value)
        except (TypeError, OverflowError, RecursionError, UnicodeEncodeError):
            return self._read(value, what)
        if (found := self._recent.newest.get(key)) is not None:
            return found
        # From the key, so that the result holds nothing that its caller could change later.
        return self._recent.add(key, lambda: self._read(_unpack(key), what))


_SHARED = (SharedObject, SharedList)
_parsed = _Recent[Any]()
_lists = _Recent[tuple[bytes, list[Any]]]()  # with their JSON, by how that starts


def parse_request(data: memoryview) -> Any:
    """The JSON of a body or of a list of messages. A message or a list of tools that is spelt as a
    recent one was is not parsed again, but shared. ValueError names what is wrong.
    """
    if len(data) >= _LONG_REQUEST:
        with contextlib.suppress(ValueError, RecursionError):  # for the usual parser to judge
            if data[0] == _LIST:
                return _shared_items(data)
            return {name: _field(name, spelt) for name, spelt in _split_object(data).items()}
    return parse_json(data)


def _field(name: str, spelt: msgspec.Raw) -> Any:
    if name in ("messages", "input") and memoryview(spelt)[0] == _LIST:
        return _shared_items(spelt)
    return _shared_value(bytes(spelt)) if name == "tools" else _decode(spelt)


def _shared_items(listed: memoryview | msgspec.Raw) -> list[Any]:
    """Of a list that goes on from a recent one, only the rest is even split."""
    whole = rest = bytes(listed)
    before, items = _lists.newest.get(start := whole[:_LONG_REQUEST], (b"", []))
    if (
        items
        and whole.startswith(memoryview(before)[:-1])
        and whole.startswith(b",", len(before) - 1)
    ):
        rest = b"[" + whole[len(before) :]
    else:
        items = []
    items = [*items, *map(_shared_value, map(bytes, _split_list(rest)))]
    _lists.put(start, (whole, items), len(whole) - len(before))
    return list(items)


def _shared_value(spelt: bytes) -> Any:
    def parse() -> Any:
        value = _decode(spelt)
        if isinstance(value, dict):
            return SharedObject(value)
        return SharedList(value) if isinstance(value, list) else value

    return _parsed.newest.get(spelt) or _parsed.add(spelt, parse)
