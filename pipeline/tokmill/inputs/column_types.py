"""One type for a kept or grouped column whose type differs between files, or between rows."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import DataError, first_line

_INEXACT = b"tokmill:beyond-floats"


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type without the differences that are only a matter of storage."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    return pa.binary() if kind in (pa.large_binary(), pa.binary_view()) else kind


def from_json(values: list[Any]) -> pa.Array:
    """Values of several types become text."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pa.nulls(len(values))
    # An integer that no number type holds exactly makes the column text.
    limit = 2**53 if float in kinds else 2**63 - 1
    if kinds != {bool} and not (
        kinds <= {int, float} and all(abs(one) <= limit for one in values if type(one) is int)
    ):
        return _text_column(values)
    dtype: type = float if float in kinds else kinds.pop()
    numbers: np.ndarray = np.array([0 if value is None else value for value in values], dtype)
    return columns.to_arrow(numbers, np.array([value is not None for value in values]))


def _text_column(values: list[Any]) -> pa.Array:
    texts = columns.to_arrow_strings(["" if value is None else as_text(value) for value in values])
    return columns.null_unless(texts, np.array([value is not None for value in values], bool))


def as_texts(column: pa.Array) -> pa.Array:
    """As bytes, in one spelling for equal values, whatever type their file gave them."""
    if pa.types.is_floating(column.type) or pa.types.is_nested(column.type):
        column = _text_column(column.to_pylist())
    elif pa.types.is_timestamp(column.type) or pa.types.is_decimal(column.type):
        import pyarrow.compute as pc

        zeros = r"\.0*$|(\.\d*[1-9])0+$"
        column = pc.replace_substring_regex(column.cast(pa.string()), zeros, r"\1")
    elif not (columns.is_text(column.type) or pa.types.is_fixed_size_binary(column.type)):
        column = column.cast(pa.string())
    return column.cast(pa.large_binary())


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        value = int(value)  # it may have been an integer until it met a float
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def promoted(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    """The wider type by Arrow's rules, as int64 for int32 and int64; None if there is none."""
    if pa.types.is_timestamp(left) and pa.types.is_timestamp(right) and left.tz != right.tz:
        left, right = pa.timestamp(left.unit, "UTC"), pa.timestamp(right.unit, "UTC")
    schemas = [pa.schema([("column", kind)]) for kind in (left, right)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def common_schema(schemas: Mapping[str, pa.Schema], *, or_text: bool) -> pa.Schema:
    """The types that hold the values of all these schemas, which are keyed by their file.

    With `or_text`, numbers, booleans, times and text meet as text, as JSON's fields must.
    """
    common: dict[str, tuple[pa.DataType, str]] = {}
    inexact: set[str] = set()
    for source, schema in schemas.items():
        for field in schema:
            kind, other = common.setdefault(field.name, (field.type, source))
            if field.metadata and _INEXACT in field.metadata:
                inexact.add(field.name)
            wider = kind if kind == field.type else promoted(kind, field.type)
            if field.name in inexact and wider is not None and pa.types.is_floating(wider):
                wider = pa.string()
            if wider is None and or_text and not any(map(pa.types.is_nested, (kind, field.type))):
                wider = pa.string()
            if wider is None:
                raise DataError(
                    f"the column {field.name} is {kind} in {other} but {field.type} in {source}. "
                    "Convert one of the files, or leave that column out."
                )
            common[field.name] = (wider, other if wider == kind else source)
    return pa.schema(_field(name, kind, name in inexact) for name, (kind, _) in common.items())


def widened(tables: Sequence[pa.Table], *earlier: pa.Schema) -> pa.Schema:
    """The schema that holds all their values."""
    schemas = [*earlier, *map(schema_of, tables)]
    return common_schema({f"input {n}": s for n, s in enumerate(schemas, 1)}, or_text=True)


def concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    """A column that a table lacks is null there."""
    if any(table.schema != tables[0].schema for table in tables):
        schema = widened(tables)
        tables = [cast(table, schema).select(schema.names) for table in tables]
    return pa.concat_tables(tables)


def schema_of(table: pa.Table) -> pa.Schema:
    """It marks the columns with an integer that no float holds: with floats, they become text."""

    def is_inexact(column: pa.ChunkedArray) -> bool:
        if column.type not in (pa.int64(), pa.uint64()):
            return False
        chunks = (columns.to_numpy(chunk)[columns.present(chunk)] for chunk in column.chunks)
        return any(c.max(initial=0) > 2**53 or c.min(initial=0) < -(2**53) for c in chunks)

    named = zip(table.column_names, table.columns, strict=True)
    return pa.schema(_field(name, column.type, is_inexact(column)) for name, column in named)


def _field(name: str, kind: pa.DataType, is_inexact: bool) -> pa.Field:
    is_marked = is_inexact and pa.types.is_integer(kind)
    return pa.field(name, kind, metadata={_INEXACT: b""} if is_marked else None)


def _converted(column: pa.ChunkedArray, kind: pa.DataType) -> Any:
    if pa.types.is_floating(column.type) and kind == pa.string():  # spelt as in `from_json`
        return _text_column(column.to_pylist())
    return column.cast(kind)


def cast(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give the columns that `schema` names its types. No value changes silently."""
    for field in schema:
        if field.name not in table.schema.names:
            table = table.append_column(field.name, pa.nulls(len(table), field.type))
        column = table[field.name]
        if column.type != field.type:
            try:
                index = table.schema.get_field_index(field.name)
                table = table.set_column(index, field, _converted(column, field.type))
            except pa.ArrowException as error:
                name = field.name.removeprefix("key:")
                raise DataError(
                    f"the column {name} is {column.type} in some rows and {field.type} in others, "
                    f"and cannot be converted: {first_line(error)}"
                ) from None
    return table
