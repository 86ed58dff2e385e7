"""Every job that reads calls stores these fields with each, for `--group-by` and `--where`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokmill.base import columns
from tokmill.calls.by_column.callers import CALLER_COLUMNS
from tokmill.inputs import column_types
from tokmill.traffic.calls import Calls
from tokmill.traffic.output_rows import OutputRows
from tokmill.traffic.routes import provider_of
from tokmill.traffic.texts import call_texts, route_texts

COMMON_FIELDS = ("_provider", "_shape", "_project", "_session", "_user")


def common_fields(calls: Calls, output: OutputRows) -> dict[str, pa.Array]:
    """Return a text column for each of COMMON_FIELDS, by output row. This rejects no row.

    If the input has a column of the same name, its values win wherever they are not null.
    """
    providers = [provider_of(route) for route in calls.routes]
    shapes = [route.shape or None for route in calls.routes]
    fields = {
        "_provider": route_texts(calls, output, providers),
        "_shape": route_texts(calls, output, shapes),
    }
    for name in CALLER_COLUMNS:
        fields[f"_{name}"] = _callers(calls, output, name)
    for name in filter(calls.batch.has, COMMON_FIELDS):
        given = column_types.as_texts(calls.batch.aside().column(name))
        fields[name] = pc.coalesce(_of_rows(given, output), fields[name])
    return fields


def _callers(calls: Calls, output: OutputRows, name: str) -> pa.Array:
    """Return the field `name` of each call, or where it has none, what its row's columns give."""
    by_index = {
        index: text
        for index, call in calls.records.items()
        if (text := getattr(call, name)) is not None
    }
    is_lacking = output.sizes > 0  # by call
    is_lacking[list(by_index)] = False
    is_wanted = np.zeros(len(calls.batch), bool)
    is_wanted[calls.rows[is_lacking]] = True
    from_columns = _of_rows(calls.reader.callers(calls.batch, name, is_wanted), output)
    if not any(by_index.values()):
        return from_columns
    return pc.coalesce(call_texts(calls, output, by_index), from_columns)


def _of_rows(texts: pa.Array, output: OutputRows) -> pa.Array:
    """Give each output row the text of its input row."""
    if texts.null_count == len(texts):
        return pa.nulls(len(output), pa.string())
    return texts.cast(pa.string()).take(columns.to_arrow(output.sources))
