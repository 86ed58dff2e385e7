"""These cells lie in an Arrow array, so the file declares one type for them all."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.cells.base import NO_COUNT, NOT_A_COUNT, Cells, Reject
from tokmill.inputs.cells.json import JsonCells
from tokmill.inputs.cells.json_kernels.counts import read_counts
from tokmill.inputs.json_text import parse_json

_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
_PAST_ANY_LIST = 2**62  # no list has this many items, and adding it to an offset cannot overflow


def find_field(kind: pa.Schema | pa.DataType, name: str) -> list[pa.Field] | None:
    """Return the fields on the way to a dotted name, or None if the type has no such field.

    An item of a list is a field that is named by its number.
    """
    first_part = name.partition(".")[0]
    if isinstance(kind, pa.Schema | pa.StructType):
        # A field's own name may have dots, and an exact match is tried first.
        fields = sorted(kind, key=lambda field: field.name != name)
    elif _is_list(kind) and first_part.isdecimal():
        fields = [kind.value_field.with_name(first_part)]
    elif isinstance(kind, pa.JsonType):  # it may hold anything
        return [pa.field(name, pa.null())]
    else:
        return None
    for field in fields:
        if field.name == name:
            return [field]
        prefix = f"{field.name}."
        if name.startswith(prefix):
            inner = find_field(field.type, name.removeprefix(prefix))
            if inner:
                return [field, *inner]
    return None


def field_names(fields: pa.Schema | pa.StructType) -> list[str]:
    """Return the dotted names of these fields and of the fields inside them, at any depth."""
    names = []
    for field in fields:
        names.append(field.name)
        if pa.types.is_struct(field.type):
            names.extend(f"{field.name}.{inner}" for inner in field_names(field.type))
    return names


class ArrowCells(Cells):
    def __init__(self, array: pa.Array | pa.RecordBatch) -> None:
        self.array = array.to_struct_array() if isinstance(array, pa.RecordBatch) else array

    def __len__(self) -> int:
        return len(self.array)

    def names(self) -> list[str]:
        return self.array.type.names if pa.types.is_struct(self.array.type) else []

    def reach(self, name: str, reject: Reject) -> Cells | None:
        if pa.types.is_struct(self.array.type) and name.partition(".")[0] not in self._first_parts:
            return None  # The shapes of logs ask for hundreds of columns that are not there.
        path = find_field(self.array.type, name)
        if not path:
            return None
        cells = self
        for field in path:
            if isinstance(cells, TextCells):  # this field's name is all that is left of `name`
                return cells.reach(field.name, reject)
            child = cells._child(field.name)
            is_json = isinstance(child.type, pa.JsonType)
            cells = TextCells(child, field.name) if is_json else ArrowCells(child)
        return cells

    @functools.cached_property
    def _first_parts(self) -> set[str]:
        """These are the names of a struct's fields, each up to its first dot."""
        return {name.partition(".")[0] for name in self.array.type.names}

    def _child(self, name: str) -> pa.Array:
        """Return a field of each struct, or the item with that number of each list."""
        if pa.types.is_struct(self.array.type):
            index = self.names().index(name)
            # Unlike `field`, `flatten` keeps the struct's own nulls.
            return self.array.flatten()[index] if self.array.null_count else self.array.field(index)
        offsets, items = self.items()
        number = min(int(name), _PAST_ANY_LIST)
        has_item = np.diff(offsets) > number
        indices = columns.to_arrow(offsets[:-1] + number, has_item)
        return _without_views(items.array).take(indices)

    def items(self) -> "tuple[I64, ArrowCells]":
        if not _is_list(self.array.type):
            return np.zeros(len(self) + 1, np.int64), ArrowCells(pa.nulls(0))
        sizes = np.where(self.present(), columns.to_numpy(self.array.value_lengths()), 0)
        return columns.running_totals(sizes), ArrowCells(self.array.flatten())

    def take(self, indices: I64) -> Self:
        return type(self)(_without_views(self.array).take(columns.to_arrow(indices)))

    def can_be_joined_to(self, other: Cells) -> bool:
        """Dictionaries stay apart, since the codes of their union may not fit in their type."""
        if type(other) is not type(self) or other.array.type != self.array.type:
            return False
        return not _has_dictionary(self.array.type)

    def followed_by(self, others: Sequence[Self]) -> Self:
        return type(self)(pa.concat_arrays([cells.array for cells in (self, *others)]))

    def present(self) -> np.ndarray:
        return columns.present(self.array)

    def is_text(self) -> np.ndarray:
        return self.present() if columns.is_text(self.array.type) else np.zeros(len(self), bool)

    def values(self, reject: Reject) -> list[Any]:
        values: list[Any]
        try:
            values = self.array.to_pylist(maps_as_pydicts="lossy")
        except (UnicodeDecodeError, OverflowError, ValueError):
            # Go through the cells one by one, so that only those at fault are rejected.
            values = [_value(index, scalar, reject) for index, scalar in enumerate(self.array)]
        if pa.types.is_nested(self.array.type):
            values = _without_null_fields(values)
        return values

    def column(self, reject: Reject) -> pa.Array:
        return self.array

    def text(self, reject: Reject) -> pa.Array:
        if columns.is_text(self.array.type):
            return columns.plain_text(self.array)
        self._reject_all_but_text(reject)
        return pa.nulls(len(self), pa.string())

    def integers(self, what: str, reject: Reject) -> pa.Array:
        if not pa.types.is_signed_integer(self.array.type):
            return super().integers(what, reject)
        return columns.to_arrow(columns.to_numpy(self.array).astype(np.int64), self.present())

    def counts(self) -> I64:
        counts = np.where(self.present(), NOT_A_COUNT, NO_COUNT)
        if columns.is_text(self.array.type):
            text, offsets = columns.text_rows(columns.plain_text(self.array))
            counts[np.diff(offsets) == 0] = NO_COUNT
            data = np.frombuffer(text, np.uint8)
            read_counts(data, offsets[:-1], offsets[1:], counts)
        elif _is_number(self.array.type):
            numbers = columns.to_numpy(self.array)
            is_count = self.present() & (numbers >= 0) & (numbers < np.float64(2**63))
            if pa.types.is_floating(self.array.type):
                is_count &= numbers == np.floor(numbers)
                counts[np.isnan(numbers)] = NO_COUNT
            counts[is_count] = numbers[is_count]
        return counts

    def numbers(self, reject: Reject) -> pa.Array:
        if not _is_number(self.array.type):
            return super().numbers(reject)
        numbers = columns.to_numpy(self.array).astype(np.float64)
        return columns.to_arrow(numbers, self.present() & ~np.isnan(numbers))

    def lists(self, dtype: type, what: str, reject: Reject) -> pa.Array:
        """Return lists whose numbers keep their stored type, so that none is copied."""
        stored = ArrowCells(storage_of(self.array))
        offsets, items = stored.items()
        kind = items.array.type
        can_be_kept = _is_number(kind) if dtype is np.float64 else pa.types.is_integer(kind)
        if not can_be_kept:
            return super().lists(dtype, what, reject)
        if items.array.null_count:
            null_items = np.flatnonzero(~items.present())
            rows_with_nulls = np.unique(np.searchsorted(offsets, null_items, "right") - 1)
            for index in rows_with_nulls.tolist():
                reject(index, f"has a null among its {what}")
        return columns.to_arrow_lists(offsets, items.array, stored.present())


