"""This module finds one type for a kept or grouped column whose type differs by file or by row."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import DataError, first_line

_LARGEST_EXACT_FLOAT = 2**53  # a float64 holds every integer up to this exactly
_LARGEST_INT64 = 2**63 - 1
# A field has this key in its metadata if its column has an integer that no float holds exactly.
# If such a column meets a column of floats, they become text.
_BEYOND_FLOATS = b"tokmill:beyond-floats"
# This finds a fraction of only zeros, or the zeros that end any other fraction.
_TRAILING_ZEROS = r"\.0*$|(\.\d*[1-9])0+$"


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Return the type without the differences that are only a matter of storage."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()):
        return pa.binary()
    return kind


def from_json(values: list[Any]) -> pa.Array:
    """Make a column of JSON's values: of booleans, integers or floats if it can, or else text."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pa.nulls(len(values))
    dtype = _exact_type(values, kinds)
    if dtype is None:
        return _text_column(values)
    numbers: np.ndarray = np.array([0 if value is None else value for value in values], dtype)
    return columns.to_arrow(numbers, np.array([value is not None for value in values]))


def _exact_type(values: list[Any], kinds: set[type]) -> type | None:
    """Return whichever of bool, int and float holds all the values exactly, if any does."""
    if kinds == {bool}:
        return bool
    if not kinds <= {int, float}:
        return None
    limit = _LARGEST_EXACT_FLOAT if float in kinds else _LARGEST_INT64
    if any(abs(value) > limit for value in values if type(value) is int):
        return None
    return float if float in kinds else int


def _text_column(values: list[Any]) -> pa.Array:
    texts = columns.to_arrow_strings(["" if value is None else as_text(value) for value in values])
    return columns.null_unless(texts, np.array([value is not None for value in values], bool))


def as_texts(column: pa.Array) -> pa.Array:
    """Write a column as bytes, alike for equal values, whatever type their file gave them."""
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_nested(kind):
        column = _text_column(column.to_pylist())
    elif pa.types.is_timestamp(kind) or pa.types.is_decimal(kind):
        import pyarrow.compute as pc

        column = pc.replace_substring_regex(column.cast(pa.string()), _TRAILING_ZEROS, r"\1")
    elif not (columns.is_text(kind) or pa.types.is_fixed_size_binary(kind)):
        column = column.cast(pa.string())
    return column.cast(pa.large_binary())


def as_text(value: Any) -> str:
    """Return text as it is, and any other value as compact JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) <= _LARGEST_EXACT_FLOAT:
        value = int(value)  # it may have been an integer until it met a float
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def common_schema(schemas: Mapping[str, pa.Schema], *, or_text: bool) -> pa.Schema:
    """Return the types that hold the values of all these schemas, which are keyed by their file.

    With `or_text`, a mix of numbers, booleans, times and text becomes text, as JSON's fields must.
    """
    types: dict[str, pa.DataType] = {}
    sources: dict[str, str] = {}  # for each column, the file that gave it its type so far
    beyond_floats: set[str] = set()
    for source, schema in schemas.items():
        for field in schema:
            name = field.name
            so_far = types.setdefault(name, field.type)
            sources.setdefault(name, source)
            if field.metadata and _BEYOND_FLOATS in field.metadata:
                beyond_floats.add(name)
            common = _common_type(so_far, field.type, name in beyond_floats, or_text)
            if common is None:
                raise DataError(
                    f"the column {name} is {so_far} in {sources[name]} but {field.type} in "
                    f"{source}. Convert one of the files, or leave that column out."
                )
            types[name] = common
            if common != so_far:
                sources[name] = source
    return pa.schema(_field(name, kind, name in beyond_floats) for name, kind in types.items())


def _common_type(
    left: pa.DataType, right: pa.DataType, is_beyond_floats: bool, or_text: bool
) -> pa.DataType | None:
    wider = left if left == right else _promoted(left, right)
    if wider is None:
        can_be_text = not (pa.types.is_nested(left) or pa.types.is_nested(right))
        return pa.string() if or_text and can_be_text else None
    if is_beyond_floats and pa.types.is_floating(wider):
        return pa.string()
    return wider


def _promoted(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    """Return the wider type by Arrow's rules, as int64 is for int32, or None if there is none."""
    if pa.types.is_timestamp(left) and pa.types.is_timestamp(right) and left.tz != right.tz:
        left = pa.timestamp(left.unit, "UTC")
        right = pa.timestamp(right.unit, "UTC")
    schemas = [pa.schema([("column", kind)]) for kind in (left, right)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def widened(tables: Sequence[pa.Table], *earlier: pa.Schema) -> pa.Schema:
    """Return the schema that holds the values of these tables, and of the earlier schemas."""
    schemas = [*earlier, *map(_marked_schema, tables)]
    by_source = {f"input {number}": schema for number, schema in enumerate(schemas, 1)}
    return common_schema(by_source, or_text=True)


def concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    """Join tables whose types may differ. A column that a table lacks is null in its rows."""
    if any(table.schema != tables[0].schema for table in tables):
        schema = widened(tables)
        tables = [cast(table, schema).select(schema.names) for table in tables]
    return pa.concat_tables(tables)


def _marked_schema(table: pa.Table) -> pa.Schema:
    """Return a table's schema, with _BEYOND_FLOATS on the columns that need it."""
    named = zip(table.column_names, table.columns, strict=True)
    return pa.schema(_field(name, column.type, _is_beyond_floats(column)) for name, column in named)


def _is_beyond_floats(column: pa.ChunkedArray) -> bool:
    if column.type not in (pa.int64(), pa.uint64()):
        return False
    for chunk in column.chunks:
        values = columns.to_numpy(chunk)[columns.present(chunk)]
        if values.max(initial=0) > _LARGEST_EXACT_FLOAT:
            return True
        if values.min(initial=0) < -_LARGEST_EXACT_FLOAT:
            return True
    return False


def _field(name: str, kind: pa.DataType, is_beyond_floats: bool) -> pa.Field:
    if is_beyond_floats and pa.types.is_integer(kind):
        return pa.field(name, kind, metadata={_BEYOND_FLOATS: b""})
    return pa.field(name, kind)


def cast(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give the columns that `schema` names its types. No value changes silently."""
    for field in schema:
        if field.name not in table.schema.names:
            table = table.append_column(field.name, pa.nulls(len(table), field.type))
        column = table[field.name]
        if column.type != field.type:
            index = table.schema.get_field_index(field.name)
            table = table.set_column(index, field, _converted(column, field))
    return table


def _converted(column: pa.ChunkedArray, field: pa.Field) -> Any:
    try:
        if pa.types.is_floating(column.type) and field.type == pa.string():
            return _text_column(column.to_pylist())  # so that it is written as `from_json` does
        return column.cast(field.type)
    except pa.ArrowException as error:
        name = field.name.removeprefix("key:")  # a tally puts this before the name of a key
        raise DataError(
            f"the column {name} is {column.type} in some rows and {field.type} in others, "
            f"and cannot be converted ({first_line(error)}). Give it one type in all the files, or "
            "leave that column out."
        ) from None
