"""This module groups the rows that share a code."""

import numpy as np

from tokmill.base.array_types import I64


def groups_of(codes: I64, only: np.ndarray) -> list[I64]:
    """Return the rising indices that have each code, among the rows that `only` chooses."""
    indices = np.flatnonzero(only)
    if not len(indices):
        return []
    codes = codes[indices]
    # NumPy sorts 16-bit numbers by radix, which is far quicker.
    keys = codes.astype(np.uint16) if codes.max() < 2**16 else codes
    order = np.argsort(keys, kind="stable")
    group_starts = np.flatnonzero(np.diff(codes[order])) + 1
    return np.split(indices[order], group_starts)
