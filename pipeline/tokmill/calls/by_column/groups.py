"""The rows that share a code."""

import numpy as np

from tokmill.base.array_types import I64


def groups_of(codes: I64, only: np.ndarray) -> list[I64]:
    """The indices that have each code, rising."""
    indices = np.flatnonzero(only)
    if not len(indices):
        return []
    codes = codes[indices]
    order = np.argsort(codes.astype(np.uint16) if codes.max() < 2**16 else codes, kind="stable")
    return np.split(indices[order], np.flatnonzero(np.diff(codes[order])) + 1)
