"""Columns that are JSON text. Each cell has its own type, and is built only if it is asked for."""

import json
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64, U8
from tokmill.inputs import column_types
from tokmill.inputs.cells import json_kernels as kernels
from tokmill.inputs.cells.base import NO_COUNT, NOT_A_COUNT, Cells, Parse, Reject
from tokmill.jit.intrinsics import BLOCK_BYTES

_decode = msgspec.json.Decoder().decode
_KEYS_SOUGHT_BLINDLY = 4  # past that, it is quicker to list the keys that there are
_KEY_SLOTS = 1 << 12
_MOST_BYTES_EXPLAINED = 16 << 20  # to say where JSON goes wrong, Python builds all before that


def parse_json(data: bytes | memoryview) -> Any:
    """ValueError names what is wrong."""
    try:
        try:
            return _decode(data)
        except ValueError:
            # The standard parser also takes NaN and half a surrogate pair, as logs have them.
            value = json.loads(str(data, "utf-8-sig"))
            halves = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
            return json.loads(halves.decode("utf-16", "replace"))
    except UnicodeDecodeError as error:
        raise ValueError(f"is not valid UTF-8 (at byte {error.start + 1})") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON ({error.msg}: character {error.pos + 1})") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None


class _Members(NamedTuple):
    verdicts: U8
    firsts: I64
    spans: I64  # a row of `kernels.MEMBER_WORDS` for each member


