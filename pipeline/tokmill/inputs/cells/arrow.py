"""Columns whose type the file declares."""

from typing import Any, Self

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.cells import json_kernels
from tokmill.inputs.cells.base import NO_COUNT, NOT_A_COUNT, Cells, Reject
from tokmill.inputs.cells.json import JsonCells, parse_json

_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS) and not pa.types.is_map(kind)


def find_field(kind: pa.Schema | pa.DataType, name: str) -> list[pa.Field] | None:
    """The fields on the way to `name`. An item of a list is a field named by its number."""
    if isinstance(kind, pa.Schema | pa.StructType):
        fields = sorted(kind, key=lambda field: field.name != name)
    elif is_list(kind) and (number := name.partition(".")[0]).isdecimal():
        fields = [kind.value_field.with_name(number)]
    elif isinstance(kind, pa.JsonType):  # it may hold anything
        return [pa.field(name, pa.null())]
    else:
        return None
    for field in fields:
        if field.name == name:
            return [field]
        is_parent = name.startswith(f"{field.name}.")
        if is_parent and (inner := find_field(field.type, name[len(field.name) + 1 :])):
            return [field, *inner]
    return None


def field_names(fields: pa.Schema | pa.StructType) -> list[str]:
    names = []
    for field in fields:
        inner = field_names(field.type) if pa.types.is_struct(field.type) else []
        names += [field.name, *(f"{field.name}.{name}" for name in inner)]
    return names


def without_views(array: pa.Array) -> pa.Array:
    """Arrow cannot take rows from string views, which is how Polars holds text."""
    return array if (plain := _plain(array.type)) == array.type else array.cast(plain)


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain(field.type)) for field in kind])
    if (is_list(kind) or pa.types.is_dictionary(kind)) and (
        (inner := _plain(kind.value_type)) != kind.value_type
    ):
        return pa.large_list(inner) if is_list(kind) else pa.dictionary(kind.index_type, inner)
    if kind == pa.string_view():
        return pa.large_string()
    return pa.large_binary() if kind == pa.binary_view() else kind


