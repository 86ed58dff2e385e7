"""Duplicate keys say which rows repeat each other, in one file or across files."""

import enum
from typing import NamedTuple

import numpy as np
import pyarrow as pa


class Role(enum.IntEnum):
    """A role says what it means for two rows to have the same key.

    Roles are applied in this order, each among the rows that still count. Output folders store
    these numbers.
    """

    UNIQUE = 0  # the runner's own, for `--unique-by`: of rows with equal keys, the last counts
    SAME = 1  # of rows with equal keys the highest rank counts, and of those the last
    COVERED = 2  # the row does not count if any row has the same key under COVERS
    COVERS = 3
    # The row states the sum of the rows that have the same key under COVERS, which are its *parts*.
    # It counts for what they lack. The totals of one key are added up.
    TOTAL = 4
    NESTED_TOTAL = 5  # likewise, but if the key has parts, only its largest total counts
    STAND_IN = 6  # like COVERED, but only the rows that count in the end can cover it
    # Each row that has the same key under ANSWERS takes the place of one such row, from the first
    # on. This is applied just after COVERED.
    ASKS = 7
    ANSWERS = 8


TOTAL_ROLES = (Role.TOTAL, Role.NESTED_TOTAL)


class DuplicateKeys(NamedTuple):
    """These are the keys of one role, with one entry for each output row of a batch."""

    role: Role
    keys: pa.Array  # text; null for a row that has no key in this role
    ranks: np.ndarray | None = None  # for SAME; without them, all rows rank alike
    # Whether a row stands or falls with the one before it, as the rows of one call do.
    is_joined: np.ndarray | None = None
