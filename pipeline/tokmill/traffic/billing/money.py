"""Costs are whole numbers of the price list's units, and are stored as exact decimals."""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.prices.price_list import SCALE

MONEY = pa.decimal128(38, SCALE)


def money_column(amounts: I64, is_known: np.ndarray | None = None) -> pa.Array:
    """Return amounts in the price list's units as a column of dollars."""
    # A decimal128 is its unscaled integer in two 64-bit halves, the low one first.
    halves = np.zeros((len(amounts), 2), np.int64)
    if amounts.any():  # Most logs have no cost of several kinds.
        halves[:, 0] = amounts
        if amounts.min() < 0:
            halves[:, 1] = amounts >> 63
    column = pa.Array.from_buffers(MONEY, len(amounts), [None, pa.py_buffer(halves.ravel())])
    return column if is_known is None else columns.null_unless(column, is_known)


def amounts_in(column: pa.Array) -> I64:
    """Return a column of single calls' dollars in the price list's units, with 0 for null."""
    if not len(column):
        return np.zeros(0, np.int64)
    halves = np.frombuffer(column.buffers()[1], np.int64, 2 * (column.offset + len(column)))
    return np.where(columns.present(column), halves[2 * column.offset :: 2], 0)
