"""Every kind of input becomes this table of requests. What an input does not have is null."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.serving.caches.providers import Breakpoint, Terms
from tokmill.serving.drafters.shared.requests import IdRows

ID_LISTS = pa.large_list(pa.int32())
NUMBER_LISTS = pa.large_list(pa.int64())

IDS_PER_TRACE_BLOCK = 2  # A trace has a 64-bit hash for each block, and an id has 32 bits.
NUMBERS_PER_BREAKPOINT = len(Breakpoint._fields)

SCHEMA = pa.schema(
    {
        "call": pa.int64(),  # the index of its call, or of its row if it is from no call
        "turn": pa.int64(),  # its index among the requests of its call
        "model": pa.string(),
        "salt": pa.string(),  # vLLM's `cache_salt`, which keeps its cache apart
        "time": pa.int64(),  # in microseconds
        "prompt": ID_LISTS,  # null if the log does not have it
        "reply": ID_LISTS,
        "prompt_tokens": pa.int64(),  # which need not be the number of ids
        "reason": pa.string(),  # why its figures are estimates
        "spans": NUMBER_LISTS,  # see spans.py
        "tool_set": pa.int64(),  # a hash that is equal for the same tools in any order
        "encoding": pa.string(),  # the name of a hosted model's own tokenizer, if that is public
        "trace_block": pa.int64(),  # the tokens in each of its blocks, if it is from a trace
        "unseen_tokens": pa.int64(),  # the length of a reply whose ids are not known
        # These three are the fields of its provider's `Terms`.
        "shortest": pa.int64(),
        "life": pa.int64(),
        "breakpoints": NUMBER_LISTS,  # the fields of one `Breakpoint` after another
        # These are the ids and the tokens before its last breakpoint, if the log gives the tokens.
        "marked_depth": pa.int64(),
        "marked_tokens": pa.int64(),
        # These are from its usage.
        "logged_prompt_tokens": pa.int64(),
        "logged_cached_tokens": pa.int64(),
        "logged_writes": pa.int64(),
        "logged_long_writes": pa.int64(),
    }
)


def request_table(calls: np.ndarray, **given: Any) -> pa.RecordBatch:
    """Make the table from these columns, each of which is an Arrow array, NumPy array or list."""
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
    assert not given, f"the table has no columns {list(given)}"
    return pa.RecordBatch.from_arrays(arrays, schema=SCHEMA)


def id_lists_of(rows: IdRows) -> pa.Array:
    return columns.to_arrow_lists(rows.offsets, columns.to_arrow(rows.ids))


def terms_columns(all_terms: Sequence[Terms | None]) -> dict[str, pa.Array]:
    """Return the three columns that hold each request's terms."""
    shortest = [terms.shortest if terms else None for terms in all_terms]
    lives = [terms.life if terms else None for terms in all_terms]
    breakpoints = [terms.breakpoints if terms else None for terms in all_terms]
    return {
        "shortest": array_of(shortest, pa.int64()),
        "life": array_of(lives, pa.int64()),
        "breakpoints": array_of(breakpoints, NUMBER_LISTS),
    }


def numbers_of(column: pa.Array) -> I64:
    """Return the values of a column of numbers, with 0 in place of null."""
    return np.where(columns.present(column), columns.to_numpy(column), 0)


def array_of(values: list[Any], kind: pa.DataType) -> pa.Array:
    """Convert a list to one of the table's types, as `pa.array` would, but without pandas."""
    is_present = np.array([value is not None for value in values], bool)
    if kind == pa.int64():
        numbers = np.array([value or 0 for value in values], np.int64)
        return columns.to_arrow(numbers, is_present)
    if kind == pa.string():
        texts = [value or "" for value in values]
        return columns.null_unless(columns.to_arrow_strings(texts), is_present)
    return _lists_of(values, kind, is_present)


def _lists_of(rows: list[Any], kind: pa.DataType, is_present: np.ndarray) -> pa.Array:
    """Convert rows of numbers. A row of tuples, such as spans, is flattened."""
    item_type = np.int32 if kind == ID_LISTS else np.int64
    empty = np.empty(0, item_type)
    flat_rows = []
    for row in rows:
        if row is None or len(row) == 0:
            flat_rows.append(empty)
        else:
            flat_rows.append(np.asarray(row, item_type).ravel())
    offsets = columns.running_totals(np.array([len(row) for row in flat_rows], np.int64))
    items = columns.to_arrow(np.concatenate([empty, *flat_rows]))
    return columns.to_arrow_lists(offsets, items, is_present).cast(kind)
