"""A batch's logits and token ids, as the kernels take them."""

from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import quoted
from tokmill.inputs.batch import Batch
from tokmill.inputs.formats.jsonl import JsonBatch
from tokmill.jit.arrays import I64
from tokmill.logits import scoring
from tokmill.logits.kernels import LogitRows

_LOGIT_TYPES = [*map(pa.from_numpy_dtype, scoring.STORAGES), pa.null()]
_LIST_TYPES = pa.ListType, pa.LargeListType, pa.FixedSizeListType
_ID_LIMIT = 2**62


def holds_logits(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.FixedShapeTensorType):
        return len(kind.shape) == 1 and kind.value_type in _LOGIT_TYPES
    return kind == pa.null() or (isinstance(kind, _LIST_TYPES) and kind.value_type in _LOGIT_TYPES)


def holds_ids(kind: pa.DataType) -> bool:
    """pandas writes integers as floats once one of them is missing."""
    return kind in (pa.null(), pa.float64()) or bool(pa.types.is_integer(kind))


def logits(batch: Batch, name: str) -> LogitRows:
    """A null row has no logits."""
    if isinstance(batch, JsonBatch):
        rows = [_json_row(batch, name, *numbered) for numbered in enumerate(batch.values(name))]
        widths = np.array([len(row) for row in rows], np.int64)
        return scoring.logit_rows(np.concatenate([[], *rows]), columns.running_totals(widths))
    lists = batch.column(name)
    lists = lists.storage if isinstance(lists, pa.ExtensionArray) else lists
    if lists.null_count == len(lists):
        return scoring.logit_rows(np.zeros(0), np.zeros(len(batch) + 1, np.int64))
    widths = np.where(columns.present(lists), columns.to_numpy(lists.value_lengths()), 0)
    offsets, values = columns.running_totals(widths), lists.flatten()
    if values.null_count:
        holes = np.flatnonzero(~columns.present(values))
        for index in np.unique(np.searchsorted(offsets, holes, "right") - 1).tolist():
            batch.reject(index, f"{name} has a null among its numbers")
    numbers = np.zeros(len(values)) if values.type == pa.null() else columns.to_numpy(values)
    return scoring.logit_rows(numbers, offsets)


def _json_row(batch: Batch, name: str, index: int, value: Any) -> np.ndarray:
    if isinstance(value, list) and set(map(type, value)) <= {int, float}:
        try:
            return np.array(value, np.float64)
        except OverflowError:
            batch.reject(index, f"{name} has a number that is too large")
    elif isinstance(value, list):
        odd = next(one for one in value if type(one) not in (int, float))
        batch.reject(
            index, f"{name} has {'a null' if odd is None else quoted(odd)} among its numbers"
        )
    elif value is not None:
        batch.reject(index, f"{name} is not a list of numbers but {quoted(value)}")
    return np.zeros(0)


def token_ids(batch: Batch, name: str) -> tuple[I64, np.ndarray]:
    """The ids, and whether each row has one. Those that do not have 0."""
    if not isinstance(batch, JsonBatch) and pa.types.is_signed_integer(batch.column(name).type):
        is_present = columns.present(column := batch.column(name))
        return np.where(is_present, columns.to_numpy(column), 0).astype(np.int64), is_present
    ids, is_present = np.zeros(len(batch), np.int64), np.zeros(len(batch), bool)
    for index, value in enumerate(batch.values(name)):
        if type(value) in (int, float) and abs(value) < _ID_LIMIT and value == int(value):
            ids[index], is_present[index] = value, True
        elif value is not None and value == value:  # NaN is how pandas writes a missing number
            batch.reject(index, f"{name} is not a token id but {quoted(value)}")
    return ids, is_present