class TextCells(ArrowCells):
    """These cells are text that may spell a number or JSON, as the cells of a CSV file do."""

    def __init__(self, array: pa.Array, name: str = "the cell") -> None:
        super().__init__(storage_of(array))
        self._as_declared = array
        self._name = name

    def take(self, indices: I64) -> Self:
        taken = _without_views(self._as_declared).take(columns.to_arrow(indices))
        return type(self)(taken, self._name)

    def names(self) -> list[str]:
        cells, _ = self._as_json()
        return cells.names()

    def reach(self, name: str, reject: Reject) -> Cells | None:
        cells, faults = self._as_json()
        for index, fault in faults.items():
            reject(index, f"{self._name} {fault}")
        return cells.reach(name, reject)

    def items(self) -> Any:
        cells, _ = self._as_json()
        return cells.items()

    def column(self, reject: Reject) -> pa.Array:
        return self._as_declared

    def number_values(self, reject: Reject) -> list[Any]:
        return [_value_in_text((text or "").strip()) for text in self.values(reject)]

    # Arrow's quick ways are for arrays of numbers, so these go through `number_values`.
    integers = Cells.integers
    numbers = Cells.numbers
    lists = Cells.lists

    def _as_json(self) -> tuple[JsonCells, dict[int, str]]:
        text, offsets = columns.text_rows(columns.plain_text(self.array))
        return JsonCells.checked(np.frombuffer(text, np.uint8), offsets[:-1], offsets[1:])


def storage_of(array: pa.Array) -> pa.Array:
    """Return the plain array inside one of an extension type, and any other array as it is."""
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _has_dictionary(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    inner_kinds = (kind.field(number).type for number in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(_has_dictionary, inner_kinds))


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS) and not pa.types.is_map(kind)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _without_views(array: pa.Array) -> pa.Array:
    """Convert string views, which is how Polars holds text. Arrow cannot take rows from them."""
    kind = _type_without_views(array.type)
    return array if kind == array.type else array.cast(kind)


def _type_without_views(kind: pa.DataType) -> pa.DataType:
    if kind == pa.string_view():
        return pa.large_string()
    if kind == pa.binary_view():
        return pa.large_binary()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_type_without_views(field.type)) for field in kind])
    if _is_list(kind) or pa.types.is_dictionary(kind):
        inner = _type_without_views(kind.value_type)
        if inner != kind.value_type:
            return pa.large_list(inner) if _is_list(kind) else pa.dictionary(kind.index_type, inner)
    return kind


def _value_in_text(text: str) -> Any:
    """Return the number or the JSON value that a text spells, or else the text itself."""
    if not text:
        return None
    try:
        return int(text) if text.isdecimal() else parse_json(text.encode())
    except ValueError:
        return text


def _value(index: int, scalar: pa.Scalar, reject: Reject) -> Any:
    try:
        return scalar.as_py(maps_as_pydicts="lossy")
    except UnicodeDecodeError:
        reject(index, "is not valid UTF-8")
    except (OverflowError, ValueError) as error:
        reject(index, f"cannot be read: {error}")
    return None


def _without_null_fields(value: Any) -> Any:
    """Drop null fields at any depth, since Arrow gives each struct the fields of all the others."""
    if isinstance(value, dict):
        return {key: _without_null_fields(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_null_fields(item) for item in value]
    return value
