"""This module reads what a Parquet file's footer says of its row groups: sizes and bounds."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base.columns import running_totals, to_arrow, to_arrow_text
from tokmill.inputs.cells.arrow import find_field
from tokmill.inputs.column_types import plain_type
from tokmill.inputs.format import Bounds, Units

_PHYSICAL_TYPES = {"INT32": np.int32, "INT64": np.int64, "FLOAT": np.float32, "DOUBLE": np.float64}
_TIME_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}
_STORED_AS_SIGNED = (pa.uint32(), pa.uint64(), pa.date32())


def row_groups(parquet: Any, columns: Sequence[str] = ()) -> Units:
    """Return the row groups of an open ParquetFile, with the bounds of these columns."""
    metadata = parquet.metadata
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    return Units(
        rows=np.array([group.num_rows for group in groups], np.int64),
        bytes=np.array([group.total_byte_size for group in groups], np.int64),
        bounds=_bounds(parquet, groups, columns) if columns else {},
    )


def _bounds(parquet: Any, groups: list[Any], columns: Sequence[str]) -> dict[str, Bounds]:
    """Return the bounds of each column that is exactly one *leaf*, which is what Parquet stores."""
    metadata = parquet.metadata
    leaves = [metadata.schema.column(number) for number in range(metadata.num_columns)]
    leaf_names = [leaf.path for leaf in leaves]
    bounds = {}
    for name in columns:
        path = find_field(parquet.schema_arrow, name)
        if not path or leaf_names.count(name) != 1:
            continue
        number = leaf_names.index(name)
        lows = []
        highs = []
        for group in groups:
            statistics = group.column(number).statistics
            is_known = statistics is not None and statistics.has_min_max
            lows.append(statistics.min_raw if is_known else None)
            highs.append(statistics.max_raw if is_known else None)
        leaf = leaves[number]
        kind = plain_type(path[-1].type)
        bounds[name] = Bounds(_typed(lows, leaf, kind), _typed(highs, leaf, kind))
    return bounds


def _typed(raw: list[Any], leaf: Any, kind: pa.DataType) -> pa.Array:
    """Give raw statistics the type of their column, or return nulls for a type that we cannot.

    Arrow would convert them to Python's own types, which lose nanoseconds.
    """
    is_known = np.array([value is not None for value in raw], bool)
    if kind == pa.string():
        texts = [value or b"" for value in raw]
        offsets = running_totals(np.array([len(text) for text in texts], np.int64))
        return to_arrow_text(np.frombuffer(b"".join(texts), np.uint8), offsets, is_known)

    if leaf.physical_type not in _PHYSICAL_TYPES:
        return pa.nulls(len(raw))
    numbers = np.array([value or 0 for value in raw], _PHYSICAL_TYPES[leaf.physical_type])
    values = to_arrow(numbers, is_known)
    logical = json.loads(leaf.logical_type.to_json())
    if logical["Type"] == "Timestamp" and pa.types.is_timestamp(kind):
        return values.view(pa.timestamp(_TIME_UNITS[logical["timeUnit"]], kind.tz))
    if kind in _STORED_AS_SIGNED and kind.bit_width == values.type.bit_width:
        return values.view(kind)
    if pa.types.is_signed_integer(kind) or kind == values.type:
        return values
    return pa.nulls(len(raw))
