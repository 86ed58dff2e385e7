"""These cells are JSON text. Each has its own type, and is built only if it is asked for."""

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64, U8
from tokmill.inputs import column_types
from tokmill.inputs.cells.base import NO_COUNT, NOT_A_COUNT, Cells, Parse, Reject
from tokmill.inputs.cells.json_kernels.counts import read_count_lists, read_counts
from tokmill.inputs.cells.json_kernels.keys import find_key, new_keys, place_values
from tokmill.inputs.cells.json_kernels.members import (
    INVALID,
    KEY_START,
    MAX_DEPTH,
    MEMBER_WORDS,
    VALID,
    VALUE_END,
    VALUE_START,
    index_members,
)
from tokmill.inputs.cells.json_kernels.strings import unescape
from tokmill.inputs.json_bytes import LIST_START, OBJECT_START, QUOTE
from tokmill.inputs.json_text import parse_json
from tokmill.jit.intrinsics import BLOCK_BYTES

# A value's first byte tells its type.
_ABSENT = 0
_NULL = ord("n")

# Once this many keys have been searched for, it is quicker to list the keys that there are.
_SEARCHES_BEFORE_LISTING_KEYS = 2
_RECENT_KEY_SLOTS = 1 << 12
_LONGEST_ESCAPE = len(r"\u0000")
# To say where JSON goes wrong, Python builds all that comes before. That is too costly past this.
_MOST_BYTES_EXPLAINED = 16 << 20
# These make the first guess at how many members the cells have.
_GUESSED_MEMBERS_PER_CELL = 4
_GUESSED_BYTES_PER_MEMBER = 24


class _MemberIndex(NamedTuple):
    """This locates the *members* of each cell: an object's entries, or a list's items."""

    validity: U8  # for each cell, VALID, EXTREME or INVALID
    offsets: I64  # cell `c` has the members from `offsets[c]` to `offsets[c + 1]`
    members: I64  # a row for each member, with the spans of its key and its value


class _Keys(NamedTuple):
    code_of: dict[str, int]  # in the order of their first use
    codes: np.ndarray  # by member


_NO_KEYS = _Keys({}, np.zeros(0, np.uint8))


