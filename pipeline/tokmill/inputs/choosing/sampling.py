"""Drawing a sample in which every row has the same chance, so that it stands for the whole.

Where a file has units, some of them are drawn first, the larger the likelier, and the others are
never read. The rows of a drawn unit then have the rest of their chance. Each draw is a hash of
the seed and the place, so it does not depend on the workers, or on other files.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.inputs.format import Units

# An interval from fewer units than this is wrong too often where they differ.
LEAST_UNITS = 30
_WEIGHT_OF_BYTES = 0.8  # rows count too, since text that repeats takes few bytes


class Draw(NamedTuple):
    """The drawn units of one shard."""

    first_rows: I64
    chances: np.ndarray
    expected: float  # how many of its units that were not certain would be drawn, on average


def chances_of(units: Sequence[Units], share: float) -> list[np.ndarray]:
    """For the units of each file, of which those with no rows are not wanted."""
    rows = max(1, sum(int(some.rows.sum()) for some in units))
    size = max(1, sum(int(some.bytes @ (some.rows > 0)) for some in units))
    count = sum(np.count_nonzero(some.rows) for some in units)
    drawn = count if count <= 2 * LEAST_UNITS else max(LEAST_UNITS, share * count)
    weights = (
        _WEIGHT_OF_BYTES * some.bytes / size + (1 - _WEIGHT_OF_BYTES) * some.rows / rows
        for some in units
    )
    return [np.clip(drawn * weight, 1 if drawn == count else share, 1) for weight in weights]


def uniform(numbers: I64, *salt: object) -> np.ndarray:
    """For each number, one from 0 to 1 that looks random: SplitMix64's finalizer."""
    start = int.from_bytes(hashlib.sha256(repr(salt).encode()).digest()[:8])
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
    for shift, odd in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(odd)
    return np.asarray(((mixed ^ mixed >> np.uint64(31)) >> np.uint64(11)) / 2.0**53)
