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
    halves = np.stack([amounts, amounts >> 63], axis=1)
    column = pa.Array.from_buffers(MONEY, len(amounts), [None, pa.py_buffer(halves.ravel())])
    return column if is_known is None else columns.null_unless(column, is_known)