class JsonCells(Cells):
    """Cell `c` is the valid JSON `data[starts[c] : ends[c]]`. An absent cell is an empty span."""

    def __init__(self, data: U8, starts: I64, ends: I64) -> None:
        self._data = data
        self._starts = starts
        self._ends = ends
        # These are all worked out on first use.
        self._fields: dict[str, JsonCells | None] = {}
        self._member_index: _MemberIndex | None = None
        self._keys: _Keys | None = None
        self._first_bytes: U8 | None = None

    @classmethod
    def checked(cls, data: U8, starts: I64, ends: I64) -> tuple[Self, dict[int, str]]:
        """Make cells of spans that may hold anything, and that come in rising order.

        A span that is not JSON becomes an absent cell. The faults of those are returned too.
        """
        # The starts are copied because indexing moves each past any leading space.
        cells = cls(data, starts.copy(), ends.copy())
        validity = cells._indexed().validity
        suspects = set(np.flatnonzero((validity != VALID) & (ends > starts)).tolist())
        # Each of these rows runs to the start of the next, so that none need be copied.
        as_rows = columns.to_arrow_text(data, np.append(starts, ends[-1:]))
        suspects.update(columns.rows_not_utf8(as_rows))
        faults = {}
        for index in suspects:
            text = data[starts[index] : ends[index]].data
            if fault := _fault_of(text, is_invalid=validity[index] == INVALID):
                faults[index] = fault
        return cells.without(list(faults)), faults

    def without(self, indices: list[int]) -> Self:
        """Return the same cells, with those at these indices absent."""
        if not indices:
            return self
        ends = self._ends.copy()
        ends[indices] = self._starts[indices]
        return type(self)(self._data, self._starts, ends)

    def __len__(self) -> int:
        return len(self._starts)

    def take(self, indices: I64) -> Self:
        return type(self)(self._data, self._starts[indices], self._ends[indices])

    def can_be_joined_to(self, other: Cells) -> bool:
        return type(other) is type(self)

    def followed_by(self, others: Sequence[Self]) -> Self:
        parts = [self, *others]
        shifts = columns.running_totals(np.array([len(part._data) for part in parts]))[:-1]
        shift_of_cells = np.repeat(shifts, list(map(len, parts)))
        joined = type(self)(
            np.concatenate([part._data for part in parts]),
            np.concatenate([part._starts for part in parts]) + shift_of_cells,
            np.concatenate([part._ends for part in parts]) + shift_of_cells,
        )
        indexes = [part._member_index for part in parts if part._member_index]
        if len(indexes) == len(parts) and joined.is_object().all():
            joined._member_index = _joined_index(indexes, shifts)
        return joined

    def spans(self) -> tuple[U8, I64, I64]:
        """Return the text, and where each cell starts and ends in it."""
        return self._data, self._starts, self._ends

    # The type of each cell.

    def _types(self) -> U8:
        """Return each cell's first byte, or _ABSENT."""
        if not len(self._data):
            return np.full(len(self), _ABSENT, np.uint8)
        if self._first_bytes is None:
            self._first_bytes = self._data.take(self._starts, mode="clip")
            self._first_bytes[self._ends <= self._starts] = _ABSENT
        return self._first_bytes

    def present(self) -> np.ndarray:
        types = self._types()
        return np.asarray((types != _ABSENT) & (types != _NULL))

    def is_text(self) -> np.ndarray:
        return np.asarray(self._types() == QUOTE)

    def is_object(self) -> np.ndarray:
        return np.asarray(self._types() == OBJECT_START)

    def is_list(self) -> np.ndarray:
        return np.asarray(self._types() == LIST_START)

    # Reaching into objects and lists.

    def _indexed(self) -> _MemberIndex:
        if self._member_index is None:
            size = int((self._ends - self._starts).sum())
            room = _GUESSED_MEMBERS_PER_CELL * len(self) + size // _GUESSED_BYTES_PER_MEMBER
            self._member_index = self._index_members(room)
        return self._member_index

    def _index_members(self, room: int) -> _MemberIndex:
        """Index the cells with room for so many members, and again if there are more."""
        validity = np.empty(len(self), np.uint8)
        offsets = np.empty(len(self) + 1, np.int64)
        members = np.empty((room, MEMBER_WORDS), np.int64)
        stack = np.empty(MAX_DEPTH, np.uint8)
        index_members(self._data, self._starts, self._ends, stack, validity, offsets, members)
        count = int(offsets[-1])
        if count > room:
            return self._index_members(count)
        return _MemberIndex(validity, offsets, members[:count])

    def names(self) -> list[str]:
        return list(self._listed_keys().code_of)

    def _listed_keys(self) -> _Keys:
        if self._keys is None:
            # Asking for objects spares indexing lists, whose items can be many.
            self._keys = self._list_keys() if self.is_object().any() else _NO_KEYS
        return self._keys

    def _list_keys(self) -> _Keys:
        members = self._indexed().members
        starts, ends, numbers = np.empty((3, len(members)), np.int64)
        recent = np.zeros(_RECENT_KEY_SLOTS, np.int64)
        count = new_keys(self._data, members, recent, starts, ends, numbers)
        encoded = self._unescaped(starts[:count], ends[:count]).dictionary_encode()
        code_of = {key: code for code, key in enumerate(encoded.dictionary.to_pylist())}
        # An item of a list has the number -1, and so takes the last code, which is no key's.
        codes = np.append(columns.to_numpy(encoded.indices), len(code_of))
        return _Keys(code_of, codes.astype(np.min_scalar_type(len(code_of)))[numbers])

    def reach(self, name: str, reject: Reject) -> "JsonCells | None":
        """Try the name as one key, and then each dot in it as a step into a field.

        A key may have dots of its own, so each cell takes the first reading that it has.
        """
        found = self._field(name)
        for before_dot, after_dot in _splits_at_dots(name):
            parent = self._field(before_dot)
            if parent is None:
                continue
            inner = parent.reach(after_dot, reject)
            if inner is not None:
                found = inner if found is None else found._filled_from(inner)
        return found

    def _field(self, key: str) -> "JsonCells | None":
        """Return the value of a key in each object, or of a number in each list."""
        if key not in self._fields:
            is_listed = self._keys is not None or len(self._fields) >= _SEARCHES_BEFORE_LISTING_KEYS
            if is_listed and not key.isdecimal():
                self._fields[key] = self._look_up(key)
            else:
                self._fields[key] = self._search(key)
        return self._fields[key]

    def _look_up(self, key: str) -> "JsonCells | None":
        keys = self._listed_keys()
        if key not in keys.code_of:
            return None
        _, offsets, members = self._indexed()
        starts, ends = np.zeros((2, len(self)), np.int64)
        found = np.flatnonzero(keys.codes == keys.code_of[key])
        place_values(offsets, members, found, starts, ends)
        return JsonCells(self._data, starts, ends)

    def _search(self, key: str) -> "JsonCells | None":
        _, offsets, members = self._indexed()
        starts, ends = np.zeros((2, len(self)), np.int64)
        encoded = key.encode(errors="replace")
        scratch = np.empty(_LONGEST_ESCAPE * len(encoded) + BLOCK_BYTES, np.uint8)
        find_key(self._data, offsets, members, encoded, scratch, starts, ends)
        if key.isdecimal() and int(key) < len(members):
            number = int(key)
            has_item = self.is_list() & (np.diff(offsets) > number)
            items = members[offsets[:-1][has_item] + number]
            starts[has_item] = items[:, VALUE_START]
            ends[has_item] = items[:, VALUE_END]
        return JsonCells(self._data, starts, ends) if ends.any() else None

    def _filled_from(self, other: "JsonCells") -> Self:
        """Take the absent cells from `other`, whose data must start with this data."""
        is_here = self._ends > self._starts
        starts = np.where(is_here, self._starts, other._starts)
        ends = np.where(is_here, self._ends, other._ends)
        return type(self)(other._data, starts, ends)

    def or_else(self, text: str) -> Self:
        if _ABSENT not in self._types():
            return self
        data = np.concatenate([self._data, np.frombuffer(json.dumps(text).encode(), np.uint8)])
        starts = np.full(len(self), len(self._data))
        ends = np.full(len(self), len(data))
        return self._filled_from(JsonCells(data, starts, ends))

    def items(self) -> tuple[I64, Cells]:
        _, offsets, members = self._indexed()
        sizes = np.where(self.is_list(), np.diff(offsets), 0)
        is_item = members[:, KEY_START] == 0  # an item of a list has no key
        starts = members[is_item, VALUE_START]
        ends = members[is_item, VALUE_END]
        return columns.running_totals(sizes), JsonCells(self._data, starts, ends)

    # Building values.

    def values(self, reject: Reject) -> list[Any]:
        return self.parsed_by(parse_json, reject)

    def parsed_by(self, parse: Parse, reject: Reject) -> list[Any]:
        values: list[Any] = [None] * len(self)
        data = self._data.data
        indices = np.flatnonzero(self.present())
        starts = self._starts[indices].tolist()
        ends = self._ends[indices].tolist()
        for index, start, end in zip(indices.tolist(), starts, ends, strict=True):
            try:
                values[index] = parse(data[start:end])
            except ValueError as error:
                reject(index, str(error))
        return values

    def lists(self, dtype: type, what: str, reject: Reject) -> pa.Array:
        """Read lists of plain digits, such as token ids, with no Python object for each."""
        is_list = self.is_list()
        if dtype is np.int64 and (is_list == self.present()).all():
            ends = np.where(is_list, self._ends, self._starts)
            most_items = (ends - self._starts).sum() // 2  # each takes a digit and a comma at least
            counts = np.empty(most_items, np.int64)
            offsets = np.zeros(len(self) + 1, np.int64)
            if read_count_lists(self._data, self._starts, ends, counts, offsets):
                items = columns.to_arrow(counts[: offsets[-1]])
                return columns.to_arrow_lists(offsets, items, is_list)
        return super().lists(dtype, what, reject)

    def _scalars(self, dtype: type, what: str, reject: Reject) -> pa.Array:
        counts = self.counts()
        if (counts == NOT_A_COUNT).any():
            return super()._scalars(dtype, what, reject)
        return columns.to_arrow(np.maximum(counts, 0).astype(dtype), counts != NO_COUNT)

    def counts(self) -> I64:
        counts = np.where(self.present(), NOT_A_COUNT, NO_COUNT)
        read_counts(self._data, self._starts, self._ends, counts)
        return counts

    def column(self, reject: Reject) -> pa.Array:
        """Return the cells in one type. An object or a list becomes its compact JSON text."""
        is_text = self.is_text()
        if is_text.any() and (is_text == self.present()).all():
            return self.text(reject).cast(pa.string())
        values = self.values(reject)
        for index in np.flatnonzero(self.is_object() | self.is_list()).tolist():
            if values[index] is None:  # it has been rejected
                continue
            try:
                values[index] = column_types.as_text(values[index])
            except RecursionError:  # writing takes more of the stack than parsing did
                reject(index, "is nested too deeply")
                values[index] = None
        return column_types.from_json(values)

    def text(self, reject: Reject) -> pa.Array:
        self._reject_all_but_text(reject)
        is_text = self.is_text()
        after_quote = np.where(is_text, self._starts + 1, 0)
        before_quote = np.where(is_text, self._ends - 1, 0)
        return self._unescaped(after_quote, before_quote, is_text)

    def _unescaped(self, starts: I64, ends: I64, is_present: np.ndarray | None = None) -> pa.Array:
        """Return the text of strings, given the spans inside their quotes."""
        return columns.to_arrow_text(*unescaped(self._data, starts, ends), is_present)