class ArrowCells(Cells):
    def __init__(self, array: pa.Array | pa.RecordBatch) -> None:
        self.array = array.to_struct_array() if isinstance(array, pa.RecordBatch) else array

    def __len__(self) -> int:
        return len(self.array)

    def names(self) -> list[str]:
        return self.array.type.names if pa.types.is_struct(self.array.type) else []

    def reach(self, name: str, reject: Reject) -> Cells | None:
        if not (path := find_field(self.array.type, name)):
            return None
        cells = self
        for field in path:
            if isinstance(cells, TextCells):
                return cells.reach(field.name, reject)
            child = cells._child(field.name)
            is_json = isinstance(child.type, pa.JsonType)
            cells = TextCells(child, field.name) if is_json else ArrowCells(child)
        return cells

    def _child(self, name: str) -> pa.Array:
        if pa.types.is_struct(self.array.type):
            index = self.names().index(name)
            # Unlike `field`, `flatten` keeps the struct's own nulls.
            return self.array.flatten()[index] if self.array.null_count else self.array.field(index)
        (offsets, items), number = self.items(), min(int(name), 2**62)
        places = columns.to_arrow(offsets[:-1] + number, np.diff(offsets) > number)
        return without_views(items.array).take(places)

    def items(self) -> "tuple[I64, ArrowCells]":
        if not is_list(self.array.type):
            return np.zeros(len(self) + 1, np.int64), ArrowCells(pa.nulls(0))
        sizes = columns.to_numpy(self.array.value_lengths()) * self.present()
        return columns.running_totals(sizes), ArrowCells(self.array.flatten())

    def take(self, indices: I64) -> Self:
        return type(self)(without_views(self.array).take(columns.to_arrow(indices)))

    def present(self) -> np.ndarray:
        return columns.present(self.array)

    def is_text(self) -> np.ndarray:
        return self.present() if columns.is_text(self.array.type) else np.zeros(len(self), bool)

    def values(self, reject: Reject) -> list[Any]:
        try:
            values = self.array.to_pylist(maps_as_pydicts="lossy")
        except (UnicodeDecodeError, OverflowError, ValueError):
            values = [_value(index, scalar, reject) for index, scalar in enumerate(self.array)]
        return _without_padding(values) if pa.types.is_nested(self.array.type) else values  # type: ignore[no-any-return]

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
            json_kernels.read_counts(
                np.frombuffer(text, np.uint8), offsets[:-1], offsets[1:], counts
            )
        elif pa.types.is_integer(self.array.type) or pa.types.is_floating(self.array.type):
            numbers = columns.to_numpy(self.array)
            is_count = self.present() & (numbers >= 0) & (numbers < np.float64(2**63))
            if numbers.dtype.kind == "f":
                is_count &= numbers == np.floor(numbers)
                counts[np.isnan(numbers)] = NO_COUNT
            counts[is_count] = numbers[is_count]
        return counts

    def numbers(self, reject: Reject) -> pa.Array:
        if not (pa.types.is_integer(self.array.type) or pa.types.is_floating(self.array.type)):
            return super().numbers(reject)
        numbers = columns.to_numpy(self.array).astype(np.float64)
        return columns.to_arrow(numbers, self.present() & ~np.isnan(numbers))

    def lists(self, dtype: type, what: str, reject: Reject) -> pa.Array:
        """The numbers keep their own type, so that none is copied."""
        offsets, items = (stored := ArrowCells(getattr(self.array, "storage", self.array))).items()
        kind = items.array.type
        if not (pa.types.is_integer(kind) or (dtype is np.float64 and pa.types.is_floating(kind))):
            return super().lists(dtype, what, reject)
        if items.array.null_count:
            holes = np.flatnonzero(~items.present())
            for index in np.unique(np.searchsorted(offsets, holes, "right") - 1).tolist():
                reject(index, f"has a null among its {what}")
        return columns.to_arrow_lists(offsets, items.array, stored.present())


class TextCells(ArrowCells):
    """Text that may spell a number or JSON, as a cell of a CSV file does."""

    def __init__(self, array: pa.Array, name: str = "the cell") -> None:
        super().__init__(getattr(array, "storage", array))
        self._as_stored, self._name = array, name

    def take(self, indices: I64) -> Self:
        return type(self)(
            without_views(self._as_stored).take(columns.to_arrow(indices)), self._name
        )

    def names(self) -> list[str]:
        return self._as_json()[0].names()

    def reach(self, name: str, reject: Reject) -> Cells | None:
        cells, faults = self._as_json()
        for index, fault in faults.items():
            reject(index, f"{self._name} {fault}")
        return cells.reach(name, reject)

    def items(self) -> Any:
        return self._as_json()[0].items()

    def column(self, reject: Reject) -> pa.Array:
        return self._as_stored

    def number_values(self, reject: Reject) -> list[Any]:
        return [_spelt_value((text or "").strip()) for text in self.values(reject)]

    integers, numbers, lists = Cells.integers, Cells.numbers, Cells.lists

    def _as_json(self) -> tuple[JsonCells, dict[int, str]]:
        text, offsets = columns.text_rows(columns.plain_text(self.array))
        return JsonCells.checked(np.frombuffer(text, np.uint8), offsets[:-1], offsets[1:])


def _spelt_value(text: str) -> Any:
    """Text that spells no number or JSON stays text."""
    try:
        return int(text) if text.isdecimal() else parse_json(text.encode()) if text else None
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


def _without_padding(value: Any) -> Any:
    """Without null fields at any depth: Arrow gives each struct the fields of all the others."""
    if isinstance(value, dict):
        return {key: _without_padding(item) for key, item in value.items() if item is not None}
    return [_without_padding(item) for item in value] if isinstance(value, list) else value
