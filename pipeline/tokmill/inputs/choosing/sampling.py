"""This module draws a sample in which every row has the same chance.

Where a file has units, some of them are drawn first, the larger the likelier, and the others are
never read. A row of a drawn unit is then kept with whatever chance brings its overall chance to
the sample's share. Each draw is a hash of the seed, the file's name and the number of the row or
the unit. So it does not depend on the workers, or on other files.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.inputs.format import Units

# An interval from fewer units than this is wrong too often where they differ.
LEAST_UNITS = 30
# A unit's size is mostly its bytes. Its rows count too, since text that repeats takes few bytes.
_WEIGHT_OF_BYTES = 0.8


class Draw(NamedTuple):
    """A draw lists the units of one shard that were drawn."""

    first_rows: I64  # the number of each one's first row
    chances: np.ndarray  # the chance that each one had
    expected: float  # how many of the units whose chance was below 1 would be drawn, on average


def chances_of(units: Sequence[Units], share: float) -> list[np.ndarray]:
    """Return the chance of each unit of each file. A unit with no rows is not wanted."""
    count = sum(np.count_nonzero(of_file.rows) for of_file in units)
    to_draw = max(LEAST_UNITS, share * count)
    if count <= 2 * LEAST_UNITS or to_draw == count:
        return [np.ones(len(of_file.rows)) for of_file in units]

    all_rows = max(1, sum(int(of_file.rows.sum()) for of_file in units))
    all_bytes = max(1, sum(int(of_file.bytes[of_file.rows > 0].sum()) for of_file in units))
    chances = []
    for of_file in units:
        by_bytes = _WEIGHT_OF_BYTES * of_file.bytes / all_bytes
        by_rows = (1 - _WEIGHT_OF_BYTES) * of_file.rows / all_rows
        # A unit that was less likely than `share` could not give its rows that chance.
        chances.append(np.clip(to_draw * (by_bytes + by_rows), share, 1))
    return chances


def uniform(numbers: I64, *salt: object) -> np.ndarray:
    """Hash each number, with the salt, to a float from 0 to 1. The hash is SplitMix64's."""
    start = int.from_bytes(hashlib.sha256(repr(salt).encode()).digest()[:8])
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed = mixed ^ (mixed >> np.uint64(31))
    top_53_bits = mixed >> np.uint64(11)  # a float64 holds that many exactly
    return np.asarray(top_53_bits / 2.0**53)