@functools.lru_cache(maxsize=4096)  # A job asks each batch for the same few hundred names.
def _splits_at_dots(name: str) -> list[tuple[str, str]]:
    dots = [index for index, letter in enumerate(name) if letter == "."]
    return [(name[:dot], name[dot + 1 :]) for dot in dots]


def _joined_index(indexes: Sequence[_MemberIndex], shifts: I64) -> _MemberIndex:
    """Join the indexes of objects whose texts have moved by `shifts`. That spares a second scan."""
    firsts = columns.running_totals(np.array([len(index.members) for index in indexes]))
    members = np.empty((firsts[-1], MEMBER_WORDS), np.int64)
    offsets = [firsts[:1]]
    for number, index in enumerate(indexes):
        np.add(index.members, shifts[number], out=members[firsts[number] : firsts[number + 1]])
        offsets.append(index.offsets[1:] + firsts[number])
    validity = np.concatenate([index.validity for index in indexes])
    return _MemberIndex(validity, np.concatenate(offsets), members)


def unescaped(data: U8, starts: I64, ends: I64) -> tuple[U8, I64]:
    """Return the text of JSON's strings and its offsets, given the spans inside their quotes."""
    text = np.empty((ends - starts).sum() + BLOCK_BYTES, np.uint8)
    offsets = np.empty(len(starts) + 1, np.int64)
    unescape(data, starts, ends, text, offsets)
    return text, offsets


def _fault_of(text: memoryview, *, is_invalid: bool) -> str | None:
    """Say what is wrong with a suspect cell, in the parser's words where that is affordable.

    `is_invalid` says that the kernel has refused it. Otherwise it may prove to be good.
    """
    is_too_costly = is_invalid and len(text) > _MOST_BYTES_EXPLAINED
    if len(text) and not is_too_costly:
        try:
            parse_json(text)
        except ValueError as error:
            return str(error)
    return "is not valid JSON" if is_invalid else None
