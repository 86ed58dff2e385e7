"""The table of a batch's requests, which every source gives. What a source lacks is null."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.serving.caches.providers import Terms
from tokmill.serving.drafters.shared.requests import IdRows

# A span is three numbers: where it ends, its part's place here, and its message's in the request.
PARTS = (
    *("prompt", "system", "tools", "settings", "history"),
    *("tool_results", "images", "last_message", "framing"),
)
IDS, NUMBERS = pa.large_list(pa.int32()), pa.large_list(pa.int64())
SCHEMA = pa.schema(
    {
        "call": pa.int64(),  # the index of its call, which is its row if it is from no call
        "turn": pa.int64(),
        "model": pa.string(),
        "salt": pa.string(),  # what else keeps its cache apart
        "time": pa.int64(),  # its own, in microseconds
        "prompt": IDS,  # null if the log does not have it
        "reply": IDS,
        "prompt_tokens": pa.int64(),  # which need not be the number of ids
        "reason": pa.string(),  # why its figures are estimates
        "spans": NUMBERS,
        "tool_set": pa.int64(),  # equal for the same tools in any order
        "encoding": pa.string(),  # that of a hosted model's ids
        "trace_block": pa.int64(),  # if it is from a trace, where a block is two ids
        "unseen_tokens": pa.int64(),  # of a reply whose ids are not known
        "shortest": pa.int64(),  # these three are its provider's Terms
        "life": pa.int64(),
        "breakpoints": NUMBERS,
        "marked_depth": pa.int64(),  # of its last breakpoint, if the log gives the tokens to there
        "marked_tokens": pa.int64(),
        "logged_prompt_tokens": pa.int64(),
        "logged_cached_tokens": pa.int64(),
        "logged_writes": pa.int64(),
        "logged_long_writes": pa.int64(),
    }
)


def table_of(calls: np.ndarray, **given: Any) -> pa.RecordBatch:
    """A column is Arrow's, NumPy's or a list."""
    given["call"] = calls.astype(np.int64)
    arrays = []
    for field in SCHEMA:
        values = given.pop(field.name, None)
        if values is None:
            values = pa.nulls(len(calls), field.type)
        elif isinstance(values, np.ndarray):
            values = columns.to_arrow(values)
        elif isinstance(values, list):
            values = array_of(values, field.type)
        arrays.append(values.cast(field.type))
    assert not given
    return pa.RecordBatch.from_arrays(arrays, schema=SCHEMA)


def id_lists_of(rows: IdRows) -> pa.Array:
    return columns.to_arrow_lists(rows.offsets, columns.to_arrow(rows.ids))


def terms_columns(terms: Sequence[Terms | None]) -> dict[str, pa.Array]:
    return {
        name: array_of([one and getattr(one, name) for one in terms], SCHEMA.field(name).type)
        for name in Terms._fields
    }


def numbers(column: pa.Array) -> I64:
    """0 where there is none."""
    return np.where(columns.present(column), columns.to_numpy(column), 0)


def replaced(texts: pa.Array, is_replaced: np.ndarray, text: str) -> pa.Array:
    return pc.if_else(columns.to_arrow(is_replaced), columns.repeated(text, len(texts)), texts)


def array_of(values: list[Any], kind: pa.DataType) -> pa.Array:
    is_present = np.array([value is not None for value in values], bool)
    if kind == pa.int64():
        return columns.to_arrow(np.array([value or 0 for value in values], np.int64), is_present)
    if kind == pa.string():
        texts = [value or "" for value in values]
        return columns.null_unless(columns.to_arrow_strings(texts), is_present)
    item = np.int32 if kind == IDS else np.int64
    none = np.empty(0, item)
    rows = [
        none if one is None or not len(one) else np.asarray(one, item).ravel() for one in values
    ]
    offsets = columns.running_totals(np.array([len(row) for row in rows], np.int64))
    items = np.concatenate([none, *rows])
    return columns.to_arrow_lists(offsets, columns.to_arrow(items), is_present).cast(kind)