class JsonCells(Cells):
    """Cell `c` is the valid JSON `data[starts[c] : ends[c]]`, which is empty if it is absent."""

    def __init__(self, data: U8, starts: I64, ends: I64) -> None:
        self._data, self._starts, self._ends = data, starts, ends
        self._fields: dict[str, JsonCells | None] = {}
        self._indexed: _Members | None = None
        self._keys: set[str] | None = None
        self._openers: U8 | None = None

    @classmethod
    def checked(cls, data: U8, starts: I64, ends: I64) -> tuple[Self, dict[int, str]]:
        """From spans, in rising order, that may hold anything. Those with a fault become absent."""
        cells, faults = cls(data, starts.copy(), ends.copy()), {}
        verdicts = cells._members.verdicts
        suspects = np.flatnonzero((verdicts != kernels.VALID) & (ends > starts)).tolist()
        spans = columns.to_arrow_text(data, np.append(starts, ends[-1:]))
        for index in {*suspects, *columns.rows_not_utf8(spans)}:
            spelt, is_invalid = data[starts[index] : ends[index]].data, False
            if verdicts[index] == kernels.INVALID:
                faults[index], is_invalid = "is not valid JSON", True
            try:
                if len(spelt) and not (is_invalid and len(spelt) > _MOST_BYTES_EXPLAINED):
                    parse_json(spelt)
            except ValueError as error:
                faults[index] = str(error)
        return cells.without(list(faults)), faults

    def without(self, indices: list[int]) -> Self:
        if not indices:
            return self
        ends = self._ends.copy()
        ends[indices] = self._starts[indices]
        return type(self)(self._data, self._starts, ends)

    def __len__(self) -> int:
        return len(self._starts)

    @property
    def openers(self) -> U8:
        """Each cell's first byte, which tells its type. 0 if it is absent."""
        if not len(self._data):
            return np.zeros(len(self), np.uint8)
        if self._openers is None:
            firsts = self._data.take(self._starts, mode="clip")
            self._openers = firsts * (self._ends > self._starts)
        return self._openers

    @property
    def _members(self) -> _Members:
        if self._indexed is None:
            self._indexed = self._index(
                4 * len(self) + int((self._ends - self._starts).sum()) // 24
            )
        return self._indexed

    def _index(self, room: int) -> _Members:
        verdicts, firsts = np.empty(len(self), np.uint8), np.empty(len(self) + 1, np.int64)
        spans = np.empty((room, kernels.MEMBER_WORDS), np.int64)
        stack = np.empty(kernels.MAX_DEPTH, np.uint8)
        kernels.index_members(self._data, self._starts, self._ends, stack, verdicts, firsts, spans)
        count = int(firsts[-1])
        return self._index(count) if count > room else _Members(verdicts, firsts, spans[:count])

    def names(self) -> list[str]:
        if not (self.openers == ord("{")).any():  # a list's items are many, and have no names
            return []
        _, _, spans = self._members
        starts, ends = np.empty((2, len(spans)), np.int64)
        found = kernels.new_keys(self._data, spans, np.zeros(_KEY_SLOTS, np.int64), starts, ends)
        spelt = self._unescaped(starts[:found], ends[:found])
        return spelt.unique().to_pylist()  # type: ignore[no-any-return]

    def reach(self, name: str, reject: Reject) -> "JsonCells | None":
        found = self._field(name)
        for dot in (place for place, letter in enumerate(name) if letter == "."):
            parent = self._field(name[:dot])
            if parent is not None and (inner := parent.reach(name[dot + 1 :], reject)) is not None:
                found = inner if found is None else found._or(inner)
        return found

    def _field(self, key: str) -> "JsonCells | None":
        if len(self._fields) == _KEYS_SOUGHT_BLINDLY and self._keys is None:
            self._keys = set(self.names())
        if self._keys is not None and key not in self._keys and not key.isdecimal():
            return None
        if key not in self._fields:
            _, firsts, spans = self._members
            starts, ends = np.zeros((2, len(self)), np.int64)
            spelt = key.encode(errors="replace")
            scratch = np.empty(6 * len(spelt) + BLOCK_BYTES, np.uint8)
            kernels.find_key(self._data, firsts, spans, spelt, scratch, starts, ends)
            if key.isdecimal() and (number := int(key)) < len(spans):
                has_it = (self.openers == ord("[")) & (np.diff(firsts) > number)
                items = spans[firsts[:-1][has_it] + number]
                starts[has_it], ends[has_it] = items[:, kernels.VALUE_START :].T
            self._fields[key] = JsonCells(self._data, starts, ends) if ends.any() else None
        return self._fields[key]

    def _or(self, other: "JsonCells") -> Self:
        """`other` lies in the same data, or in more of it."""
        is_here = self._ends > self._starts
        starts = np.where(is_here, self._starts, other._starts)
        return type(self)(other._data, starts, np.where(is_here, self._ends, other._ends))

    def or_else(self, text: str) -> Self:
        if self.openers.all():
            return self
        data = np.concatenate([self._data, np.frombuffer(json.dumps(text).encode(), np.uint8)])
        starts, ends = (np.full(len(self), len(part)) for part in (self._data, data))
        return self._or(JsonCells(data, starts, ends))

    def items(self) -> tuple[I64, Cells]:
        _, firsts, spans = self._members
        sizes = np.diff(firsts) * (self.openers == ord("["))
        starts, ends = spans[spans[:, kernels.KEY_START] == 0, kernels.VALUE_START :].T.copy()
        return columns.running_totals(sizes), JsonCells(self._data, starts, ends)

    def take(self, indices: I64) -> Self:
        return type(self)(self._data, self._starts[indices], self._ends[indices])

    def present(self) -> np.ndarray:
        return np.asarray((self.openers != 0) & (self.openers != ord("n")))

    def is_text(self) -> np.ndarray:
        return np.asarray(self.openers == ord('"'))

    def values(self, reject: Reject) -> list[Any]:
        return self.parsed_by(parse_json, reject)

    def parsed_by(self, parse: Parse, reject: Reject) -> list[Any]:
        values: list[Any] = [None] * len(self)
        data, here = self._data.data, np.flatnonzero(self.present())
        spans = here.tolist(), self._starts[here].tolist(), self._ends[here].tolist()
        for index, start, end in zip(*spans, strict=True):
            try:
                values[index] = parse(data[start:end])
            except ValueError as error:
                reject(index, str(error))
        return values

    def lists(self, dtype: type, what: str, reject: Reject) -> pa.Array:
        """Token ids need no Python object each."""
        is_list = self.openers == ord("[")
        if dtype is np.int64 and (is_list == self.present()).all():
            ends = np.where(is_list, self._ends, self._starts)
            counts = np.empty((ends - self._starts).sum() // 2, np.int64)
            offsets = np.zeros(len(self) + 1, np.int64)
            if kernels.read_count_lists(self._data, self._starts, ends, counts, offsets):
                items = columns.to_arrow(counts[: offsets[-1]])
                return columns.to_arrow_lists(offsets, items, is_list)
        return super().lists(dtype, what, reject)

    def _scalars(self, dtype: type, what: str, reject: Reject) -> pa.Array:
        if ((counts := self.counts()) < NO_COUNT).any():
            return super()._scalars(dtype, what, reject)
        return columns.to_arrow(np.maximum(counts, 0).astype(dtype), counts >= 0)

    def counts(self) -> I64:
        counts = np.where(self.present(), NOT_A_COUNT, NO_COUNT)
        kernels.read_counts(self._data, self._starts, self._ends, counts)
        return counts

    def column(self, reject: Reject) -> pa.Array:
        if self.is_text().any() and (self.is_text() == self.present()).all():
            return self.text(reject).cast(pa.string())
        values = self.values(reject)
        for index in np.flatnonzero(np.isin(self.openers, list(b"{["))).tolist():
            try:
                values[index] = (
                    None if values[index] is None else column_types.as_text(values[index])
                )
            except RecursionError:  # writing takes more of the stack than parsing did
                reject(index, "is nested too deeply")
                values[index] = None
        return column_types.from_json(values)

    def text(self, reject: Reject) -> pa.Array:
        self._reject_all_but_text(reject)
        is_text = self.is_text()
        return self._unescaped((self._starts + 1) * is_text, (self._ends - 1) * is_text, is_text)

    def _unescaped(self, starts: I64, ends: I64, is_present: np.ndarray | None = None) -> pa.Array:
        text = np.empty((ends - starts).sum() + BLOCK_BYTES, np.uint8)
        offsets = np.empty(len(starts) + 1, np.int64)
        kernels.unescape(self._data, starts, ends, text, offsets)
        return columns.to_arrow_text(text, offsets, is_present)
